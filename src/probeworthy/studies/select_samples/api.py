"""`pw.select_samples`: the selection rule applied to a probe and unlabelled rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from probeworthy.data import Data, Example, find_first_duplicates, load_data, to_record
from probeworthy.data.duplicates import hash_prompts
from probeworthy.data.records import RECORD_KEYS
from probeworthy.data.segments import list_segments
from probeworthy.data.writing import write_rows
from probeworthy.model import Model, ModelLike, chunk_examples, load_model
from probeworthy.monitor import Decision, Monitor
from probeworthy.probes import Probe, Score, apply_head, score_in_chunks
from probeworthy.stats import Floats
from probeworthy.studies.select_samples.sampling import find_candidates, select_indices
from probeworthy.training.dataset import compute_means
from probeworthy.utils.errors import InputError
from probeworthy.utils.frames import Tabular
from probeworthy.utils.output_directory import open_output_directory
from probeworthy.utils.progress import create_progress_bar

_CHUNK_CHARACTERS = 2**15


@dataclass(frozen=True)
class SampleSelection(Tabular):
    """Unlabelled rows with their scores, nearest to the threshold first."""

    examples: list[Example]
    scores: list[Score]
    training_row_count: int
    """Rows that were skipped because the probe was trained on them."""
    duplicate_count: int
    """Other rows that were skipped because they repeat an earlier one."""

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each selected example."""
        return pd.DataFrame(map(to_record, self.examples)).assign(**self._get_columns())

    def save(self, path: str | Path) -> None:
        """Write the rows with an empty `label` column. Once that is filled in, the file is data.

        Args:
            path: A CSV, TSV, JSON, JSON Lines or Parquet file. An existing one is moved to
                `backups/` in the same directory.
        """
        with open_output_directory(Path(path).parent):
            write_rows(Path(path), self.examples, self._get_columns())

    def _get_columns(self) -> dict[str, list[Any]]:
        columns = {key: [getattr(s, key) for s in self.scores] for key in ("score", "flagged")}
        by_concept = [score.probes for score in self.scores if isinstance(score, Decision)]
        for name in by_concept[0] if by_concept else ():
            columns[f"{name}_label" if name in RECORD_KEYS else name] = [None] * len(by_concept)
            columns[f"{name}_score"] = [scores[name].score for scores in by_concept]
        return columns


def select_samples(
    probe: Probe | str | Path | Mapping[str, Probe],
    data: Data,
    model: ModelLike | None = None,
    *,
    sample_count: int = 100,
    seed: int = 0,
) -> SampleSelection:
    """Select the rows most worth labelling: near the threshold, and diverse in activation space.

    Duplicates and rows that the probe was trained on are never selected.

    Args:
        probe: A probe or its directory, or probes by concept. Those share `sample_count` equally,
            and each gets an empty label column of its name.
        data: Unlabelled traffic. Any labels are ignored.
        model: The probe's model; by default it is loaded by name.
        sample_count: The number of rows to select. If fewer are eligible, all are returned.
        seed: Seeds the clustering.
    """
    if sample_count < 1:
        raise InputError(f"sample_count must be >= 1, got {sample_count}.")
    examples = load_data(data, labels="ignored")
    probe = Probe.load(probe) if isinstance(probe, str | Path) else probe
    probes = {"": probe} if isinstance(probe, Probe) else probe
    scope = max(item.specs[0].segmentation.scope for item in probes.values())  # "response", if any
    training_hashes = np.concatenate([item.training.row_hashes for item in probes.values()])
    is_training_row = np.isin(hash_prompts(examples, scope), training_hashes)
    is_duplicate = np.array(find_first_duplicates(examples, scope)) != np.arange(len(examples))
    rows = [
        replace(examples[index], label=None, label_name=None)
        for index in np.flatnonzero(~is_training_row & ~is_duplicate)
        if all(
            list_segments(examples[index], item.specs[0].segmentation, item.rendering.system)
            for item in probes.values()
        )
    ]
    if not rows:
        raise InputError(
            f"None of the {len(examples):,} rows can be selected: the probe was trained on them, "
            "or trusts all their roles. Give new traffic."
        )
    model = load_model(next(iter(probes.values())).model.name if model is None else model)
    detectors = list(Monitor(probes, model).probes.values())  # verifies the model and renderings
    scores = [row for _, chunk in score_in_chunks(detectors, model, rows) for row in chunk]
    selected: list[int] = []
    for column, detector in enumerate(detectors):
        remaining = np.setdiff1d(np.arange(len(rows)), selected)
        count = min(-((len(selected) - sample_count) // (len(detectors) - column)), len(remaining))
        if not count:
            break
        logits = np.array([scores[index][column].logit for index in remaining])
        # Only the candidates are read again, so memory is bounded by `sample_count`.
        candidates = find_candidates(logits, threshold := detector.threshold.logit, count)
        features = _extract_features(detector, model, [rows[i] for i in remaining[candidates]])
        indices = select_indices(logits[candidates], features, threshold, count, seed)
        selected += remaining[candidates[indices]].tolist()
    return SampleSelection(
        [rows[index] for index in selected],
        [
            scores[index][0] if "" in probes else Decision.from_scores(probes, scores[index])
            for index in selected
        ],
        training_row_count=int(is_training_row.sum()),
        duplicate_count=int((is_duplicate & ~is_training_row).sum()),
    )


def _extract_features(probe: Probe, model: Model, rows: Sequence[Example]) -> Floats:
    """Return the mean state of each row's highest-scoring segment, concatenated over specs."""
    features, segmentation, rendering = [], probe.specs[0].segmentation, probe.rendering
    with create_progress_bar("Selecting", len(rows)) as bar:
        for chunk in chunk_examples(rows, rendering, _CHUNK_CHARACTERS):
            by_row = [list_segments(row, segmentation, rendering.system) for row in rows[chunk]]
            segments = [segment for row_segments in by_row for segment in row_segments]
            reads = dict.fromkeys(probe.specs, segments)
            states = model.extract_activations(reads, rendering, quiet=True)
            inputs = [states[spec] for spec in probe.specs]
            logits = apply_head(probe.head, *inputs)
            means = torch.cat(list(map(compute_means, inputs)), dim=1).numpy()
            boundaries = np.cumsum(list(map(len, by_row)))[:-1]
            for indices in np.split(np.arange(len(segments)), boundaries):
                features.append(means[indices[logits[indices].argmax()]].copy())
            bar.update(len(by_row))
    return np.array(features)
