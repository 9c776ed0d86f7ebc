"""Rates with exact binomial intervals, on an effective sample size (Korn and Graubard, 1998)."""

from dataclasses import replace

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from probeworthy.stats import Estimate, Integers
from probeworthy.studies.audit.folds import Mask
from probeworthy.studies.audit.results import Rates

_TAIL = 0.025
_FORECAST_DOMAINS = 4


def estimate_binomial_rate(rate: float, sample_size: float) -> Estimate:
    """Return `rate` with its Clopper-Pearson interval. `sample_size` need not be an integer."""
    hits, misses = rate * sample_size, (1 - rate) * sample_size
    low = betaincinv(hits, misses + 1, _TAIL) if hits else 0
    high = betaincinv(hits + 1, misses, 1 - _TAIL) if misses else 1
    return Estimate(float(rate), float(low), float(high))


def measure_rates(flags: Mask, labels: Integers, clusters: Integers) -> Rates:
    """Return the fraction of each class that is flagged."""
    recall, false_alarm_rate = (
        estimate_binomial_rate(flags[members].mean(), _count_effective_rows(clusters[members]))
        if members.any()
        else None
        for members in (labels == 1, labels == 0)
    )
    return Rates(recall=recall, false_alarm_rate=false_alarm_rate)


def forecast_flagged_rate(flags: Mask, clusters: Integers, domains: Integers) -> Estimate:
    """Forecast the rate on traffic that mixes four new domains, from at least two held-out ones.

    Each domain weighs equally. The variance is that of the mean under resampling of the domains,
    plus that of the new traffic around the mean. It is estimated from few values, so Student's t
    replaces the normal quantile: percentiles of resamples would be far too narrow.
    """
    order = np.argsort(domains, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(domains[order])) + 1)
    rates = np.array([flags[rows].mean() for rows in members])
    sizes = np.array([_count_effective_rows(clusters[rows]) for rows in members])
    rate, count, observed = rates.mean(), len(rates), rates.var(ddof=1)
    between_domains = max(observed - np.mean(rates * (1 - rates) / np.maximum(sizes - 1, 1)), 0)
    variance = observed / count + between_domains / _FORECAST_DOMAINS
    sample_size = min(count**2 / np.sum(1 / sizes), _count_effective_rows(clusters))
    if variance:
        sample_size = min(sample_size, rate * (1 - rate) / variance)
    return estimate_binomial_rate(
        rate, sample_size * (ndtri(_TAIL) / stdtrit(count - 1, _TAIL)) ** 2
    )


def limit_optimism(forecast: Rates, held_out: Rates, cross_validated: Rates) -> Rates:
    """Shorten the favourable side of `forecast`, on the premise that new traffic is no easier.

    Few domains give so wide an interval that even a probe at chance could not be rejected. That
    side ends at the bound of `cross_validated` or, if further, at the sampling error of the
    `held_out` rows from the forecast's value.
    """
    limited = dict(forecast)
    for name, side, direction in (("recall", "high", 1), ("false_alarm_rate", "low", -1)):
        rate, pooled, familiar = (getattr(r, name) for r in (forecast, held_out, cross_validated))
        bounds = (getattr(familiar, side), rate.value + getattr(pooled, side) - pooled.value)
        end = min(direction * getattr(rate, side), max(direction * bound for bound in bounds))
        limited[name] = replace(rate, **{side: direction * end})
    return Rates(**limited)


def _count_effective_rows(clusters: Integers) -> float:
    """Kish's sample size, for rows that are perfectly correlated within a cluster."""
    sizes = np.unique(clusters, return_counts=True)[1]
    return float(sizes.sum() ** 2 / np.square(sizes).sum())
