"""Commands whose writes really fail, in a process of their own, and that are then run again."""

import json
import os
import signal
import sys
from functools import partial

import pytest
import torch
from study_command import build_study_arguments
from synthetic import make_cued_rows
from typer.testing import CliRunner

import probeworthy as pw
from probeworthy.cli import app, main
from probeworthy.model.store import jobs
from probeworthy.search import NullDistribution, SearchConfig, SearchRunner, SearchTask, resuming
from probeworthy.studies.suppress import api as suppress_api
from probeworthy.utils import spool
from probeworthy.utils.cache import get_cache_root

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def run_in_fork(function):
    """Return the exit status of `function` in a fork, which avoids importing torch again."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    status = 1
    try:
        function()
        status = 0
    except SystemExit as end:
        status = end.code
    finally:
        os._exit(status)


@pytest.fixture(autouse=True)
def one_thread():
    """A forked process has none of its parent's threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def run_with_size_limit(arguments, max_file_bytes):
    """Return the stderr of a command that exits with 2 because of a file size limit."""
    read_end, write_end = os.pipe()

    def run_limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
        sys.argv, sys.stderr = ["probeworthy", *arguments], os.fdopen(write_end, "w")
        main()

    status = run_in_fork(run_limited)
    os.close(write_end)
    with os.fdopen(read_end) as pipe:
        stderr = pipe.read()
    assert status == 2, stderr
    assert stderr.endswith("run the same command again.\n")
    assert not list(get_cache_root().rglob("*.partial"))
    return stderr


def run_command(arguments):
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0


def read_files(directory):
    paths = (path for path in directory.rglob("*") if "backups" not in path.parts)
    return {path: path.read_bytes() for path in paths if path.is_file()}


def test_an_audit_on_a_full_disk_changes_nothing_and_resumes(
    model_directory, tmp_path, monkeypatch
):
    rows, out = tmp_path / "rows.json", tmp_path / "out"
    rows.write_text(json.dumps(make_cued_rows(60)))
    arguments = ["audit", str(rows), "--model", str(model_directory), "--out", str(out)]
    arguments += ["--head", "linear", "--folds", "2"]
    monkeypatch.setattr(jobs, "_MAX_COMPUTED_TOKENS", 500)
    run_command(arguments)
    earlier, shards = read_files(out), list(get_cache_root().rglob("*.safetensors"))
    largest = max(path.stat().st_size for path in shards)
    run_command(["cache", "--clear"])

    assert f"holds {get_cache_root()}" in run_with_size_limit(arguments, largest - 1)
    assert 0 < len(list(get_cache_root().rglob("*.safetensors"))) < len(shards)
    with monkeypatch.context() as patch:
        patch.setattr(spool, "_MAX_MEMORY_BYTES", 1)
        assert f"holds {get_cache_root() / 'activations'} is full" in run_with_size_limit(
            arguments, 100
        )
    assert f"holds {out}" in run_with_size_limit([*arguments, "--target-fpr", "0.3"], 2 * largest)
    assert read_files(out) == earlier
    (out / "results.json").unlink()
    run_command(arguments)
    assert read_files(out) == earlier


def test_a_study_that_cannot_be_saved_keeps_its_searches(model_directory, tmp_path, monkeypatch):
    arguments = build_study_arguments(model_directory, tmp_path)
    for option, value in (("--seeds", "1"), ("--steps", "4")):
        arguments[arguments.index(option) + 1] = value
    monkeypatch.setattr(suppress_api, "render_suppression_page", lambda _: "A page. " * 10**5)
    (tmp_path / "report.html").write_text("earlier")
    assert f"holds {tmp_path} is full" in run_with_size_limit(arguments, 10**5)
    assert (tmp_path / "report.html").read_text() == "earlier"
    monkeypatch.delattr(resuming, "minimize")
    run_command(arguments)


def test_a_search_that_cannot_be_checkpointed_is_still_returned(model):
    def run_limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))
        with pytest.warns(UserWarning, match="start again: The disk that holds .* is full"):
            assert next(runner.run([task])).frontier

    task = SearchTask(
        pw.Direction(torch.arange(32), 1),
        SearchConfig(length=2, steps=3),
        NullDistribution(0, 1),
        0,
    )
    runner = SearchRunner(model)
    assert run_in_fork(run_limited) == 0
    assert [path.name for path in read_files(get_cache_root())] == ["model.txt"]


def test_a_kill_at_any_rename_leaves_a_valid_probe(model, tmp_path):
    def save_until_killed(layer, renames):
        def replace_or_kill(*paths, replace=os.replace):
            if not remaining.pop():
                os.kill(os.getpid(), signal.SIGKILL)
            replace(*paths)

        remaining, os.replace = [False] + [True] * renames, replace_or_kill
        probes[layer].save(directory)

    directory, rows = tmp_path / "probe", make_cued_rows(30)
    probes = [pw.train(rows, model, head="linear", layer=layer) for layer in range(3)]
    probes[0].save(directory)
    for layer, renames, expected in [(1, 0, 0), (1, 1, 0), (1, 2, 1), (2, 1, 1), (2, 2, 2)]:
        assert run_in_fork(partial(save_until_killed, layer, renames)) == -signal.SIGKILL
        assert pw.Probe.load(directory).score(["Hi"], model) == probes[expected].score(
            ["Hi"], model
        )
    probes[2].save(directory)
    for hidden in directory.glob(".*"):
        hidden.unlink()
    assert pw.Probe.load(directory).spec.layer == 2
