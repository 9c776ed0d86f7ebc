"""Which further data would help most, by the gain that was measured for each kind."""

from collections.abc import Iterator, Mapping

import numpy as np

from probeworthy.stats import Roc, Threshold, certify_threshold, count_rows_to_certify
from probeworthy.studies.audit.fitting import FittedProbes
from probeworthy.studies.audit.folds import Predictions
from probeworthy.studies.audit.results import CLEAN_TEXT, METRICS, LearningCurve, Suggestion
from probeworthy.training import TrainingTask

_CALIBRATION_GROWTH = 4
_MIN_GAIN = 0.01


def list_suggestions(
    task: TrainingTask,
    curve: LearningCurve | None,
    fitted: FittedProbes,
    predictions: Mapping[str, Predictions],
    *,
    above_chance: bool,
) -> list[Suggestion]:
    """Return the suggestions that help first, and within those the largest gain first."""
    suggestions = list(_suggest_training_data(curve, fitted.domain_kind)) if curve else []
    if above_chance:  # no threshold helps otherwise
        suggestions.append(_suggest_benign_rows(task, fitted.probe.threshold, predictions))
    return sorted(suggestions, key=lambda s: (s.helps, s.gain or 0), reverse=True)


def _suggest_training_data(curve: LearningCurve, domain_kind: str) -> Iterator[Suggestion]:
    """The gain from the last doubling estimates that from the next, which is usually smaller."""
    for kind, (*_, half, full) in (("rows", curve.rows), ("sources", curve.sources)):
        before, after = (getattr(point, kind) for point in (half, full))
        unit = domain_kind if kind == "sources" else kind
        if before < after:
            yield Suggestion(
                kind=kind,  # type: ignore[arg-type]
                gain=half.gain.value,
                helps=half.gain.low > 0,
                description=f"Going from {before:,} to {after:,} training {unit} took the "
                f"{METRICS[curve.metric]} on left-out traffic from {half.estimate.value:.0%} to "
                f"{full.estimate.value:.0%} (95% interval of the gain: "
                f"{100 * half.gain.low:z.0f} to {100 * half.gain.high:z.0f} points).",
            )


def _suggest_benign_rows(
    task: TrainingTask, threshold: Threshold, predictions: Mapping[str, Predictions]
) -> Suggestion:
    """The k-th highest of n rows flags k / (n + 1) on average, nearer the target for larger n."""
    count, required = threshold.calibration_rows, count_rows_to_certify(threshold.target_fpr)
    if count < required:
        description = (
            f"The threshold rests on {count:,} benign rows. Certifying "
            f"{100 * threshold.target_fpr:g}% false alarms takes {required:,}."
        )
        return Suggestion(kind="benign_rows", gain=None, helps=True, description=description)
    indices = np.arange(_CALIBRATION_GROWTH * count)
    larger = certify_threshold(indices, indices, threshold.target_fpr)
    conditions = [CLEAN_TEXT, *(name for name in threshold.typos if name in predictions)]
    highest = np.max([predictions[name].logits for name in conditions], axis=0)
    curve = Roc.from_scores(
        np.where(task.labels, predictions[CLEAN_TEXT].logits, highest), task.labels
    )
    before, after = (
        float(curve.compute_recall_at(t.rank / (t.calibration_rows + 1))[0])
        for t in (threshold, larger)
    )
    return Suggestion(
        kind="benign_rows",
        gain=after - before,
        helps=after - before >= _MIN_GAIN,
        description=f"With {len(indices):,} benign rows in place of {count:,}, a lower threshold "
        "would certify the same rate. On these scores, that takes recall from "
        f"{before:.0%} to {after:.0%}.",
    )
