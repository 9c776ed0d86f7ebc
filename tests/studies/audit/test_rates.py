from dataclasses import astuple

import numpy as np
import pytest
from scipy.stats import binomtest

from probeworthy.stats import Estimate
from probeworthy.studies.audit.rates import forecast_flagged_rate, limit_optimism, measure_rates
from probeworthy.studies.audit.results import Rates


def forecast_rate(hits, sizes):
    flags = np.concatenate([np.arange(size) < hit for hit, size in zip(hits, sizes, strict=True)])
    return forecast_flagged_rate(flags, np.arange(len(flags)), np.arange(len(sizes)).repeat(sizes))


@pytest.mark.parametrize("hits", [0, 1, 37, 50])
def test_a_rate_has_the_exact_interval_and_copies_do_not_narrow_it(hits):
    rows = np.arange(50).repeat(3)
    rates = measure_rates(rows < hits, np.ones(150), rows)
    assert astuple(rates.recall) == pytest.approx((hits / 50, *binomtest(hits, 50).proportion_ci()))
    assert rates.false_alarm_rate is None


def test_each_source_weighs_equally():
    assert forecast_rate([1000, 2, 5], [1000, 10, 10]).value == pytest.approx((1 + 0.2 + 0.5) / 3)


def test_a_forecast_from_few_sources_is_wide_even_if_they_agree():
    two, eight = (forecast_rate([0] * count, [1600 // count] * count) for count in (2, 8))
    assert two.high > 0.03 > eight.high


def test_only_the_favourable_side_of_a_forecast_is_limited():
    forecast, held_out, cross_validated = (
        Rates(recall=Estimate(*recall), false_alarm_rate=Estimate(*false_alarm_rate))
        for recall, false_alarm_rate in [
            ((0.3, 0, 0.99), (0.2, 0, 0.9)),
            ((0.3, 0.25, 0.35), (0.2, 0.1, 0.3)),
            ((0.5, 0.4, 0.6), (0.25, 0.15, 0.35)),
        ]
    )
    limited = limit_optimism(forecast, held_out, cross_validated)
    assert astuple(limited.recall) == pytest.approx((0.3, 0, 0.6))
    assert astuple(limited.false_alarm_rate) == pytest.approx((0.2, 0.1, 0.9))


def test_limiting_a_forecast_never_moves_the_bounds_that_approve():
    generator = np.random.default_rng(0)

    def draw_rates():
        low, value, high = np.sort(generator.random((3, 2)), axis=0)
        recall, false_alarm_rate = map(Estimate, value, low, high, strict=True)
        return Rates(recall=recall, false_alarm_rate=false_alarm_rate)

    for _ in range(500):
        limited = limit_optimism(forecast := draw_rates(), draw_rates(), draw_rates())
        assert limited.recall.low == forecast.recall.low
        assert limited.false_alarm_rate.high == forecast.false_alarm_rate.high
        assert all(rate.low <= rate.value <= rate.high for _, rate in limited)


@pytest.mark.parametrize("source_count", [2, 4, 12])
@pytest.mark.parametrize("shape", [(4, 1), (1, 1), (1, 40)])
def test_a_forecast_covers_the_rate_of_new_traffic(source_count, shape):
    generator, covered = np.random.default_rng(0), []
    for _ in range(300):
        sizes = generator.integers(30, 200, source_count)
        forecast = forecast_rate(
            generator.binomial(sizes, generator.beta(*shape, len(sizes))), sizes
        )
        covered.append(forecast.low <= generator.beta(*shape, 4).mean() <= forecast.high)
    assert np.mean(covered) >= 0.93
