from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from probeworthy.stats import compute_cohens_d, estimate_mean, measure_separation


@pytest.mark.parametrize("seed", range(3))
def test_against_scipy_and_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    a, b = generator.normal(1, 2, 9), generator.normal(0, 1, 14)
    values, labels = np.r_[a, b], np.r_[[1] * 9, [0] * 14]
    one_sample, welch = stats.ttest_1samp(a, 0), stats.ttest_ind(a, b, equal_var=False)
    assert astuple(estimate_mean(a))[1:] == pytest.approx(one_sample.confidence_interval())
    assert astuple(estimate_mean(a, b))[1:] == pytest.approx(welch.confidence_interval())
    student = stats.ttest_ind(a, b).statistic
    assert compute_cohens_d(values, labels) == pytest.approx(student * np.sqrt(1 / 9 + 1 / 14))
    auroc, p_value = measure_separation(a, b)
    assert auroc == pytest.approx(roc_auc_score(labels, values))
    assert p_value == pytest.approx(
        stats.mannwhitneyu(a, b, alternative="greater").pvalue, abs=0.05
    )


def test_one_value_has_no_interval():
    assert estimate_mean([1.0]) is None
    assert estimate_mean([1.0, 2.0], [3.0]) is None
