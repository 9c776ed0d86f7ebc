from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from probeworthy.probes import ARCHITECTURES, Head, apply_head
from probeworthy.training.fitting import matrix
from probeworthy.training.fitting.config import DEFAULT_NETWORK, PAPER_LINEAR, PAPER_NETWORK
from probeworthy.training.fitting.descent import train_full_batch, train_minibatch
from probeworthy.training.fitting.preprocessing import isolate_training


def make_states(row_count, token_count=1, seed=0):
    """Noise, in which one token of each positive row is shifted along a fixed direction."""
    generator = torch.Generator().manual_seed(seed)
    labels = (np.arange(row_count) % 4 == 0).astype(int)
    states = torch.randn(row_count, token_count, 12, generator=generator)
    positions = torch.randint(token_count, (row_count,), generator=generator)
    states[torch.arange(row_count), positions, :4] += 4 * torch.tensor(labels)[:, None]
    return list(states), labels


def fit_head(name, states, labels, config=DEFAULT_NETWORK, seed=0):
    with isolate_training(seed, torch.device("cpu")):
        head = ARCHITECTURES[name].head(states[0].shape[1])
        (train_full_batch if config is PAPER_LINEAR else train_minibatch)(
            head, states, labels, config
        )
    return head


@pytest.mark.parametrize(
    ("name", "config", "row_count"),
    [(name, PAPER_LINEAR, 400) for name in ("linear", "mean16")]
    + [
        (name, config, row_count)
        for name in ("mlp", "mlp_all", "attention", "multimax", "rolling")
        for config, row_count in [(DEFAULT_NETWORK, 400), (PAPER_NETWORK, 3000)]
    ],
)
def test_every_head_finds_an_injected_token(name, config, row_count):
    token_count = 1 if ARCHITECTURES[name].tokens == 1 else 4
    head = fit_head(name, *make_states(row_count, token_count), config)
    states, labels = make_states(400, token_count, seed=1)
    assert roc_auc_score(labels, apply_head(head, states)) > 0.95


def test_classes_have_equal_weight():
    labels = (np.arange(640) % 10 == 0).astype(int)
    states = [torch.ones(1, 4)] * 640
    head = fit_head("mlp", states, labels)
    assert abs(apply_head(head, states[:1])[0]) < 0.2  # unweighted, it would be log(1/9)


def test_only_the_seed_determines_the_result():
    states, labels = make_states(60, 3)
    rng_state = torch.get_rng_state()
    with torch.no_grad():
        a, b, c = (fit_head("attention", states, labels, seed=seed) for seed in (1, 1, 2))
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert torch.equal(a(states), b(states))
    assert not torch.equal(a(states), c(states))


def test_rows_beyond_max_rows_add_no_reads(monkeypatch):
    preprocess, counts, totals = Head.preprocess, [], []
    monkeypatch.setattr(Head, "preprocess", lambda h, b: counts.append(len(b)) or preprocess(h, b))
    for row_count in (2048, 8192):
        counts.clear()
        head = fit_head("mlp", *make_states(row_count), replace(DEFAULT_NETWORK, max_rows=1024))
        totals.append(sum(counts))
    assert totals[0] == totals[1]
    states, labels = make_states(400, seed=1)
    assert roc_auc_score(labels, apply_head(head, states)) > 0.99
    assert DEFAULT_NETWORK.count_steps(170_000) == DEFAULT_NETWORK.count_steps(15_000) == 5 * 469
    assert PAPER_NETWORK.count_steps(128_000) == 5 * 2000


def test_a_full_batch_on_disk_gives_the_same_fit(monkeypatch):
    states, labels = make_states(600)
    expected = apply_head(fit_head("linear", states, labels, PAPER_LINEAR), states)
    monkeypatch.setattr(matrix, "_BLOCK_BYTES", 1)
    monkeypatch.setattr(matrix, "_MAX_MEMORY_BYTES", 1)
    actual = apply_head(fit_head("linear", states, labels, PAPER_LINEAR), states)
    assert actual == pytest.approx(expected, abs=2e-3)
