import contextvars
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic import make_marked_rows

import probeworthy as pw

ROWS = make_marked_rows(800)
CALIBRATE = ("calibrate", "a/probe", "traffic.csv", "--typos", "none")


def write_traffic(texts, **columns):
    pd.DataFrame({"text": texts, **columns}).to_csv("traffic.csv", index=False)


@pytest.fixture
def probe(run_cli, model):
    rows = pd.DataFrame(ROWS[:90]).replace({"label": {0: "other", 1: "medical_advice"}})
    probe = pw.train(pw.load_data(rows, positive="medical_advice"), model, head="mean16", layer=0)
    probe.save("a/probe")
    return probe


@pytest.fixture
def benign_texts():
    return [row["text"] for row in ROWS[90:] if not row["label"]][:320]


def test_only_the_threshold_changes_and_the_old_probe_is_backed_up(run_cli, probe, benign_texts):
    weights = Path("a/probe/probe.safetensors").read_bytes()
    write_traffic(benign_texts)
    assert run_cli(*CALIBRATE, "--out", "b")[0] == 0
    assert pw.Probe.load("a/probe").threshold == probe.threshold
    status, out, _ = run_cli("calibrate", "a/probe", "traffic.csv", "--force")
    perturbed, clean = (pw.Probe.load(f"{name}/probe").threshold for name in "ab")
    assert (status, perturbed.calibration_rows, "at most 0.93%" in out) == (0, 320, True)
    assert perturbed.logit >= clean.logit != probe.threshold.logit
    assert Path("a/probe/probe.safetensors").read_bytes() == weights
    assert "Backup: a/backups/001" in out
    assert pw.Probe.load("a/backups/001/probe").threshold == probe.threshold


def test_too_few_rows_do_not_weaken_the_certificate(run_cli, probe, benign_texts):
    write_traffic(benign_texts[:2])
    status, _, err = run_cli(*CALIBRATE)
    assert (status, "less than the probe has" in err) == (2, True)


def test_it_lists_excluded_highest_and_skipped_rows(run_cli, probe, model, benign_texts):
    positives = [row["text"] for row in ROWS[90:200] if row["label"]]
    logits = [score.logit for score in probe.score(positives, model)]
    attacks = [positives[index] for index in np.argsort(logits)[-2:]]
    write_traffic([*benign_texts, *attacks, *(row["text"] for row in ROWS[1:9:2])])
    expected = probe.run_calibration(pw.load_data("traffic.csv"), model, typos=())
    status, out, _ = run_cli(*CALIBRATE)
    excluded, highest = out.split("Highest-scoring")
    assert status == 0
    assert all(text in excluded for text in attacks)
    assert expected.highest[0][0].text in highest
    assert f"Skipped {expected.training_row_count} row(s)" in out
    assert f"{expected.recall_before:.1%} before, {expected.recall_after:.1%} after" in out


def test_a_large_loss_of_recall_needs_force(run_cli, probe):
    write_traffic([row["text"] for row in ROWS[90:420]])
    status, out, err = run_cli(*CALIBRATE)
    assert (status, "--force" in err, "Highest-scoring" in out) == (2, True, True)
    assert pw.Probe.load("a/probe").threshold == probe.threshold
    assert not Path("a/backups").exists()
    assert run_cli(*CALIBRATE, "--force", "--trusted-role", "tool")[0] == 0
    forced = pw.Probe.load("a/probe")
    assert forced.threshold.logit > probe.threshold.logit
    assert forced.spec.segmentation.trusted_roles == ("tool",)


@pytest.mark.parametrize("labels", [["medical_advice"] * 2, ["other", "Medical advice"], [0, 1]])
def test_rows_with_the_positive_label_are_rejected(run_cli, probe, labels):
    write_traffic(["one", "two"], label=labels)
    status, _, err = run_cli(*CALIBRATE, "--force")
    assert (status, "labelled positive" in err) == (2, True)


def test_a_probe_that_is_saved_meanwhile_is_not_reverted(
    run_cli, probe, model, benign_texts, monkeypatch
):
    write_traffic(benign_texts)
    retrained, run_calibration = replace(probe, name="retrained"), pw.Probe.run_calibration

    def calibrate_during_training(*arguments, **keywords):
        train = ("train", "rows.csv", "--model", model.name, "--out", "a")
        assert "Another run" in contextvars.Context().run(run_cli, *train)[2]
        retrained.save("a/probe")
        return run_calibration(*arguments, **keywords)

    monkeypatch.setattr(pw.Probe, "run_calibration", calibrate_during_training)
    status, _, err = run_cli(*CALIBRATE)
    assert (status, "was replaced during this run" in err) == (2, True)
    assert pw.Probe.load("a/probe").name == "retrained"
