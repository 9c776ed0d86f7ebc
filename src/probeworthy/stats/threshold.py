"""A decision threshold set on benign calibration rows, and what it guarantees.

The fraction of any distribution that lies above the k-th highest of n independent samples from it
follows Beta(k, n + 1 - k), or is less where there are ties.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, btdtrib

from probeworthy.stats.roc import Floats, Integers
from probeworthy.utils.errors import InputError

CONFIDENCE = 0.95


def count_rows_to_certify(fpr: float, rank: int = 1) -> int:
    """Return the minimum number of benign rows whose `rank`-th highest score certifies `fpr`."""
    if not 0 < fpr < 1:
        raise InputError(f"target_fpr must be a fraction between 0 and 1, got {fpr}.")
    return math.ceil(float(btdtrib(rank, CONFIDENCE, fpr))) + rank - 1


@dataclass(frozen=True)
class Threshold:
    """Flags every logit above `logit`, the `rank`-th highest of its calibration rows."""

    logit: float
    target_fpr: float
    calibration_rows: int
    rank: int = 0
    typos: tuple[str, ...] = ()
    """The families under which the calibration rows were also scored."""
    excluded_rows: int = 0
    """Further rows that were taken for positive. The certificate counts them as false alarms."""

    def __post_init__(self) -> None:
        if not math.isfinite(self.logit):
            raise InputError(f"A threshold must be a finite logit, got {self.logit}.")
        if not self.rank:  # files without a rank were set for the expected rate, k / (n + 1)
            rank = max(math.floor(self.target_fpr * (self.calibration_rows + 1)), 1)
            object.__setattr__(self, "rank", rank)

    @property
    def certified_fpr(self) -> float:
        """With 95% confidence, the maximum rate flagged among rows like the calibration rows."""
        return self.compute_upper_bound(CONFIDENCE) if self.calibration_rows else 1.0

    @property
    def fpr_interval(self) -> tuple[float, float]:
        """A two-sided 95% interval for the same rate."""
        if not self.calibration_rows:
            return 0, 1
        return self._compute_quantile(0.025, 0), self.compute_upper_bound(0.975)

    @property
    def guarantee(self) -> str:
        """A sentence on what is certified."""
        if not self.calibration_rows:
            return "The threshold rests on no calibration rows, so it guarantees nothing."
        scope = f"clean or under {' or '.join(self.typos)}" if self.typos else "on clean text"
        excluded = f" That allows for {self.excluded_rows:,} excluded as positive."
        return (
            f"The threshold rests on {self.calibration_rows:,} distinct benign prompts or groups. "
            f"With 95% confidence it flags at most {self.certified_fpr:.2%} of others like them, "
            f"{scope}.{excluded if self.excluded_rows else ''}"
        )

    @property
    def shortfall(self) -> str | None:
        """A sentence that says so, if the calibration rows were too few for the target."""
        required = count_rows_to_certify(self.target_fpr)
        if self.calibration_rows >= required:
            return None
        return (
            f"Certifying {100 * self.target_fpr:g}% false positives needs {required:,} benign "
            f"calibration rows, of which a group counts once, and there were "
            f"{self.calibration_rows:,}. `probeworthy calibrate` can set it from more traffic."
        )

    def flags(self, logits: Floats) -> NDArray[np.bool_]:
        """Return which logits are flagged. One that is not finite never passes as benign."""
        return ~(logits <= self.logit) | ~np.isfinite(logits)

    def compute_upper_bound(self, level: float) -> float:
        """Widen by the excluded fraction, or by more if counting those rows as benign needs it."""
        fraction = self.excluded_rows / (self.calibration_rows + self.excluded_rows)
        widened = self._compute_quantile(level, 0) + fraction
        return min(max(widened, self._compute_quantile(level, self.excluded_rows)), 1)

    def _compute_quantile(self, level: float, rows_above: int) -> float:
        rows_below = self.calibration_rows + 1 - self.rank
        return float(betaincinv(self.rank + rows_above, rows_below, level))


def certify_threshold(
    logits: ArrayLike,
    clusters: Integers,
    target_fpr: float,
    typos: Sequence[str] = (),
    excluded: NDArray[np.bool_] | None = None,
) -> Threshold:
    """Return the lowest threshold that certifies `target_fpr`, or else the highest benign logit.

    Only independent samples give a guarantee, so a cluster counts once, by its highest logit.
    Taking that maximum over the variants too makes one guarantee cover them all.

    Args:
        logits: [variants, rows] logits of benign rows: clean, and under each family of `typos`.
        clusters: Each row's cluster.
        target_fpr: The false-positive rate to certify.
        typos: The families, which the threshold records.
        excluded: A mask of rows that are taken for positive.
    """
    row_logits = np.atleast_2d(np.asarray(logits, float)).max(axis=0)
    excluded = np.zeros(len(clusters), bool) if excluded is None else excluded
    names, cluster_indices = np.unique(clusters[~excluded], return_inverse=True)
    max_logits = np.full(count := len(names), -np.inf)
    np.maximum.at(max_logits, cluster_indices, row_logits[~excluded])
    ranks = np.arange(1, math.ceil(target_fpr * count) + 1)
    rank = max(int((betaincinv(ranks, count + 1 - ranks, CONFIDENCE) <= target_fpr).sum()), 1)
    logit = float(np.sort(max_logits)[-rank])
    return Threshold(logit, target_fpr, count, rank, tuple(typos), int(excluded.sum()))
