"""Installs as users make them. These download packages and a model: run `make installs`."""

import json
import os
import subprocess
import sys
import venv
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import pytest

pytestmark = pytest.mark.installs
ROOT = Path(__file__).parents[1]


def run_command(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(
        command, cwd=cwd, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=directory)
    return next(directory.glob("*.whl"))


def test_the_wheel_contains_every_packaged_file(wheel):
    with ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert names == set(run_command("git", "ls-files", cwd=ROOT / "src").splitlines())


@pytest.fixture(scope="module")
def install_root(tmp_path_factory):
    """One environment and one store for both installs, so torch is installed and rows read once."""
    directory = tmp_path_factory.mktemp("install_root")
    venv.create(directory / "venv", with_pip=True)
    return directory


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_audits_the_packaged_example(source, wheel, install_root, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(install_root / "cache"))
    programs = install_root / "venv/bin"
    package = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    pip = partial(run_command, programs / "pip", cwd=tmp_path)
    pip("uninstall", "--yes", "probeworthy")
    pip("install", "--no-compile", "--constraint", ROOT / "constraints.txt", package)
    run_command(programs / "probeworthy", "audit", cwd=tmp_path)
    out = tmp_path / "probeworthy-out"
    results = json.loads((out / "results.json").read_bytes())
    assert results["probes"]["hardened"]["outcomes"]["clean"]["metrics"]["auc"]["low"] > 0.5
    assert (out / "report.html").is_file()
    assert (out / "probe/probe.safetensors").is_file()
