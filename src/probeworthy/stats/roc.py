"""ROC curves under many weightings of the rows at once, which is what a bootstrap needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Roc:
    """ROC curves. Arrays are [weightings, positive rows], by descending score."""

    weights: Floats
    false_positives_above: Floats
    """The weight of the benign rows that score higher."""
    false_positives: Floats
    """The weight of the benign rows that score higher or equal."""
    benign_weight: Floats
    """[weightings] totals."""

    @classmethod
    def from_scores(cls, scores: Floats, labels: Integers, weights: Floats | None = None) -> Roc:
        """Return the curves of [n] scores under [weightings, n] weights, or under equal ones."""
        return cls.prepare_curves(scores, labels)(
            np.ones((1, len(scores))) if weights is None else weights
        )

    @classmethod
    def prepare_curves(cls, scores: Floats, labels: Integers) -> Callable[[Floats], Roc]:
        """Return `from_scores` as a function of the weights, with the scores sorted only once."""
        order = np.argsort(-scores, kind="stable")
        benign, positive = (order[labels[order] == label] for label in (0, 1))
        left = np.searchsorted(-scores[benign], -scores[positive], side="left")
        right = np.searchsorted(-scores[benign], -scores[positive], side="right")

        def compute_curves(weights: Floats) -> Roc:
            cumulative = np.zeros((len(weights), 1 + len(benign)))
            np.cumsum(weights.take(benign, axis=1), axis=1, out=cumulative[:, 1:])
            steps = (cumulative.take(indices, axis=1) for indices in (left, right))
            return cls(weights.take(positive, axis=1), next(steps), next(steps), cumulative[:, -1])

        return compute_curves

    def compute_auc(self) -> Floats:
        """Return the area under each curve, in which a tied pair counts half."""
        discordant = (
            sum(
                np.einsum("kp,kp->k", self.weights, n)
                for n in (self.false_positives_above, self.false_positives)
            )
            / 2
        )
        pairs = self.benign_weight * self.weights.sum(axis=1)
        return np.asarray((pairs - discordant) / pairs)

    def compute_recall_at(self, fpr: float) -> Floats:
        """Return the best recall of any threshold whose false-positive rate is at most `fpr`."""
        true_positives = np.einsum(
            "kp,kp->k", self.weights, self.false_positives / self.benign_weight[:, None] <= fpr
        )
        return np.asarray(true_positives / self.weights.sum(axis=1))


def count_rows_to_measure(fpr: float) -> int:
    """Return the minimum number of benign rows at which one false positive is within `fpr`."""
    return math.ceil(1 / fpr)
