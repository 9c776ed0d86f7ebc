"""Unlabelled ordinary traffic, divided between training and the threshold."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from probeworthy.stats import Integers, count_rows_to_certify
from probeworthy.stats.contamination import MAX_EXCLUDED_FRACTION
from probeworthy.training.task import TrainingTask
from probeworthy.training.variants import ExtraRows


@dataclass(frozen=True, eq=False)
class BenignTraffic:
    """The rows of `task.benign_examples`, by use."""

    clean: ExtraRows
    perturbed: tuple[ExtraRows, ...]
    clusters: Integers
    training_rows: Integers
    calibration_rows: Integers

    @classmethod
    def from_task(cls, task: TrainingTask) -> Self:
        """Half of the clusters calibrate, or all that the target needs if there are enough."""
        clean, *perturbed = (
            ExtraRows("benign traffic", task.benign_examples, family)
            for family in (None, *task.typos)
        )
        row_clusters = task.benign_clusters
        shuffled = np.random.default_rng(task.seed).permutation(np.unique(row_clusters))
        needed = count_rows_to_certify(task.target_fpr)
        needed += math.ceil(MAX_EXCLUDED_FRACTION * len(row_clusters))
        count = max(len(shuffled) // 2, needed if len(shuffled) >= needed else 0)
        calibrates = np.isin(row_clusters, shuffled[:count])
        return cls(
            clean, tuple(perturbed), row_clusters, *map(np.flatnonzero, (~calibrates, calibrates))
        )
