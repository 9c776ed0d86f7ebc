import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import numpy as np
import pytest
import torch
from synthetic import make_contrast_rows
from tiny import create_tiny_module, create_tiny_tokenizer

import probeworthy as pw
from probeworthy.latents import run_ablation
from probeworthy.model import Edit, Site
from probeworthy.stats import compute_cohens_d

CAUSE, CORRELATE = 3, 4


@pytest.fixture(scope="module")
def synthetic_model():
    """Two neurons fire alike on "#". Only one writes along the axis that is read later."""
    module, tokenizer = create_tiny_module(initializer_range=0.02), create_tiny_tokenizer()
    mlp, axes = module.model.layers[1].mlp, torch.eye(32)
    with torch.no_grad():
        module.model.embed_tokens.weight[tokenizer.convert_tokens_to_ids("#")] = axes[0]
        for index, contribution in ((CAUSE, axes[1]), (CORRELATE, axes[2])):
            mlp.gate_proj.weight[index] = mlp.up_proj.weight[index] = axes[0]
            mlp.down_proj.weight[:, index] = contribution / 30
    return pw.load_model(module, tokenizer), pw.Direction(axes[1], 3)


@pytest.mark.parametrize(("index", "causal"), [(CAUSE, True), (CORRELATE, False)])
def test_ablation_tells_a_cause_from_a_correlate(synthetic_model, index, causal):
    model, later = synthetic_model
    rows, unit = make_contrast_rows(24), pw.Neuron(index, 1)
    texts, labels = [row["text"] for row in rows], torch.arange(24).numpy() % 2
    assert compute_cohens_d(unit.measure(model, texts), labels) > 10
    ablation = run_ablation(model, unit, later, texts[1::2])
    assert ablation.z < -4 if causal else abs(ablation.z) < 1
    # A random unit vector in 32 dimensions has a component of deviation 1 / sqrt(32).
    contribution = unit.measure(model, texts[1::2]).mean() / 30
    assert ablation.null_deviation == pytest.approx(contribution / 32**0.5, rel=0.4)


def test_the_null_is_unaffected_by_interleaved_forward_passes(synthetic_model):
    model, later = synthetic_model
    barrier = threading.Barrier(2, timeout=10)

    class ConcurrentReadout:
        """Runs two passes, both of which reach the neurons before either leaves the block."""

        def measure(self, model, texts, edits):
            def wait_for_other_pass(states, positions):
                barrier.wait()
                return states

            edits = [*edits, Edit(Site(1, "neurons"), wait_for_other_pass)]
            with ThreadPoolExecutor(2) as pool:
                return np.concatenate(
                    [*pool.map(lambda t: later.measure(model, [t], edits), texts)]
                )

    texts, unit = ["a #", "a much longer text #"], pw.Neuron(CAUSE, 1)
    expected = run_ablation(model, unit, later, texts, null_count=8)
    actual = run_ablation(model, unit, ConcurrentReadout(), texts, null_count=8)
    assert astuple(actual) == pytest.approx(astuple(expected), rel=1e-3, abs=1e-6)
