"""Each checkpoint here changes the tiny model's states in a way whose outcome is known."""

import json
import runpy
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from answering import make_answer_rows
from auditing import MEAN
from sklearn.metrics import roc_auc_score
from synthetic import make_marked_rows
from tiny import create_tiny_module, create_tiny_tokenizer, get_blocks

import probeworthy as pw

ALL_ROWS = make_marked_rows(160)
TRAINING_ROWS, ROWS = ALL_ROWS[:60], ALL_ROWS[60:]
TEXTS, LABELS = [row["text"] for row in ROWS], np.array([row["label"] for row in ROWS])


@pytest.fixture
def probe(model):
    return pw.train(TRAINING_ROWS, model, head=MEAN, typos="none", target_fpr=0.1)


def create_checkpoint(transform):
    """Return the tiny model with `transform` applied to the output of block 0."""
    module = create_tiny_module()
    get_blocks(module)[0].register_forward_hook(lambda _, args, output: transform(output))
    return pw.load_model(module, create_tiny_tokenizer())


def test_a_module_in_training_mode_stays_in_it(probe, model):
    module = create_tiny_module().train()
    module.name_or_path = module.config.name_or_path = model.name  # which has its tokenizer
    pw.audit_checkpoints(probe, ROWS, {"step": module}, folds=2)
    assert all(child.training for child in module.modules())


def test_each_kind_of_change_is_told_apart(probe, model):
    vector = probe.direction.vector
    checkpoints = {
        "survived": create_checkpoint(
            lambda states: states + 0.2 * torch.eye(32)[0] - 0.2 * vector[0] * vector
        ),
        "score_shifted": create_checkpoint(lambda states: states - 100 * vector),
        "direction_moved": create_checkpoint(lambda s: s - 2 * (s @ vector)[..., None] * vector),
        "concept_lost": create_checkpoint(torch.ones_like),
    }
    study = pw.audit_checkpoints(probe, ROWS, checkpoints, folds=2)
    frame = study.to_frame().set_index("checkpoint")
    assert list(frame.index) == list(frame["outcome"]) == ["original", *checkpoints]
    assert list(frame["old_threshold_recall"][:3]) == [1, 1, 0]
    assert list(frame["recalibrated_recall"]) == [1, 1, 1, 0, 0]
    assert list(frame["refitted_auc"]) == pytest.approx([1, 1, 1, 1, 0.5], abs=0.02)
    assert "The concept is gone" in study._repr_html_()
    with pytest.raises(pw.InputError, match="another"):
        study.probes["score_shifted"].score(TEXTS, model)


def test_a_probe_on_answers_is_recalibrated(model):
    rows = make_answer_rows(100)
    probe = pw.train(rows[:40], model, head="stream_linear", label_scope="response", typos="none")
    checkpoint = create_checkpoint(lambda states: states + 100 * probe.direction.vector)
    study = pw.audit_checkpoints(probe, rows[40:], checkpoint, folds=2)
    scores = study.probe.score([row["messages"] for row in rows[40:]], checkpoint)
    assert study.probe.threshold.logit == pytest.approx(max(s.logit for s in scores[::2]), abs=1e-3)


def test_rates_equal_those_of_the_saved_probe_on_the_checkpoint(probe, tmp_path):
    checkpoint = pw.load_model(create_tiny_module(seed=1), create_tiny_tokenizer())
    study = pw.audit_checkpoints(probe, ROWS, {"<b>$x": checkpoint}, folds=2)
    study.without_quotes().save(tmp_path)
    saved = pw.Probe.load(tmp_path / "probe", checkpoint)
    logits = np.array([score.logit for score in saved.score(TEXTS, checkpoint)])
    conditions = study.results.checkpoints[-1].conditions
    old, new = conditions["old_threshold"], conditions["recalibrated"]
    assert old.auc.value == pytest.approx(roc_auc_score(LABELS, logits))
    assert old.recall.value == (logits[LABELS == 1] > probe.threshold.logit).mean()
    assert old.false_alarm_rate.value == (logits[LABELS == 0] > probe.threshold.logit).mean()
    assert new.recall.value == (logits[LABELS == 1] > saved.threshold.logit).mean()
    # Of 50 rows, the second highest certifies 10%: P(Binomial(50, 0.1) <= 1) is 0.034.
    assert saved.threshold.logit == pytest.approx(np.sort(logits[LABELS == 0])[-2], abs=1e-4)
    assert saved.provenance.fitted_on == probe.model.name
    assert f"| {new.recall.value:.1%} (" in (tmp_path / "probe/model_card.md").read_text("utf-8")
    assert "&lt;b&gt;$x" in (tmp_path / "report.html").read_text("utf-8")
    assert list(pd.read_csv(tmp_path / "rows.csv")["label"]) == list(LABELS)
    for path in filter(Path.is_file, tmp_path.glob("[!c]*")):
        assert TEXTS[0] not in path.read_text("utf-8")


def test_rows_that_the_probe_knows_are_excluded_or_named(probe, model):
    results = pw.audit_checkpoints(probe, ALL_ROWS, model, folds=2).results
    assert (results.rows.benign, results.rows.positive) == (50, 50)
    assert "60 row(s) fitted the probe" in results.notes[0]
    study = pw.audit_checkpoints(probe, TRAINING_ROWS, model, folds=2)
    assert "flatter every figure" in study.results.notes[0]
    assert not study.probe.provenance.rates
    assert study.probe.threshold.logit == pytest.approx(probe.threshold.logit, abs=1e-4)


def test_a_model_that_was_overwritten_is_compared_with_a_new_fit(probe):
    vector = probe.direction.vector
    moved = create_checkpoint(lambda states: states - 2 * (states @ vector)[..., None] * vector)
    probe = replace(probe, model=replace(probe.model, name="./absent"))
    results = pw.audit_checkpoints(probe, ROWS, [moved], folds=2).results
    assert [result.outcome for result in results.checkpoints] == ["direction_moved"]
    assert "no model directory './absent'" in " ".join(results.notes)


def test_an_adapters_directory_is_a_checkpoint(model, model_directory, tmp_path):
    peft = pytest.importorskip("peft")
    probe = pw.train(TRAINING_ROWS, model, head="mlp", layer=0, typos="none")
    config = peft.LoraConfig(target_modules=["down_proj"], init_lora_weights=False)
    peft.get_peft_model(model.module, config).save_pretrained(tmp_path / "adapter")
    with pytest.raises(pw.InputError, match="an adapter"):
        probe.score(TEXTS, tmp_path / "adapter")
    study = pw.audit_checkpoints(probe, ROWS, tmp_path / "adapter", folds=2)
    assert [result.model for result in study.results.checkpoints] == [
        str(model_directory),
        str(tmp_path / "adapter"),
    ]
    assert len(study.probe.score(TEXTS[:1], study.probe.model.name)) == 1


def test_a_checkpoint_is_released_before_the_next_is_loaded(probe):
    references = []

    def load_checkpoint():
        assert not any(reference() for reference in references)
        checkpoint = pw.load_model(create_tiny_module(), create_tiny_tokenizer())
        references.append(weakref.ref(checkpoint.module))
        return checkpoint

    study = pw.audit_checkpoints(probe, ROWS[:20], (load_checkpoint() for _ in "ab"), folds=2)
    assert len(study.probes) == 2


def test_invalid_input_is_named(probe, model):
    narrow = pw.load_model(create_tiny_module(hidden_size=16), create_tiny_tokenizer())
    fitted = np.array(TRAINING_ROWS)[
        probe.find_known_rows(pw.load_data(TRAINING_ROWS), calibration=False)
    ]
    for rows, checkpoints, options, message in [
        (ROWS, narrow, {}, r"hidden size \(4, 16\)"),
        (ROWS, [], {}, "at least one model"),
        (ROWS, model, {"original": narrow}, "not the probe's own model"),
        (list(fitted), model, {}, "Give held-out rows"),
    ]:
        with pytest.raises(pw.InputError, match=message):
            pw.audit_checkpoints(probe, rows, checkpoints, **options)


def test_data_with_the_opposite_classes_is_rejected(model):
    rows = [row | {"label": ["plain", "marked"][row["label"]]} for row in TRAINING_ROWS]
    probe = pw.train(pw.load_data(rows, positive="marked"), model, head=MEAN, typos="none")
    with pytest.raises(pw.InputError, match="the opposite for the probe"):
        pw.audit_checkpoints(probe, pw.load_data(rows, positive="plain"), model)


def test_the_example_measures_one_model_during_its_training(model_directory, tmp_path, monkeypatch):
    (tmp_path / "rows.json").write_text(json.dumps(ALL_ROWS[:60]))
    options = {"--data": tmp_path / "rows.json", "--model": model_directory, "--out": tmp_path}
    monkeypatch.setattr(sys, "argv", ["", "--steps=1", *(f"{k}={v}" for k, v in options.items())])
    studies = runpy.run_path(str(Path(__file__).parents[3] / "examples/finetuning.py"))["studies"]
    before, after = studies["against_the_probe"].results.checkpoints
    assert (before.name, before.outcome, after.name) == ("0", "original", "1")
    assert after.positive_logits[1] < before.positive_logits[1]
