"""Differences between two classes or two treatments, with 95% intervals."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from probeworthy.stats.bootstrap import Estimate
from probeworthy.stats.roc import Floats, Integers


def compute_cohens_d(features: Floats, labels: Integers) -> Floats:
    """Return Cohen's d for each column of [rows, k] `features`; 0 for a constant column."""
    classes = [features[labels == label] for label in (0, 1)]
    pooled = np.sqrt(sum(len(rows) * rows.var(axis=0) for rows in classes) / (len(labels) - 2))
    difference = classes[1].mean(axis=0) - classes[0].mean(axis=0)
    return np.asarray(difference / np.maximum(pooled, 1e-12))


def estimate_mean(values: ArrayLike, minus: ArrayLike | None = None) -> Estimate | None:
    """Return a mean, or a difference of two independent means, with Welch's t interval.

    None if a sample has fewer than two values, or fewer than six at zero variance: a sign test
    needs six to reach significance.
    """
    samples = [np.asarray(sample, dtype=float) for sample in (values, minus) if sample is not None]
    if min(map(len, samples)) < 2:
        return None
    mean = float(samples[0].mean() - sum(sample.mean() for sample in samples[1:]))
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    if not variances.any():
        return Estimate(mean, mean, mean) if min(map(len, samples)) >= 6 else None
    dof = variances.sum() ** 2 / (variances**2 / [len(sample) - 1 for sample in samples]).sum()
    low, high = stats.t.interval(0.95, dof, mean, np.sqrt(variances.sum()))
    return Estimate(mean, float(low), float(high))


def measure_separation(positive: ArrayLike, negative: ArrayLike) -> tuple[float, float]:
    """Return the AUROC, and its one-sided p-value from 999 permutations of the labels."""
    test = stats.mannwhitneyu(
        positive, negative, alternative="greater", method=stats.PermutationMethod(999, rng=0)
    )
    return float(test.statistic / (np.size(positive) * np.size(negative))), float(test.pvalue)
