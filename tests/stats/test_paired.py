from itertools import product

import numpy as np
import pytest
from scipy.stats import binomtest

from probeworthy.stats.paired import compute_sign_flip_p_value


@pytest.mark.parametrize(("gains", "losses"), [(0, 6), (9, 2), (5, 5), (1400, 1500)])
def test_independent_rows_give_mcnemars_exact_test(gains, losses):
    differences = np.array([1] * gains + [-1] * losses + [0] * 7)
    p_value = compute_sign_flip_p_value(differences, np.arange(len(differences)))
    assert p_value == pytest.approx(binomtest(gains, gains + losses).pvalue)


@pytest.mark.parametrize("seed", range(5))
def test_clustered_rows_match_the_enumeration_of_all_signs(seed):
    generator = np.random.default_rng(seed)
    differences, clusters = generator.choice([-1, 0, 1, 1], 40), generator.integers(9, size=40)
    sums = [differences[clusters == cluster].sum() for cluster in range(9)]
    totals = np.array(list(product([-1, 1], repeat=9))) @ sums
    expected = np.mean(abs(totals) >= abs(differences.sum()))
    assert compute_sign_flip_p_value(differences, clusters) == pytest.approx(expected)


@pytest.mark.parametrize("difference", [0, -1])
def test_one_cluster_is_never_significant(difference):
    assert compute_sign_flip_p_value(np.full(100, difference), np.zeros(100, int)) == 1
