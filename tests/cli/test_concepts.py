"""Several concepts through the commands."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from concept_rows import NAMES, make_concept_rows

import probeworthy as pw

COLUMNS = [f"--label-column={name}" for name in NAMES]
QUICK_AUDIT = ["--folds=2", "--typos=none"]


@pytest.fixture
def probes(run_cli, model_directory):
    pd.DataFrame(make_concept_rows()).to_csv("concepts.csv", index=False)
    pd.DataFrame(make_concept_rows(30, seed=1)).to_csv("new.csv", index=False)
    options = ["--model", model_directory, "--out=a", "--head=linear"]
    status, _, err = run_cli("train", "concepts.csv", *COLUMNS, *options)
    assert (status, "Together" in err) == (0, True)
    return {name: pw.Probe.load(f"a/probes/{name}") for name in NAMES}


def test_score_takes_a_directory_of_probes_or_several(run_cli, probes, model):
    status, out, err = run_cli("score", "a/probes", "new.csv")
    records, texts = list(map(json.loads, out.splitlines())), pd.read_csv("new.csv")["text"]
    assert (status, "Together" in err) == (0, True)
    for name, probe in probes.items():
        expected = [score.logit for score in probe.score(texts, model)]
        assert [r["probes"][name]["logit"] for r in records] == pytest.approx(expected, abs=1e-3)
    assert all(r["flagged"] == any(s["flagged"] for s in r["probes"].values()) for r in records)
    assert run_cli("score", "a/probes/digits", "a/probes/hashes", "new.csv")[1] == out


def test_calibrate_replaces_every_threshold_or_none(run_cli, probes):
    pd.DataFrame({"text": [f"Note {i}" for i in range(60)]}).to_csv("traffic.csv", index=False)
    calibrate = ["calibrate", "a/probes", "--typos=none", "--force"]
    rows = [{"text": f"Note {i}", "hashes": int(not i)} for i in range(60)]
    pd.DataFrame(rows).to_csv("positive.csv", index=False)
    status, _, err = run_cli(*calibrate, "positive.csv")
    assert (status, "Concept 'hashes'" in err) == (2, True)
    assert pw.Probe.load("a/probes/digits").threshold == probes["digits"].threshold
    assert run_cli(*calibrate, "traffic.csv")[0] == 0
    for name, probe in probes.items():
        assert pw.Probe.load(f"a/probes/{name}").threshold.calibration_rows == 60
        assert pw.Probe.load(f"a/backups/001/probes/{name}").threshold == probe.threshold


def test_compare_and_select_samples_cover_every_concept(run_cli, probes):
    assert run_cli("compare", "a/probes", "a/probes", "new.csv", "--out=c")[0] == 0
    for name in NAMES:
        expected = pd.read_csv("new.csv").set_index("text")[name]
        actual = pd.read_csv(f"c/{name}/rows.csv")
        assert list(actual["label"]) == list(expected[actual["text"]])
    shutil.copytree("a/probes/digits", "b/digits")
    assert "has no probe 'hashes'" in run_cli("compare", "a/probes", "b", "new.csv")[2]
    assert (
        run_cli("select-samples", "a/probes", "new.csv", "--sample-count=5", "--out=s.csv")[0] == 0
    )
    samples = pd.read_csv("s.csv")
    assert (samples["text"].nunique(), samples[NAMES].isna().all(axis=None)) == (5, True)


def test_one_failed_gate_rejects_all_probes_and_keeps_the_earlier_ones(run_cli, probes):
    audit = ["audit", "concepts.csv", *COLUMNS, *QUICK_AUDIT, "--out=a"]
    assert (
        "holds a trained probe" in run_cli(*audit, "--probe", shutil.copytree("a/probes", "p"))[2]
    )
    assert "directory of probes" in run_cli(*audit, "--probe=a/probes/digits")[2]
    model_name = probes["digits"].model.name
    status, out, _ = run_cli(*audit, "--head=linear", "--model", model_name, "--min-recall=1")
    assert (status, "Gate failed for hashes" in out) == (1, True)
    assert sorted(path.name for path in Path("a/rejected_probes").iterdir()) == sorted(NAMES)
    assert pw.Probe.load("a/probes/digits").threshold == probes["digits"].threshold
    assert run_cli("audit", "new.csv", "--probe=a/probes", *QUICK_AUDIT, "--out=b")[0] == 0
    concepts = json.loads(Path("b/results.json").read_text("utf-8"))["concepts"]
    assert {name: concepts[name]["saved_probe"] for name in NAMES} == dict.fromkeys(NAMES, "given")


def test_data_shows_each_concept_and_other_commands_take_one(run_cli):
    status, out, _ = run_cli("data", "--label-column=medical", "--label-column=legal")
    assert (status, "Concept 'legal'" in out, "Read 315 row(s)" in out) == (0, True, True)
    assert "takes one value" in run_cli("typos", "rows.csv", *COLUMNS)[2]


def test_the_label_scope_reaches_the_loader_and_every_concept(run_cli, model_directory):
    rows = [
        r | {"text": f"Task {i}", "response": r["text"]} for i, r in enumerate(make_concept_rows())
    ]
    pd.DataFrame(rows).to_csv("r.csv", index=False)
    train = ["train", "r.csv", *COLUMNS, "--model", model_directory, "--typos=none", "--out=a"]
    assert "--label-scope response" in run_cli(*train)[2]
    assert run_cli(*train, "--label-scope=response", "--head=linear")[0] == 0
    assert {pw.Probe.load(f"a/probes/{name}").label_scope for name in NAMES} == {"response"}


def test_each_probe_is_audited_on_a_checkpoint(run_cli, probes, model):
    model.module.model.layers[0].mlp.up_proj.weight.data *= 1.1
    for part in (model.module, model.tokenizer):
        part.save_pretrained("tuned")
    audit = ["audit", "new.csv", "--probe=a/probes", "--model=tuned", *QUICK_AUDIT]
    for _ in range(2):  # the second run replaces the first
        assert run_cli(*audit)[0] == 0
    for name in NAMES:
        assert pw.Probe.load(f"probeworthy-out/probes/{name}").model.name.endswith("tuned")
