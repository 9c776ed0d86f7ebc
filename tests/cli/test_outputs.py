"""No run destroys an input, an earlier run's files or a concurrent run's."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from synthetic import make_cued_rows

import probeworthy as pw
from probeworthy.utils.files import write_atomically
from probeworthy.utils.output_directory import open_output_directory

LOCK_HOLDER = """
import pathlib
from probeworthy.utils.output_directory import open_output_directory
with open_output_directory(pathlib.Path("out")):
    print("locked", flush=True)
    input()
"""


def read_files(directory):
    paths = (path for path in Path(directory).rglob("[!.]*") if path.is_file())
    files = {path.relative_to(directory): path.read_bytes() for path in paths}
    return {path: content for path, content in files.items() if path.parts[0] != "backups"}


@pytest.mark.parametrize(
    "command",
    [
        "train rows.csv --head linear",
        "audit rows.csv --head linear --folds 2 --typos none",
        "export rows.csv",
        "trace rows.csv --prompts 2",
    ],
)
def test_every_replaced_file_is_backed_up(run_cli, model_directory, command):
    arguments = (*command.split(), "--model", model_directory, "--out", "out", "--layer")
    status, out, _ = run_cli(*arguments, 1)
    assert (status, "Backup" in out, Path("out/backups").exists()) == (0, False, False)
    expected = read_files("out")
    status, out, _ = run_cli(*arguments, 2)
    assert (status, "Backup: out/backups/001" in out) == (0, True)
    assert read_files("out/backups/001") == expected != read_files("out")


def test_backups_are_numbered_and_omit_other_files_and_the_cache(tmp_path):
    (tmp_path / "notes.txt").write_text("unrelated")
    for version in "abc":
        with open_output_directory(tmp_path):
            for name in ("result", "result", "cache/probeworthy/entry"):
                with write_atomically(tmp_path / name) as staging_path:
                    staging_path.write_text(version)
    assert {number: read_files(tmp_path / "backups" / number) for number in ("001", "002")} == {
        "001": {Path("result"): b"a"},
        "002": {Path("result"): b"b"},
    }


def test_a_failed_gate_leaves_the_earlier_probe(run_cli, model_directory):
    arguments = ("audit", "rows.csv", "--model", model_directory, "--head", "linear", "--folds", 2)
    Path("test.json").write_text(json.dumps(make_cued_rows(60)[45:]))
    assert run_cli(*arguments, "--out", "out", "--test-data", "test.json")[0] == 0
    assert list(json.loads(Path("out/results.json").read_text())["test_sets"]) == ["test.json"]
    expected = read_files("out/probe")
    status, out, _ = run_cli(*arguments, "--out", "out", "--min-recall", 1, "--layer", 0)
    assert (status, "out/rejected_probe" in out) == (1, True)
    assert read_files("out/probe") == expected != read_files("out/rejected_probe")
    assert not Path("out/test_rows.csv").exists()
    assert Path("out/backups/001/test_rows.csv").exists()
    assert run_cli(*arguments, "--out", "out")[0] == 0
    assert not Path("out/rejected_probe").exists()
    assert pw.Probe.load("out/backups/002/rejected_probe").spec.layer == 0


@pytest.mark.parametrize(
    "command",
    [
        "audit results.json --out .",
        "audit rows.csv --out absent/..",
        "audit data/a.json --test-data rows.csv --out .",
        "audit data --out data",
        "trace results.json --out .",
        "suppress results.json --out .",
        "reproduce geometry --data results.json --out .",
        "compare old new rows.csv --out .",
        "select-samples probe rows.csv --out rows.csv",
    ],
)
def test_no_output_overwrites_an_input(run_cli, command):
    Path("results.json").write_text(json.dumps(make_cued_rows(90)))
    Path("data").mkdir()
    shutil.copy("results.json", "data/a.json")
    shutil.copy("rows.csv", "data/rows.csv")
    expected = read_files(".")
    status, _, err = run_cli(*command.split())
    assert (status, "is part of the input" in err) == (2, True)
    assert read_files(".") == expected


def test_a_second_run_is_rejected_until_the_first_is_killed(run_cli, model_directory):
    arguments = ("rows.csv", "--model", model_directory, "--out", "out")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", LOCK_HOLDER], text=True, **pipes) as holder:
        assert holder.stdout.readline() == "locked\n"
        for command in ("audit", "train", "export", "trace"):
            status, _, err = run_cli(command, *arguments)
            assert (status, "Another run is writing to out" in err) == (2, True)
        holder.kill()
    assert run_cli("export", *arguments)[0] == 0


def test_the_backup_of_an_interrupted_save_is_a_valid_probe(model, tmp_path):
    old, new = (pw.train(make_cued_rows(30), model, head="linear", layer=layer) for layer in (0, 1))
    directory = tmp_path / "probe"
    old.save(directory)
    checksum = json.loads((directory / "probe.json").read_text())["weights_xxh128"]
    (directory / "probe.safetensors").rename(directory / f".{checksum}.safetensors")
    (directory / "probe.safetensors").write_text("the weights before those")
    with open_output_directory(tmp_path) as output:
        new.save(directory)
    assert pw.Probe.load(output.backup / "probe").score(["Hi"], model) == old.score(["Hi"], model)
