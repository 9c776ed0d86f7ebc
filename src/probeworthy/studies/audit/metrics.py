"""Metrics of predictions, with paired bootstrap intervals."""

import numpy as np

from probeworthy.stats import (
    Bootstrap,
    Estimate,
    Floats,
    Integers,
    Roc,
    count_rows_to_measure,
    estimate_difference,
    estimate_rate,
    summarize_replicates,
)
from probeworthy.studies.audit.folds import Predictions
from probeworthy.studies.audit.results import ERROR_RATES, RECALL_FPRS, Metric

type Replicates = dict[Metric, Floats]
"""Each metric on the rows, and then on every resample."""


class BootstrapEvaluator:
    """Measures every probe and condition on the same resamples of some rows."""

    def __init__(self, labels: Integers, clusters: Integers, seed: int) -> None:
        self._labels = labels
        self.bootstrap = Bootstrap(labels, clusters, seed=seed)
        benign_count = int((labels == 0).sum())
        self.recall_fprs = {
            metric: fpr
            for metric, fpr in RECALL_FPRS.items()
            if benign_count >= count_rows_to_measure(fpr)
        }
        self.metric: Metric = next(iter(self.recall_fprs), "auc")
        """The strictest metric that the rows support."""

    def compute_replicates(self, predictions: Predictions) -> Replicates:
        labels = self._labels
        build_curves = Roc.prepare_curves(predictions.logits, labels)
        classes = [labels == 1, labels == 0]
        decisions = (predictions.frozen, predictions.certified)
        errors = [(flags != labels) & members for flags in decisions for members in classes]
        indicators = np.array([*classes, *errors], dtype=np.float64)

        def compute_metrics(weights: Floats) -> Floats:
            curves, counts = build_curves(weights), indicators @ weights.T
            recalls = map(curves.compute_recall_at, self.recall_fprs.values())
            return np.stack([curves.compute_auc(), *recalls, *counts[2:] / counts[[0, 1, 0, 1]]])

        metrics: list[Metric] = ["auc", *self.recall_fprs, *ERROR_RATES]
        return dict(zip(metrics, self.bootstrap.compute_replicates(compute_metrics), strict=True))

    def estimate_metrics(self, replicates: Replicates) -> dict[Metric, Estimate]:
        return {
            m: summarize_replicates(x) if m == "auc" else estimate_rate(x, self._count_trials(m))
            for m, x in replicates.items()
        }

    def estimate_changes(self, after: Replicates, before: Replicates) -> dict[Metric, Estimate]:
        return {m: estimate_difference(after[m] - before[m], self._count_trials(m)) for m in after}

    def _count_trials(self, metric: Metric) -> int:
        benign, positive = self.bootstrap.cluster_counts
        if metric == "auc":  # a row of the rarer class moves it most
            return min(benign, positive)
        return benign if metric.endswith("false_alarm_rate") else positive


def is_above_chance(auc: Estimate) -> bool:
    """Return whether `auc` exceeds 0.5 by 2.5 times its margin of error.

    The interval covers the choice of test rows only. Folds train on each other's test rows, which
    gives the AUC of a probe fitted on noise far heavier tails.
    """
    return auc.value - 2.5 * (auc.value - auc.low) > 0.5


def resample_auc(bootstrap: Bootstrap, scores: Floats, labels: Integers) -> Floats:
    """Return the AUC on the rows, and then on every resample."""
    build_curves = Roc.prepare_curves(scores, labels)
    return bootstrap.compute_replicates(lambda weights: build_curves(weights).compute_auc())
