"""Resetting a probe's threshold from unlabelled traffic, which may hold a few positive rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from probeworthy.data import Example, clusters
from probeworthy.data.duplicates import hash_prompts
from probeworthy.data.labels import is_positive_label
from probeworthy.model import Model
from probeworthy.probes.bulk import score_in_chunks
from probeworthy.probes.classifier import Detector
from probeworthy.probes.perturbation import perturb_examples
from probeworthy.probes.storage import LabelNames
from probeworthy.stats import Floats, Threshold, certify_threshold, count_rows_to_certify
from probeworthy.stats.contamination import find_suspected_positives
from probeworthy.utils.errors import InputError

MAX_RECALL_LOSS = 0.1

_LISTED_ROWS = 5


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """What a probe keeps of its data. It holds no text, and is empty for an imported probe."""

    labels: LabelNames = field(default_factory=LabelNames)
    row_hashes: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    """Of the rows that the head was fitted on."""
    positive_logits: Floats = field(default_factory=lambda: np.empty(0))
    """Of positive rows that were held out of fitting, or of fitted ones if there were too few."""


@dataclass(frozen=True)
class Calibration:
    """A new threshold, and what it was set on. Rows come with their logits on clean text."""

    threshold: Threshold
    excluded: list[tuple[Example, float]]
    """Rows that score like the stored positive rows, which did not set the threshold."""
    highest: list[tuple[Example, float]]
    """The highest-scoring of the other rows."""
    training_row_count: int
    """Rows that were skipped because the probe was fitted on them."""
    recall_before: float | None
    recall_after: float | None
    """On the stored positive rows, or None if the probe has none."""

    def check_recall(self) -> None:
        """Raise InputError if the new threshold costs more than `MAX_RECALL_LOSS` of recall."""
        before, after = self.recall_before or 0, self.recall_after or 0
        if round(before - after, 12) > MAX_RECALL_LOSS:
            raise InputError(
                f"The new threshold would take recall from {before:.0%} to {after:.0%}, so the "
                "probe is unchanged. Check the highest-scoring rows for positives "
                f"({', '.join(row.id for row, _ in self.highest)}), or give --force (force=True)."
            )


def calibrate_threshold(
    detector: Detector,
    record: TrainingRecord,
    model: Model,
    examples: Sequence[Example],
    *,
    target_fpr: float,
    typos: Sequence[str],
    seed: int,
) -> Calibration:
    """Certify `target_fpr` on `examples`, both clean and under each family of `typos`."""
    count_rows_to_certify(target_fpr)  # validates the rate before any work
    for row in examples:
        if row.label or is_positive_label(row.label_name, record.labels.positive):
            raise InputError(
                f"{row.id} is labelled positive ({row.label_name or row.label}), but only benign "
                "prompts set a threshold."
            )
    is_training_row = np.isin(hash_prompts(examples, detector.label_scope), record.row_hashes)
    rows = [row for row, skip in zip(examples, is_training_row, strict=True) if not skip]
    if not rows:
        reason = f": the probe was trained on all {len(examples):,}" if examples else ""
        raise InputError(f"There are no prompts to calibrate on{reason}.")

    def expand(chunk: Sequence[Example]) -> list[Example]:
        perturbed = (
            perturb_examples(chunk, family, seed, model, detector.specs, detector.rendering)
            for family in typos
        )
        return [*chunk, *(row for variant in perturbed for row in variant)]

    logits = np.empty((1 + len(typos), len(rows)))
    for chunk, scores in score_in_chunks([detector], model, rows, expand):
        logits[:, chunk] = np.reshape([score.logit for (score,) in scores], (len(logits), -1))
    excluded = find_suspected_positives(logits[0], record.positive_logits)
    threshold = certify_threshold(logits, clusters(rows), target_fpr, typos, excluded)
    order = np.argsort(-logits[0], kind="stable")

    def measure_recall(threshold: Threshold) -> float | None:
        flags = threshold.flags(record.positive_logits)
        return float(flags.mean()) if len(flags) else None

    return Calibration(
        threshold,
        excluded=[(rows[i], logits[0, i]) for i in order[excluded[order]]],
        highest=[(rows[i], logits[0, i]) for i in order[~excluded[order]][:_LISTED_ROWS]],
        training_row_count=int(is_training_row.sum()),
        recall_before=measure_recall(detector.threshold),
        recall_after=measure_recall(threshold),
    )
