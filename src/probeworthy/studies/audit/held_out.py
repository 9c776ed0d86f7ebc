"""Metrics on sources left out of training, as in appendix I of "Latent Undertow"."""

from collections.abc import Mapping

import numpy as np

from probeworthy.stats import (
    Bootstrap,
    Floats,
    Integers,
    Roc,
    count_rows_to_measure,
    summarize_replicates,
)
from probeworthy.studies.audit.folds import Predictions
from probeworthy.studies.audit.results import RECALL_FPRS, HeldOut, HeldOutSource
from probeworthy.training import TrainingTask


def measure_held_out(
    task: TrainingTask, source_rows: Mapping[str, Integers], predictions: Predictions
) -> HeldOut:
    """A one-class source has only an accuracy: its recall, or one minus its false-alarm rate."""
    labels, logits = task.labels, predictions.logits
    tested = {name: rows for name, rows in source_rows.items() if not np.isnan(logits[rows[0]])}
    is_right = predictions.above_zero == labels
    sources = {
        name: _measure_source(is_right[rows].mean(), logits[rows], labels[rows])
        for name, rows in tested.items()
    }
    aucs = {name: source.auc for name, source in sources.items() if source.auc is not None}
    recalls = [source.recall_at_1 for source in sources.values() if source.recall_at_1 is not None]
    mixed = [row for name in aucs for row in tested[name]]

    # Which source comes next matters far more than which of its rows, so sources are resampled.
    sizes, hits = np.array([(len(rows), is_right[rows].sum()) for rows in tested.values()]).T
    bootstrap = Bootstrap(np.zeros_like(sizes), np.arange(len(sizes)), seed=task.seed)
    return HeldOut(
        accuracy=summarize_replicates(
            bootstrap.compute_replicates(lambda w: w @ hits / (w @ sizes))
        ),
        pooled_auc=Roc.from_scores(logits[mixed], labels[mixed]).compute_auc()[0]
        if mixed
        else None,
        mean_auc=float(np.mean(list(aucs.values()))) if aucs else None,
        auc_deviation=float(np.std(list(aucs.values()), ddof=1)) if len(aucs) > 1 else None,
        mean_recall_at_1=float(np.mean(recalls)) if recalls else None,
        sources=sources,
    )


def _measure_source(accuracy: float, logits: Floats, labels: Integers) -> HeldOutSource:
    if labels.min() == labels.max():
        return HeldOutSource(accuracy=accuracy, auc=None, recall_at_1=None)
    curve, fpr = Roc.from_scores(logits, labels), RECALL_FPRS["recall_at_1"]
    is_measurable = (labels == 0).sum() >= count_rows_to_measure(fpr)
    recall = curve.compute_recall_at(fpr)[0] if is_measurable else None
    return HeldOutSource(accuracy=accuracy, auc=curve.compute_auc()[0], recall_at_1=recall)
