"""From cross-validated predictions to each probe's outcome in each condition."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit

from probeworthy.stats import Floats, Integers, Roc
from probeworthy.studies.audit.flips import find_worst_flips
from probeworthy.studies.audit.folds import Mask, Predictions
from probeworthy.studies.audit.metrics import BootstrapEvaluator
from probeworthy.studies.audit.results import (
    BASELINE,
    CLEAN_TEXT,
    Effect,
    Outcome,
    Shift,
    SourceRates,
)
from probeworthy.training import TrainingTask


def measure_outcomes(
    task: TrainingTask,
    predictions: Mapping[str, Mapping[str, Predictions]],
    evaluator: BootstrapEvaluator,
    source_rows: Mapping[str, Integers],
    roc_fprs: list[float],
) -> dict[str, dict[str, Outcome]]:
    """Compare every probe with the baseline, and every condition with clean text."""
    labels = task.labels
    replicates = {
        name: {condition: evaluator.compute_replicates(p) for condition, p in by_condition.items()}
        for name, by_condition in predictions.items()
    }

    def measure_effect(name: str, family: str) -> Effect:
        clean, perturbed = predictions[name][CLEAN_TEXT], predictions[name][family]
        shifts = expit(perturbed.logits) - expit(clean.logits)
        was_right, is_right = clean.frozen == labels, perturbed.frozen == labels
        change = evaluator.estimate_changes(replicates[name][family], replicates[name][CLEAN_TEXT])
        return Effect(
            change=change,
            benign_shift=_summarize_shifts(shifts[labels == 0]),
            positive_shift=_summarize_shifts(shifts[labels == 1]),
            turned_wrong=int((was_right & ~is_right).sum()),
            turned_right=int((~was_right & is_right).sum()),
            flips=find_worst_flips(task, family, clean, perturbed),
        )

    def measure_outcome(name: str, condition: str) -> Outcome:
        curve = Roc.from_scores(predictions[name][condition].logits, labels)
        is_wrong, own = predictions[name][condition].frozen != labels, replicates[name][condition]
        return Outcome(
            metrics=evaluator.estimate_metrics(own),
            over_baseline=evaluator.estimate_changes(own, replicates[BASELINE][condition]),
            roc=[curve.compute_recall_at(fpr)[0] for fpr in roc_fprs],
            sources={s: _compute_rates(is_wrong[r], labels[r]) for s, r in source_rows.items()},
            effect=None if condition == CLEAN_TEXT else measure_effect(name, condition),
        )

    return {name: {c: measure_outcome(name, c) for c in predictions[name]} for name in predictions}


def _summarize_shifts(shifts: Floats) -> Shift:
    p5, p25, median, p75, p95 = np.percentile(shifts, [5, 25, 50, 75, 95])
    return Shift(p5=p5, p25=p25, median=median, p75=p75, p95=p95, mean=shifts.mean())


def _compute_rates(is_wrong: Mask, labels: Integers) -> SourceRates:
    benign, positive = (is_wrong[labels == c].mean() if c in labels else None for c in (0, 1))
    return SourceRates(accuracy=1 - is_wrong.mean(), miss_rate=positive, false_alarm_rate=benign)
