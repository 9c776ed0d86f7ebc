import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from probeworthy.stats import Roc


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_scikit_learn_under_ties_and_weights(seed):
    generator = np.random.default_rng(seed)
    labels = generator.integers(2, size=400)
    scores = (generator.normal(size=400) + labels).round(seed % 3)
    weights = generator.poisson(1, (3, 400)).astype(float)
    curves = Roc.from_scores(scores, labels, weights)
    for row, weight in enumerate(weights):
        expected = roc_auc_score(labels, scores, sample_weight=weight)
        assert curves.compute_auc()[row] == pytest.approx(expected)
        fpr, tpr, _ = roc_curve(labels, scores, sample_weight=weight, drop_intermediate=False)
        for limit in (0.01, 0.05):
            assert curves.compute_recall_at(limit)[row] == pytest.approx(tpr[fpr <= limit].max())


def test_a_constant_score_recalls_nothing():
    curve = Roc.from_scores(np.zeros(200), np.arange(200) % 2)
    assert (curve.compute_auc()[0], curve.compute_recall_at(0.05)[0]) == (0.5, 0)
