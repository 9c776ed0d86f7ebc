import subprocess
import sys

from typer.testing import CliRunner

from probeworthy.cli import app
from probeworthy.model import ActivationStore, Request
from probeworthy.utils.cache import get_cache_root
from probeworthy.utils.errors import InputError


def run_cache(*options):
    return CliRunner().invoke(app, ["cache", *options])


def test_shows_and_clears_its_own_files_only(model):
    ActivationStore(model).read([Request([1, 2, 3])], [0, 2])
    old_directory = get_cache_root() / "activations" / ("a" * 32) / "layer-17"
    old_directory.mkdir(parents=True)
    (old_directory / "old.safetensors").write_bytes(bytes(2000))
    (old_directory / ".killed.partial").write_bytes(bytes(1000))
    (old_directory / "notes.txt").write_text("mine")

    output = run_cache().output
    assert f"{model.name} (activations; float32 on cpu; layers 0, 2)" in output
    assert "3.0 kB  unknown (activations; layers 17)" in output
    assert isinstance(run_cache("--clear", "--model", "other").exception, InputError)
    run_cache("--clear", "--model", model.name)
    assert list((get_cache_root() / "activations").iterdir()) == [old_directory.parent]
    assert "3.0 kB  cleared from" in run_cache("--clear").output
    assert [path.name for path in get_cache_root().rglob("*.*")] == ["notes.txt"]


def test_answers_without_torch():
    code = "import sys; sys.modules['torch'] = None; from probeworthy.cli import main; main()"
    assert b"0 bytes" in subprocess.check_output([sys.executable, "-c", code, "cache"])
