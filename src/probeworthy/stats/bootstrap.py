"""A paired bootstrap over clusters of rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probeworthy.stats.roc import Floats, Integers

_TAIL_PROBABILITY = 0.025
_MAX_BLOCK_WEIGHTS = 2**19  # one block should fit in the processor's cache


@dataclass(frozen=True)
class Estimate:
    """A measured value and its 95% interval."""

    value: float
    low: float
    high: float


def summarize_replicates(replicates: Floats) -> Estimate:
    """Return the percentile interval of bootstrap replicates, or of a difference of two sets."""
    low, high = np.quantile(replicates[1:], [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
    return Estimate(float(replicates[0]), float(low), float(high))


def estimate_rate(replicates: Floats, trials: int) -> Estimate:
    """As `summarize_replicates`, for a proportion of `trials` independent observations."""
    estimate, bound = summarize_replicates(replicates), _compute_zero_count_bound(trials)
    return Estimate(estimate.value, min(estimate.low, 1 - bound), max(estimate.high, bound))


def estimate_difference(replicates: Floats, trials: int) -> Estimate:
    """As `estimate_rate`, for a paired difference of two proportions."""
    estimate, bound = summarize_replicates(replicates), _compute_zero_count_bound(trials)
    low, high = (
        min(estimate.low, estimate.value - bound),
        max(estimate.high, estimate.value + bound),
    )
    return Estimate(estimate.value, max(low, -1.0), min(high, 1.0))


def _compute_zero_count_bound(trials: int) -> float:
    """Return the exact upper bound for an event with count 0, which no resample can contain."""
    return 1 - float(_TAIL_PROBABILITY ** (1 / trials))


class Bootstrap:
    """Fixed resamples, so that differences between any two statistics are paired.

    Clusters are resampled within each stratum (benign, positive, mixed), so that every resample
    has both classes.
    """

    def __init__(
        self, labels: Integers, clusters: Integers, *, seed: int, resamples: int = 1000
    ) -> None:
        _, self._clusters = np.unique(clusters, return_inverse=True)
        benign, positive = (np.bincount(self._clusters, labels == label) > 0 for label in (0, 1))
        self.cluster_counts = (int(benign.sum()), int(positive.sum()))
        """The number of clusters with a benign row, and with a positive row."""
        self._counts = np.ones((1 + resamples, len(benign)), dtype=np.uint8)
        generator = np.random.default_rng(seed)
        for stratum in (benign & ~positive, positive & ~benign, benign & positive):
            members = np.flatnonzero(stratum)
            for counts in self._counts[1:] if len(members) else ():
                indices = generator.integers(len(members), size=len(members))
                counts[members] = np.bincount(indices, minlength=len(members))

    def compute_replicates(self, statistic: Callable[[Floats], Floats]) -> Floats:
        """Apply `statistic([k, n] weights) -> [..., k]` to the data, then to every resample."""
        step = max(_MAX_BLOCK_WEIGHTS // len(self._clusters), 1)
        blocks = (self._counts[i : i + step] for i in range(0, len(self._counts), step))
        replicates = [
            statistic(block.take(self._clusters, axis=1).astype(np.float64)) for block in blocks
        ]
        return np.concatenate(replicates, axis=-1)
