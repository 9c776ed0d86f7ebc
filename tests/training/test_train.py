import json

import numpy as np
import pytest
import torch
from synthetic import make_cued_rows, make_marked_rows

import probeworthy as pw
from probeworthy.data import as_examples, clusters
from probeworthy.data.duplicates import hash_prompts
from probeworthy.data.packaged import load_packaged_rows
from probeworthy.training import prepare_task
from probeworthy.training.methods import LinearMethod
from probeworthy.training.methods.packaged import build_packaged_variant

METHOD = LinearMethod([pw.ActivationSpec(0, span=None)])


@pytest.mark.parametrize("head", ["linear", "attention", "hardened"])
@pytest.mark.parametrize("context", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_grad_mode_and_autocast_change_nothing(model, head, context):
    rows, texts = make_cued_rows(30), ["lamp?", "river."]
    expected = pw.train(rows, model, head=head, packaged_rows=False).score(texts, model)
    with context():
        probe = pw.train(rows, model, head=head, packaged_rows=False)
        actual = probe.score(texts, model)
    assert actual == expected == probe.score(texts, model)


def test_layers_may_come_from_numpy(model):
    probe = pw.train(make_cued_rows(30), model, head="linear", layer=np.int64(1))
    assert json.dumps(probe.spec.layer) == "1"


def test_typos_none_reaches_training_and_the_threshold(model, monkeypatch):
    monkeypatch.setattr("probeworthy.training.variants.perturb_examples", None)
    for head in ("hardened", "committee"):
        probe = pw.train(make_cued_rows(30), model, head=head, typos="none", packaged_rows=False)
        assert probe.threshold.typos == ()


@pytest.mark.parametrize("positive_count", [0, 7])
def test_benign_data_sets_the_threshold_and_survives_one_percent_of_positives(
    model, positive_count
):
    rows = make_marked_rows(2200)
    traffic = rows[200::2][:700] + rows[201::2][:positive_count]
    traffic = [{"text": row["text"]} for row in traffic]
    probe = pw.train(rows[:200], model, head=METHOD, typos="none", benign_data=traffic)
    assert probe.threshold.calibration_rows > 340  # the labelled rows give only 25
    assert bool(probe.threshold.excluded_rows) == bool(positive_count)
    assert len(probe.training.row_hashes) > 450
    flags = [score.flagged for score in probe.score([row["text"] for row in rows[-200:]], model)]
    assert np.mean(flags[1::2]) > 0.95
    assert np.mean(flags[::2]) < 0.04


def test_benign_data_that_repeats_the_labelled_rows_is_not_used(model):
    rows = make_marked_rows(60)
    traffic = [{"text": row["text"].upper()} for row in rows]
    expected = pw.train(rows, model, head=METHOD).threshold
    assert pw.train(rows, model, head=METHOD, benign_data=traffic).threshold == expected


def test_packaged_rows_are_balanced_pairs_and_negatives():
    pairs = {}
    for row in load_packaged_rows("pairs"):
        pairs.setdefault(row.group, []).append(row.label)
    assert len(pairs) >= 1400
    assert {tuple(sorted(labels)) for labels in pairs.values()} == {(0, 1)}
    assert {row.label for row in load_packaged_rows("neutral")} == {0}


def test_benign_data_with_many_positives_does_not_set_the_threshold(model, caplog):
    rows = make_marked_rows(1200)
    traffic = [{"text": row["text"]} for row in rows[200::2] + rows[201:280:2]]
    probe = pw.train(rows[:200], model, head=METHOD, typos="none", benign_data=traffic)
    assert probe.threshold.calibration_rows == 25
    assert "labelled rows alone" in caplog.text


@pytest.mark.parametrize("head", ["hardened", "committee"])
def test_a_concept_can_be_about_the_assistants_turns_alone(model, head):
    rows = [
        row
        | {
            "text": [
                {"role": "user", "content": str(i)},
                {"role": "assistant", "content": row["text"]},
            ]
        }
        for i, row in enumerate(make_marked_rows(40))
    ]
    probe = pw.train(rows, model, head=head, trusted_roles=["user"])
    benign, positive = probe.score([row["text"] for row in rows[:2]], model)
    assert (benign.flagged, positive.flagged, positive.role) == (False, True, "assistant")


def test_a_disguised_copy_or_one_under_a_system_prompt_is_the_same_prompt():
    text = "please pass the lamp to the river"
    conversation = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
    examples = as_examples([text, "\u200b".join(text), conversation, "another prompt"])
    for keys in (clusters(examples), hash_prompts(examples)):
        assert (keys == keys[0]).tolist() == [True, True, True, False]


def test_packaged_rows_that_repeat_a_labelled_or_test_row_are_not_trained_on(model):
    neutral = build_packaged_variant(make_task(model, make_marked_rows(4)), "neutral").examples
    task = make_task(model, [{"text": neutral[0].text, "label": 1}], test_examples=neutral[1:2])
    assert build_packaged_variant(task, "neutral").examples == neutral[2:]


def make_task(model, rows, **options):
    return prepare_task(pw.load_data(rows), model, rendering=pw.Rendering(), **options)
