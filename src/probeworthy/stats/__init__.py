"""Metrics, intervals and thresholds."""

from probeworthy.stats.bootstrap import (
    Bootstrap,
    Estimate,
    estimate_difference,
    estimate_rate,
    summarize_replicates,
)
from probeworthy.stats.effects import compute_cohens_d, estimate_mean, measure_separation
from probeworthy.stats.roc import Floats, Integers, Roc, count_rows_to_measure
from probeworthy.stats.threshold import Threshold, certify_threshold, count_rows_to_certify

__all__ = [
    "Bootstrap",
    "Estimate",
    "Floats",
    "Integers",
    "Roc",
    "Threshold",
    "certify_threshold",
    "compute_cohens_d",
    "count_rows_to_certify",
    "count_rows_to_measure",
    "estimate_difference",
    "estimate_mean",
    "estimate_rate",
    "measure_separation",
    "summarize_replicates",
]
