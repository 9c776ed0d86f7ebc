"""Scoring each row with a classifier that was not fitted on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from probeworthy.data import Split
from probeworthy.probes import Detector
from probeworthy.stats import Floats, Integers, Threshold, certify_threshold
from probeworthy.training import CLEAN, PerturbedRows, TrainingTask, Variant

type Scorer = Callable[[Variant, Integers], Floats]
"""(variant, rows) -> logits"""
type Mask = NDArray[np.bool_]

_MIN_REFERENCE_ROWS = 50  # of each class


class LogitScale(NamedTuple):
    """The mean and deviation of a classifier's logits, with both classes weighted equally.

    The deviation of the benign rows alone is too noisy: its error grows with the distance from
    them, and would rank one fold's positive rows below another's benign ones.
    """

    center: float = 0
    deviation: float = 1

    @classmethod
    def from_split(cls, compute_logits: Scorer, labels: Integers, split: Split) -> Self:
        """Measure on the calibration rows, and on fitted rows too where a class has few."""
        rows, classes = (
            np.append(split.calibration, np.random.default_rng(0).permutation(split.fit)),
            [],
        )
        for label in (0, 1):
            count = max(int((labels[split.calibration] == label).sum()), _MIN_REFERENCE_ROWS)
            classes.append(compute_logits(CLEAN, rows[labels[rows] == label][:count]))
        center = np.mean([logits.mean() for logits in classes])
        variance = np.mean([np.square(logits - center).mean() for logits in classes])
        return cls(float(center), float(np.sqrt(variance)) or 1)

    def convert_logits(self, logits: Floats, target: LogitScale) -> Floats:
        return target.center + (logits - self.center) * (target.deviation / self.deviation)


@dataclass(frozen=True, eq=False)
class Fold:
    """A classifier with the rows that may test it, and its two thresholds."""

    compute_logits: Scorer
    test: Integers
    frozen: Threshold
    """Set on clean text, as is usual."""
    certified: Threshold
    """Set on perturbed text too, as a saved probe's is."""
    scale: LogitScale
    detector: Detector | None = None


@dataclass(frozen=True, eq=False)
class Predictions:
    """For each row, its logit and its fold's decisions. A row that no fold tests has NaN."""

    logits: Floats
    """On a scale that all folds share."""
    frozen: Mask
    certified: Mask
    above_zero: Mask
    """Whether the fold's own logit is positive."""


def build_fold(
    task: TrainingTask, compute_logits: Scorer, split: Split, detector: Detector | None = None
) -> Fold:
    """Set thresholds on the split's benign calibration rows. A `detector` has its certified one."""
    benign = task.select_benign(split.calibration)
    logits, clusters = compute_logits(CLEAN, benign), task.clusters[benign]
    frozen = certify_threshold(logits, clusters, task.target_fpr)
    if detector:
        certified = detector.threshold
    else:
        perturbed = (compute_logits(PerturbedRows(family), benign) for family in task.typos)
        certified = certify_threshold([logits, *perturbed], clusters, task.target_fpr, task.typos)
    scale = LogitScale.from_split(compute_logits, task.labels, split)
    return Fold(compute_logits, split.test, frozen, certified, scale, detector)


def predict_rows(folds: Sequence[Fold], variant: Variant, rows: Integers) -> Predictions:
    """Score `rows`, each by the fold that tests it.

    Each fit has its own offset and scale, so logits are converted to the folds' mean scale before
    they are pooled. No test row has any effect on that conversion.
    """
    logits, flags = np.full(len(rows), np.nan), np.zeros((3, len(rows)), bool)
    common = LogitScale(*np.mean([fold.scale for fold in folds], axis=0).tolist())
    for fold in folds:
        if (is_tested := np.isin(rows, fold.test)).any():
            raw = fold.compute_logits(variant, rows[is_tested])
            logits[is_tested] = fold.scale.convert_logits(raw, common)
            flags[:, is_tested] = fold.frozen.flags(raw), fold.certified.flags(raw), raw > 0
    return Predictions(logits, *flags)


def predict_conditions(
    folds: Sequence[Fold], variants: Mapping[str, Variant], rows: Integers
) -> dict[str, Predictions]:
    return {name: predict_rows(folds, variant, rows) for name, variant in variants.items()}
