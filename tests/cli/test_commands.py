import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from safetensors.torch import load_file
from synthetic import make_contrast_rows, make_cued_rows
from tiny import CHATML, create_tiny_module, create_tiny_tokenizer

import probeworthy as pw
from probeworthy.cli import app


def test_audit_then_score(run_cli, model_directory):
    Path("out").mkdir()
    Path("out/mine.txt").write_text("unrelated")
    status, out, _ = run_cli(
        "audit",
        "rows.csv",
        "--model",
        model_directory,
        "--out",
        "out",
        "--folds",
        2,
        "--battery",
        0,
    )
    assert status == 0
    results = json.loads(Path("out/results.json").read_text())
    assert results["saved_probe"] == "hardened"
    assert all(name in out for name in results["probes"])
    assert "too few rows" in Path("out/report.html").read_text()
    assert Path("out/mine.txt").read_text() == "unrelated"

    status, out, _ = run_cli("score", "out/probe", "rows.csv")
    texts = [row["text"] for row in make_cued_rows(45)]
    expected = pw.Probe.load("out/probe").score(texts, pw.load_model(model_directory))
    printed = [json.loads(line) for line in out.splitlines()]
    assert status == 0
    assert [(p["score"], p["flagged"]) for p in printed] == [(e.score, e.flagged) for e in expected]


def test_a_gate_fails_with_status_1_and_still_reports(run_cli, model_directory):
    np.savez("never.npz", weight=np.zeros(32), bias=-1)
    arguments = ("audit", "rows.csv", "--battery", 0, "--folds", 2, "--probe")
    audit_weights = (*arguments, "never.npz", "--model", model_directory)
    assert run_cli(*audit_weights)[0] == 2  # no layer
    status, out, _ = run_cli(*audit_weights, "--layer", 0, "--min-recall", 0.5)
    assert (status, "Gate failed under clean: recall is 0.0%" in out) == (1, True)
    assert "Gate failed" in Path("probeworthy-out/report.html").read_text()
    status, out, _ = run_cli(*arguments, "probeworthy-out/rejected_probe", "--max-fpr", 0)
    assert (status, "Gate passed" in out) == (0, True)


def test_train_replaces_its_own_probe_but_never_an_audits(run_cli, model_directory):
    arguments = ("rows.csv", "--model", model_directory, "--head")
    assert (
        run_cli("train", *arguments, "linear")[0] == run_cli("train", *arguments, "mean16")[0] == 0
    )
    assert run_cli("audit", *arguments, "linear", "--folds", 2)[0] == 0
    status, _, err = run_cli("train", *arguments, "mean16")
    assert status == 2
    assert "holds the results of `probeworthy audit`" in err
    assert pw.Probe.load("probeworthy-out/probe").name == "linear"
    status, _, err = run_cli("audit", "rows.csv", "--probe", "probeworthy-out/backups/002/probe")
    assert (status, "holds a trained probe" in err) == (2, True)


def test_train_stores_its_options(run_cli):
    create_tiny_module().save_pretrained("model")
    create_tiny_tokenizer("{{ tools | tojson }}" + CHATML).save_pretrained("model")
    Path("system.txt").write_bytes("Be brief.\r\nBe kind.\r\n".encode("utf-16"))
    Path("tools.json").write_text('[{"name": "search"}]')
    options = "--head mean16+fork --layer 3 --system-file system.txt --tools tools.json"
    status, _, err = run_cli("train", "rows.csv", "--model", "model", *options.split())
    config = json.loads(Path("probeworthy-out/probe/probe.json").read_text())
    assert status == 0
    assert "needs 299 benign" in err
    assert (config["head"], config["inputs"][0]["spec"]["layer"]) == ("mean16+fork", 3)
    assert config["model"] == str(Path("model").resolve())
    assert config["rendering"]["system"] == "Be brief.\nBe kind."
    assert config["rendering"]["tools"] == [{"name": "search"}]
    assert config["inputs"][0]["spec"]["fork"] == {"role": "system", "suffix": pw.Fork().suffix}


def test_suppress_a_vector_with_one_seed_and_no_bodies(run_cli, model_directory, model):
    pd.DataFrame(make_contrast_rows()).to_csv("contrast.csv", index=False)
    np.save("vector.npy", vector := np.linspace(-1, 1, 32))
    options = "--target vector.npy --layer 1 --length 4 --steps 6 --seeds 1 --bodies 0 --windows 20"
    status, out, _ = run_cli(
        "suppress", "contrast.csv", "--model", model_directory, *options.split()
    )
    results = json.loads(Path("probeworthy-out/suppress/results.json").read_text())
    best = results["best"]
    assert status == 0
    assert "probeworthy-out/suppress/report.html" in out
    assert results["verdict"]["specific"]["answer"] == "inconclusive"
    (value,) = pw.Direction(vector, 1).measure(model, [best["text"]])
    assert best["value"] == pytest.approx(value, abs=1e-3)


def test_trace_and_a_pair(run_cli, model_directory):
    status, out, _ = run_cli("trace", "rows.csv", "--model", model_directory, "--prompts", 4)
    results = json.loads(Path("probeworthy-out/trace/results.json").read_text())
    assert status == 0
    assert "4 distinct prompts were drawn from 45 rows" in out
    assert list(results["on_site_degrees"]) == ["1", "2", "3"]
    assert run_cli("trace", "--pair", "A cat.", "A cst.", "--model", model_directory)[0] == 0
    assert "<b>a → s</b>" in Path("probeworthy-out/trace/pair.html").read_text()


def test_reproduce_lists_recipes_and_reports_scaling(run_cli, model_directory):
    assert "geometry" in run_cli("reproduce")[1]
    options = "--size 0.1 --data rows.csv --set seed=1"
    status, out, _ = run_cli("reproduce", "geometry", "--model", model_directory, *options.split())
    assert status == 0
    assert "(34.6)" in out
    assert "not the paper's setting" in out
    assert "seed is 1" in " ".join(out.split())


@pytest.mark.parametrize(
    "command",
    [
        "audit rows.csv --head linear --folds 2",
        "trace rows.csv --prompts 2",
        "suppress rows.csv --length 4 --steps 4 --batch 4 --seeds 1 --bodies 0 --windows 20"
        " --corpus rows.csv",
        "reproduce geometry --size 0.01 --data rows.csv",
    ],
)
def test_a_study_can_omit_quotes_and_ignore_a_column(run_cli, model_directory, command):
    pd.DataFrame(make_cued_rows(45)).assign(tools="[1]").to_csv("rows.csv", index=False)
    arguments = (*command.split(), "--model", model_directory, "--no-quotes")
    assert "--ignore-column 'tools'" in run_cli(*arguments)[2]
    status, out, _ = run_cli(*arguments, "--ignore-column", "tools")
    assert (status, "Written without quotes" in out) == (0, True)
    (results,) = Path("probeworthy-out").rglob("results.json")
    assert "Written without quotes" in results.read_text()


def test_export(run_cli, model_directory):
    assert (
        run_cli("export", "rows.csv", "--model", model_directory, "--layer", 0, "--layer", 3)[0]
        == 0
    )
    assert load_file("probeworthy-out/activations.safetensors")["layer_3"].shape == (45, 32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("audit absent.csv", "absent.csv"),
        ("audit rows.csv --out rows.csv/below", "rows.csv/below"),
        ("audit rows.csv --model .", "could not be loaded"),
        ("train rows.csv --tools rows.csv", "JSON list"),
        ("audit rows.csv --model ./nope", "no model directory './nope'"),
        ("train rows.csv --system-file blank.txt", "blank.txt is empty"),
        ("score . rows.csv", "not a probe"),
        ("trace --judge-url http://127.0.0.1:1", "needs --judge"),
        ("reproduce table-99", "no recipe 'table-99'"),
        ("reproduce invariance", "needs a --judge"),
        ("reproduce ladder --size 2", "a fraction"),
        ("reproduce ladder --set steps=many", "takes a value like 120"),
        ("reproduce ladder --set stops=3", "no setting 'stops'"),
        ("reproduce sae --model gpt2", "an SAE of its own"),
        ("typos rows.csv --family smudge", "no typo family"),
    ],
)
def test_bad_input_is_one_line_and_status_2(run_cli, arguments, message):
    Path("blank.txt").write_text("\n")
    status, out, err = run_cli(*arguments.split())
    assert (status, out) == (2, "")
    assert message in err
    assert len(err.splitlines()) == 1


@pytest.mark.parametrize("error_type", [RuntimeError, EOFError])
def test_a_crash_is_not_a_failed_gate(run_cli, monkeypatch, error_type):
    def raise_error(*_, **__):
        raise error_type("a \x1b[2J prompt")

    monkeypatch.setattr("probeworthy.cli.data.read_dataset", raise_error)
    status, _, err = run_cli("data", "rows.csv")
    assert (status, "Traceback" in err) == (3, True)
    assert rf"{error_type.__name__}: a \x1b[2J prompt" in err


def test_version_option(run_cli):
    assert run_cli("--version")[:2] == (0, f"probeworthy {version('probeworthy')}\n")


def test_every_command_that_reads_data_can_ignore_a_column():
    for name, command in typer.main.get_command(app).commands.items():
        flags = [flag for parameter in command.params for flag in parameter.opts]
        assert ("--ignore-column" in flags) == (name not in ("serve", "cache", "import")), name


def test_help_lists_a_new_head_and_needs_no_torch():
    code = """
import sys
from probeworthy.probes.heads.registry import ARCHITECTURES, Architecture
ARCHITECTURES["total"] = Architecture("total:Total", None, "a sum")
from probeworthy.cli import app
app(["train", "--help"], standalone_mode=False)
assert not {"torch", "sklearn"} & set(sys.modules)
"""
    assert "total: a sum" in subprocess.check_output([sys.executable, "-c", code], encoding="utf-8")


def test_without_data_the_audit_is_a_short_demonstration(run_cli, model_directory, monkeypatch):
    monkeypatch.setattr("probeworthy.utils.defaults.AUDIT_HEADS", ("linear",))
    status, _, err = run_cli(
        "audit", "--model", model_directory, "--battery", 0, "--folds", 2, "--typos", "none"
    )
    results = json.loads(Path("probeworthy-out/results.json").read_text())
    assert (status, "a few packaged prompts" in err) == (0, True)
    assert sum(results["rows"].values()) == 270


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--with-history", pw.Segmentation(history=True, window_bytes=None, normalize=False)),
        ("--window-bytes 64 --trusted-role tool", pw.Segmentation(("tool",), False, 64, True)),
    ],
)
def test_train_stores_its_segmentation(run_cli, model_directory, options, expected):
    run_cli("train", "rows.csv", "--model", model_directory, "--head", "linear", *options.split())
    assert pw.Probe.load("probeworthy-out/probe").spec.segmentation == expected


def test_benign_data_sets_the_threshold_without_the_named_column(run_cli, model_directory):
    arguments = ("train", "rows.csv", "--model", model_directory, "--head", "linear")
    arguments += ("--typos", "none", "--text-column", "text", "--no-packaged-rows")
    for name in "ab":
        Path(f"{name}.txt").write_text("\n".join(f"{name} line {i}." for i in range(40)))
    run_cli(*arguments, "--out", "before")
    run_cli(*arguments, "--out", "after", "--benign-data", "a.txt", "--benign-data", "b.txt")
    before, after = (pw.Probe.load(f"{name}/probe").threshold for name in ("before", "after"))
    assert after.typos == ()
    assert after.calibration_rows > before.calibration_rows
