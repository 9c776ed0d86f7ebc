import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from probeworthy import InputError
from probeworthy.training.fitting import matrix
from probeworthy.training.fitting.logistic import fit_logistic
from probeworthy.utils.cache import get_store_root

PENALTY = 30
SUBSETS = [np.arange(200), np.arange(50, 300), np.arange(0, 300, 7), np.array([0, 1])]


def make_features(size=40, signal=1.0):
    """Like real states, they have a few dominant directions, and very different scales."""
    generator = torch.Generator().manual_seed(0)
    labels = (np.arange(300) % 5 == 0).astype(int)
    factors = torch.randn(300, size, generator=generator)
    factors[:, 3] += signal * torch.tensor(labels)
    mixing = torch.randn(size, size, generator=generator) / torch.arange(1, size + 1)[:, None]
    return (factors @ mixing + 30) * torch.logspace(-1, 2, size), labels


def fit_and_score(features, labels, subsets, queries):
    fits = fit_logistic(features.split(64), labels, subsets, PENALTY)
    return np.stack([(queries - fit.mean) / fit.scale @ fit.weight + fit.bias for fit in fits])


@pytest.mark.parametrize(("size", "signal"), [(40, 1), (40, 50), (400, 2)])
def test_each_subset_gets_the_optimum_of_its_own_objective(size, signal):
    features, labels = make_features(size, signal)
    features[:200, 5] = 3  # constant in the first subset only
    for rows, actual in zip(
        SUBSETS, fit_and_score(features, labels, SUBSETS, features), strict=True
    ):
        settings = {"class_weight": "balanced", "solver": "newton-cholesky", "tol": 1e-9}
        reference = make_pipeline(StandardScaler(), LogisticRegression(alpha=PENALTY, **settings))
        reference.fit(features[rows].double(), labels[rows])
        expected = reference.decision_function(features[rows].double())
        assert actual[rows] == pytest.approx(expected, abs=0.005)


def test_rows_outside_a_subset_do_not_affect_its_fit():
    features, labels = make_features()
    modified, flipped = features.clone(), labels.copy()
    modified[:50], flipped[:50] = 2 * modified[:50], 1 - labels[:50]
    before = fit_and_score(features, labels, SUBSETS, features)
    after = fit_and_score(modified, flipped, SUBSETS, features)
    assert after[1] == pytest.approx(before[1], abs=1e-3)
    assert after[0] != pytest.approx(before[0], abs=0.1)


def test_a_matrix_on_disk_gives_the_same_fit(monkeypatch):
    features, labels = make_features()
    expected = fit_and_score(features, labels, SUBSETS[:1], features)
    assert not get_store_root().exists()
    monkeypatch.setattr(matrix, "_BLOCK_BYTES", 1)
    monkeypatch.setattr(matrix, "_MAX_MEMORY_BYTES", 1)
    assert fit_and_score(features, labels, SUBSETS[:1], features) == pytest.approx(
        expected, abs=2e-3
    )
    assert list(get_store_root().iterdir()) == []


def test_non_finite_states_are_rejected():
    features, labels = make_features()
    features[100, 2] = torch.inf
    with pytest.raises(InputError, match="not finite"):
        fit_and_score(features, labels, SUBSETS, features)


def test_row_weights_multiply_the_class_weights():
    features, labels = make_features()
    weights = np.where(np.arange(300) < 100, 1, 0.3)
    (fit,) = fit_logistic([features], labels, [np.arange(300)], PENALTY, row_weights=weights)
    standardized = StandardScaler().fit_transform(features.double())
    reference = LogisticRegression(
        alpha=PENALTY, class_weight={0: 300 / 480, 1: 300 / 120}, tol=1e-9
    )
    expected = reference.fit(standardized, labels, weights).decision_function(standardized)
    actual = (features - fit.mean) / fit.scale @ fit.weight + fit.bias
    assert actual.numpy() == pytest.approx(expected, abs=0.005)
