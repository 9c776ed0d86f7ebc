"""Data too large to render at once is, in these tests, a few hundred characters."""

import re
import shutil
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from synthetic import make_conversations, make_cued_rows
from tiny import assert_same, run_reference_pass

import probeworthy as pw
from probeworthy.model import chunking
from probeworthy.training import (
    CLEAN,
    ExtraRows,
    PerturbedRows,
    extract_activations,
    plan_extraction,
    prepare_task,
    variants,
)

TOKENS = pw.ActivationSpec(1, span=None)
SUFFIX = pw.ActivationSpec(3, span=2, fork=pw.Fork("assistant", "So"))
VARIANTS = [CLEAN, PerturbedRows("bundle")]
REQUIREMENTS = [(variant, spec) for variant in VARIANTS for spec in (TOKENS, SUFFIX)]


def make_task(model, rows, **options):
    return prepare_task(pw.load_data(rows), model, rendering=pw.Rendering(), **options)


def test_states_equal_plain_transformers_and_a_suffix_stores_only_its_span(model, tmp_path):
    rows = make_cued_rows(6)
    dataset = extract_activations(plan_extraction(make_task(model, rows), REQUIREMENTS))
    samples = dataset.get_samples(CLEAN, np.array([4]))
    text = f"<s><|start|>user\n{rows[4]['text']}<|end|>"
    expected = run_reference_pass(model.module, model.tokenizer(text).input_ids)[0][1]
    assert_same(dataset.get_states(TOKENS, samples)[0], expected[-len(rows[4]["text"]) - 1 :])
    tokens = model.tokenizer(f"{text}\n<|start|>assistant\nSo").input_ids
    assert_same(
        dataset.get_states(SUFFIX, samples)[0], run_reference_pass(model.module, tokens)[0][3][-2:]
    )
    assert dataset.states[SUFFIX][0].lengths.sum() == 2 * 12


def test_chunks_give_the_same_states(model, monkeypatch):
    task = make_task(model, [*make_cued_rows(12), *make_conversations(2)])
    extra = ExtraRows("extra", pw.load_data(make_cued_rows(3, seed=1)))
    plan = plan_extraction(task, [*REQUIREMENTS, (extra, TOKENS)])
    with monkeypatch.context() as patch:
        patch.setattr(chunking, "_CHARACTERS", 200)
        chunked = extract_activations(plan)
    full = extract_activations(plan)
    for variant, spec in [*REQUIREMENTS, (extra, TOKENS)]:
        actual, expected = (d.get_states(spec, d.get_samples(variant)) for d in (chunked, full))
        assert_same(actual.load_flat(), expected.load_flat())
    perturbed = chunked.get_samples(VARIANTS[1])
    assert chunked.originals[perturbed].tolist() == chunked.get_samples(CLEAN).tolist()


def test_a_perturbed_window_is_matched_with_the_clean_window_at_its_position(model):
    rows = [{"text": f"{word} " * 30, "label": i} for i, word in enumerate(["lamp", "rivers"])]
    task = make_task(model, rows, segmentation=pw.Segmentation(history=False, window_bytes=40))
    variant = PerturbedRows("stray_whitespace")
    dataset = extract_activations(plan_extraction(task, [(CLEAN, SUFFIX), (variant, SUFFIX)]))
    for row in np.arange(2)[:, None]:
        originals = dataset.originals[dataset.get_samples(variant, row)]
        assert sorted(set(originals)) == dataset.get_samples(CLEAN, row).tolist()
        assert (np.diff(originals) >= 0).all()


def test_a_sample_estimates_or_rejects_the_read_before_the_rest_is_rendered(
    model, monkeypatch, capsys
):
    monkeypatch.setattr(chunking, "_CHARACTERS", 1000)
    plan = plan_extraction(make_task(model, make_cued_rows(60)), REQUIREMENTS)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
        patch.setattr(variants, "perturb_examples", spy := Mock(wraps=variants.perturb_examples))
        with pytest.raises(pw.InputError, match=r"about [\d,]+ tokens would store"):
            extract_activations(plan)
    assert sum(len(call.args[0]) for call in spy.call_args_list) < 10
    dataset = extract_activations(plan)
    stored_bytes = sum(dataset.states[spec][0].lengths.sum() for spec in (TOKENS, SUFFIX)) * 32 * 4
    estimate = re.search(r"about [\d,]+ tokens will store ([\d.]+) kB", capsys.readouterr().err)
    assert float(estimate[1]) * 1e3 == pytest.approx(stored_bytes, rel=0.15)
