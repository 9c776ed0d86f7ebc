import numpy as np
import pytest
from scipy.stats import binomtest

from probeworthy.stats import Bootstrap, estimate_difference, estimate_rate, summarize_replicates


def make_mean_statistic(values):
    return lambda weights: weights @ values / weights.sum(1)


def test_intervals_have_nominal_coverage_with_clustered_rows():
    clusters = np.arange(80).repeat(5)
    bootstrap = Bootstrap(np.zeros(400, int), clusters, seed=0, resamples=400)
    generator = np.random.default_rng(0)
    estimates = [
        summarize_replicates(
            bootstrap.compute_replicates(make_mean_statistic(generator.normal(size=80)[clusters]))
        )
        for _ in range(300)
    ]
    assert 0.9 < np.mean([estimate.low < 0 < estimate.high for estimate in estimates]) < 0.98


def test_pairing_cancels_shared_noise():
    values = np.random.default_rng(0).normal(size=3000)
    bootstrap = Bootstrap(np.arange(3000) % 2, np.arange(3000), seed=0)
    estimate = summarize_replicates(
        bootstrap.compute_replicates(make_mean_statistic(values + 0.01))
        - bootstrap.compute_replicates(make_mean_statistic(values))
    )
    assert (estimate.low, estimate.value, estimate.high) == pytest.approx((0.01, 0.01, 0.01))


def test_no_resample_lacks_a_class():
    labels = np.array([1] + [0] * 30)
    assert (
        Bootstrap(labels, np.arange(31), seed=0).compute_replicates(lambda w: w @ labels).min() == 1
    )


@pytest.mark.parametrize("rate", [0, 1])
def test_a_zero_count_gets_the_exact_binomial_interval(rate):
    estimate = estimate_rate(np.full(1001, float(rate)), 50)
    assert (estimate.low, estimate.high) == pytest.approx(binomtest(50 * rate, 50).proportion_ci())


def test_a_difference_interval_covers_zero_counts_and_is_clipped():
    bound = binomtest(0, 50).proportion_ci().high
    unchanged, minimal = (estimate_difference(np.full(1001, value), 50) for value in (0.0, -1.0))
    assert (unchanged.low, unchanged.high) == pytest.approx((-bound, bound))
    assert (minimal.low, minimal.high) == pytest.approx((-1, bound - 1))
