"""Commands that are killed halfway through writing a file, and then run again."""

import errno
import os
import signal
import subprocess
import sys

import pytest
import torch
from study_command import build_study_arguments, read_untimed_results
from synthetic import make_cued_rows
from typer.testing import CliRunner

import probeworthy as pw
from probeworthy.cli import app
from probeworthy.model.store import jobs
from probeworthy.probes import bulk
from probeworthy.search import resuming
from probeworthy.utils.cache import get_cache_root
from probeworthy.utils.files import write_atomically

KILLED_PROGRAM = """
import os, pathlib, signal, torch
from probeworthy.cli import main
from probeworthy.model.store import jobs
from probeworthy.probes import bulk

def write_bytes(path, content, write=pathlib.Path.write_bytes, written=[]):
    written.append(path)
    if len(written) == 4:
        write(path, content[: len(content) // 2])
        os.kill(os.getpid(), signal.SIGKILL)
    return write(path, content)

pathlib.Path.write_bytes, jobs._MAX_COMPUTED_TOKENS, bulk._CHUNK_CHARACTERS = write_bytes, 500, 500
torch.set_num_threads({threads})
main()
"""


def kill_during_fourth_write(arguments):
    code = KILLED_PROGRAM.format(threads=torch.get_num_threads())
    assert subprocess.run([sys.executable, "-c", code, *arguments]).returncode == -signal.SIGKILL


def record_calls(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


def run_command(arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_a_read_resumes_to_the_same_bytes(model_directory, tmp_path, monkeypatch):
    rows, output = tmp_path / "rows.txt", tmp_path / "activations.safetensors"
    rows.write_text("\n".join(f"{number} is a row of some length" for number in range(150)))
    arguments = ["export", str(rows), "--model", str(model_directory), "--out", str(tmp_path)]
    monkeypatch.setattr(jobs, "_MAX_COMPUTED_TOKENS", 500)
    calls = record_calls(monkeypatch, jobs, "write_shard")
    run_command(arguments)
    call_count, expected = len(calls), output.read_bytes()
    run_command(["cache", "--clear"])
    kill_during_fourth_write(arguments)
    assert output.read_bytes() == expected
    output.unlink()
    calls.clear()
    run_command(arguments)
    assert (len(calls), output.read_bytes()) == (call_count - 3, expected)


def test_scoring_resumes_to_the_same_lines(model, tmp_path, monkeypatch):
    pw.train(make_cued_rows(30), model, head="linear").save(tmp_path)
    (tmp_path / "rows.txt").write_text("\n".join(f"this is row {number}" for number in range(80)))
    arguments = ["score", str(tmp_path), str(tmp_path / "rows.txt")]
    monkeypatch.setattr(bulk, "_CHUNK_CHARACTERS", 500)
    calls = record_calls(monkeypatch, bulk, "score_examples")
    expected, call_count = run_command(arguments), len(calls)
    kill_during_fourth_write(arguments)
    calls.clear()
    assert (run_command(arguments), len(calls)) == (expected, call_count - 3)
    assert not list((get_cache_root() / "scores").glob("*/*.json"))


def test_a_study_resumes_to_the_same_results(model_directory, tmp_path, monkeypatch):
    arguments = build_study_arguments(model_directory, tmp_path)
    calls = record_calls(monkeypatch, resuming, "minimize")
    run_command(arguments)
    call_count, expected = len(calls), read_untimed_results(tmp_path)
    assert not list((get_cache_root() / "searches").iterdir())
    kill_during_fourth_write(arguments)
    assert read_untimed_results(tmp_path) == expected
    (tmp_path / "results.json").unlink()
    calls.clear()
    run_command(arguments)
    assert (len(calls), read_untimed_results(tmp_path)) == (call_count - 3, expected)


def test_nested_writes_form_one_transaction(tmp_path, monkeypatch):
    def write_files(text):
        with write_atomically(tmp_path / "report") as report:
            report.write_text(text)
            with write_atomically(tmp_path / "probe") as probe:
                probe.write_text(text)

    def fsync(descriptor):
        if free_blocks.pop() == 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    write_files("earlier")
    free_blocks = [0, 1]
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="is full"):
        write_files("later")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"] * 2
