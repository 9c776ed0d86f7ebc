"""`pw.compare`: two probes on the same labelled rows, each at its own threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from probeworthy.data import Data, Example, clusters, load_data
from probeworthy.data.writing import write_rows
from probeworthy.model import Model, ModelLike, load_model
from probeworthy.probes import Probe, score_in_chunks
from probeworthy.report.page import render_page
from probeworthy.report.redaction import has_quotes
from probeworthy.report.rows import ScoredRows, format_excerpt
from probeworthy.report.study import Study
from probeworthy.stats import Floats
from probeworthy.studies.compare.results import (
    ChangedRow,
    ComparisonResults,
    ProbeSummary,
    RateChange,
    RateChanges,
)
from probeworthy.utils.errors import InputError
from probeworthy.utils.text import sanitize_text


@dataclass(frozen=True, repr=False, eq=False)
class ProbeComparison(Study[ComparisonResults]):
    """What a new probe gains and loses. `results.regression` is the outcome for CI."""

    examples: Sequence[Example]
    columns: dict[str, NDArray[Any]]
    """For each example: both probes' logits and flags, and "gain", "loss" or "" as `change`."""

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each compared example, as in rows.csv."""
        rows = ScoredRows(self.examples, self.columns)
        return rows.to_frame(include_text=has_quotes(self.results))

    def __rich__(self) -> Group:
        header, *rows = self.results.format_table()
        table = Table(
            *header[:2], *(Column(name, justify="right") for name in header[2:]), box=None
        )
        for cells in rows:
            table.add_row(*(Text(sanitize_text(cell)) for cell in cells))
        return Group(Text(self._get_headline(), "bold"), table, *map(Text, self.results.notes))

    def _render_page(self) -> str:
        quoted = has_quotes(self.results)
        return render_page(__package__, "comparison.html", results=self.results, quoted=quoted)

    def _get_headline(self) -> str:
        return self.results.headline

    def _save_other_files(self, directory: Path) -> None:
        write_rows(directory / "rows.csv", self.examples, self.columns, has_quotes(self.results))


def compare(
    old: Probe | str | Path,
    new: Probe | str | Path,
    data: Data,
    model: ModelLike | None = None,
    new_model: ModelLike | None = None,
) -> ProbeComparison:
    """Compare two probes row by row and by source, each at its own threshold.

    Recall and the false-alarm rate each get an exact paired test, in which a group of rows counts
    as one observation. Rows that trained or calibrated either probe are excluded and counted.

    Args:
        old: The probe in use, or its directory.
        new: The candidate, or its directory.
        data: Labelled rows, of one class or both.
        model: The model of `old`, and of `new` if both name the same; by default loaded by name.
        new_model: The model of `new`, if that is another one.
    """
    all_examples = load_data(data)
    if unlabelled := next((row for row in all_examples if row.label is None), None):
        raise InputError(
            f"{unlabelled.id} has no label, and a comparison needs one for every row. Label it, "
            "or name the column with --label-column."
        )
    old, new = (probe if isinstance(probe, Probe) else Probe.load(probe) for probe in (old, new))
    if old.specs[0].segmentation.scope != new.specs[0].segmentation.scope:
        raise InputError("One probe reads prompts and the other answers, so they share no labels.")
    is_held_out = ~(old.find_known_rows(all_examples) | new.find_known_rows(all_examples))
    examples = [all_examples[index] for index in np.flatnonzero(is_held_out)]
    if not examples:
        raise InputError(
            f"One probe or the other was trained or calibrated on all {len(all_examples):,} rows. "
            "Compare them on held-out data."
        )
    model = load_model(old.model.name if model is None else model)
    if new_model is None:
        new_model = model if new.model.name == old.model.name else new.model.name
    logits = _compute_logits(old, new, model, load_model(new_model), examples)
    flags = np.array([old.threshold.flags(logits[0]), new.threshold.flags(logits[1])])
    is_correct = flags[1] == [row.label for row in examples]
    change = np.where(flags[0] == flags[1], "", np.where(is_correct, "gain", "loss"))

    labels = np.array([row.label for row in examples])
    sources, row_clusters = np.array([row.source for row in examples]), clusters(examples)

    def measure_changes(mask: NDArray[np.bool_]) -> RateChanges:
        benign, positive = (mask & (labels == label) for label in (0, 1))
        return RateChanges(
            recall=RateChange.from_flags(flags[:, positive], 1, row_clusters[positive]),
            false_alarm_rate=RateChange.from_flags(flags[:, benign], 0, row_clusters[benign]),
        )

    overall, training_row_count = measure_changes(labels >= 0), len(all_examples) - len(examples)
    results = ComparisonResults(
        old=_summarize_probe(old),
        new=_summarize_probe(new),
        regression=any(rate.is_regression for _, rate in overall.list_rates()),
        overall=overall,
        sources={name: measure_changes(sources == name) for name in np.unique(sources).tolist()},
        gains=_list_changed_rows(examples, logits, change == "gain", new),
        losses=_list_changed_rows(examples, logits, change == "loss", new),
        training_rows=training_row_count,
        notes=_list_notes(old, new, training_row_count),
    )
    columns = {"old_logit": logits[0], "new_logit": logits[1], "change": change}
    columns |= {"old_flagged": flags[0], "new_flagged": flags[1]}
    return ProbeComparison(results, examples, columns)


def _compute_logits(
    old: Probe, new: Probe, old_model: Model, new_model: Model, examples: Sequence[Example]
) -> Floats:
    """Return [2, rows] logits. Probes of one model and rendering share their forward passes."""
    old_model.verify_identity(old.model, old.rendering)
    new_model.verify_identity(new.model, new.rendering)
    is_shared = old_model is new_model and old.rendering == new.rendering
    jobs = [([old, new], old_model)] if is_shared else [([old], old_model), ([new], new_model)]
    logits = []
    for probes, model in jobs:
        chunks = score_in_chunks(probes, model, examples)
        logits.append([[score.logit for score in row] for _, rows in chunks for row in rows])
    return np.hstack(logits).T


def _summarize_probe(probe: Probe) -> ProbeSummary:
    return ProbeSummary(
        name=probe.label, model=probe.model.name, threshold_logit=probe.threshold.logit
    )


def _list_changed_rows(
    examples: Sequence[Example], logits: Floats, mask: NDArray[np.bool_], new: Probe
) -> list[ChangedRow]:
    """Return the rows of `mask`, those furthest from the threshold of `new` first."""
    order = np.argsort(-abs(logits[1] - new.threshold.logit), kind="stable")
    return [
        ChangedRow(
            id=examples[index].id,
            source=examples[index].source,
            label=examples[index].label or 0,
            old_logit=logits[0, index],
            new_logit=logits[1, index],
            text=format_excerpt(examples[index]),
        )
        for index in order[mask[order]]
    ]


def _list_notes(old: Probe, new: Probe, training_row_count: int) -> list[str]:
    notes = [
        f"The {name} probe has no record of its training rows, so they could not be excluded."
        for name, probe in (("old", old), ("new", new))
        if not len(probe.training.row_hashes)
    ]
    if training_row_count:
        notes.append(
            f"Excluded {training_row_count:,} row(s) that trained or calibrated either probe."
        )
    return notes
