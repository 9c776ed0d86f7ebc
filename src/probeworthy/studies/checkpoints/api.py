"""`pw.audit_checkpoints`: a probe on other weights of its model's shape."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from rich.console import Group
from scipy.special import expit

from probeworthy.data import Data, Example, load_data
from probeworthy.model import Model, ModelLike, load_model
from probeworthy.probes import Probe
from probeworthy.probes.card import describe_probe
from probeworthy.probes.storage import PROBE_FILES, REJECTED_DIRECTORY
from probeworthy.report.redaction import has_quotes
from probeworthy.report.rows import ScoredRows
from probeworthy.report.study import Study
from probeworthy.studies.audit.results import Counts
from probeworthy.studies.checkpoints.measurement import Measurement, measure_checkpoint
from probeworthy.studies.checkpoints.report import render_checkpoints_page, render_summary
from probeworthy.studies.checkpoints.results import (
    CheckpointResults,
)
from probeworthy.studies.checkpoints.rows import select_rows
from probeworthy.studies.checkpoints.summary import summarize_checkpoints
from probeworthy.training import TrainingTask
from probeworthy.typos import FAMILIES
from probeworthy.utils import defaults
from probeworthy.utils.errors import InputError
from probeworthy.utils.versions import get_versions

type Checkpoints = ModelLike | Mapping[Any, ModelLike] | Iterable[ModelLike | tuple[Any, ModelLike]]

_ORIGINAL = "original"


@dataclass(frozen=True, repr=False, eq=False)
class CheckpointAudit(Study[CheckpointResults]):
    """A probe's rates on each checkpoint. It displays as its report."""

    OPTIONAL_FILES = ("test_rows.csv", *(f"{REJECTED_DIRECTORY}/{name}" for name in PROBE_FILES))

    probes: dict[str, Probe]
    """By checkpoint name: the probe with a new threshold, bound to that checkpoint."""
    rows: ScoredRows
    """The test rows on the last checkpoint."""

    @property
    def probe(self) -> Probe:
        """The last of `probes`, which `save` writes."""
        return self.probes[self.results.checkpoints[-1].name]

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each checkpoint, with columns such as `recalibrated_recall`."""
        return pd.DataFrame(
            {"checkpoint": result.name, "outcome": result.outcome}
            | {
                f"{condition}_{metric}_{field}".removesuffix("_value"): value
                for condition, performance in result.conditions.items()
                for metric, estimate in performance
                for field, value in vars(estimate).items()
            }
            | {"recalibrated_threshold": result.threshold.logit}
            for result in self.results.checkpoints
        )

    def __rich__(self) -> Group:
        return render_summary(self.results)

    def _render_page(self) -> str:
        return render_checkpoints_page(self.results)

    def _get_headline(self) -> str:
        return self.results.headline

    def _save_other_files(self, directory: Path) -> None:
        self.probe.save(directory / "probe")
        self.rows.write_csv(directory / "rows.csv", include_text=has_quotes(self.results))


def audit_checkpoints(
    probe: Probe | str | Path,
    data: Data | None,
    checkpoints: Checkpoints,
    *,
    original: ModelLike | None = None,
    typos: str | Sequence[str] | None = None,
    target_fpr: float | None = None,
    folds: int = defaults.FOLDS,
    seed: int = 0,
) -> CheckpointAudit:
    """Measure a probe on each checkpoint: as it is, recalibrated, and beside one fitted anew.

    Args:
        probe: A probe, or its directory.
        data: Labelled rows, preferably new to the probe. None is the packaged example set.
        checkpoints: Models or adapters of the shape of the probe's own: one, several, a mapping
            from names or steps, or (name, model) pairs. Each is measured before the next is
            taken, so a generator can yield one model in the course of its training.
        original: The probe's own model, which the others are compared with. Unless it is among
            `checkpoints`, it is by default loaded by name.
        typos: The families that new thresholds cover, or "none"; by default the old one's.
        target_fpr: The false-positive rate that new thresholds certify; by default the old one's.
        folds: The number of cross-validation folds.
        seed: Seeds splits, typos, training and intervals.
    """
    probe = probe if isinstance(probe, Probe) else Probe.load(probe)
    old, segmentation = probe.threshold, probe.specs[0].segmentation
    examples = load_data(data, labels="required", label_scope=segmentation.scope)
    _check_labels(probe, examples)
    typos = old.typos if typos is None else [typos] if isinstance(typos, str) else typos
    typos = list(FAMILIES) if "all" in typos else typos
    families = tuple(family for family in dict.fromkeys(typos) if family != "none")
    target_fpr = old.target_fpr if target_fpr is None else target_fpr
    rows = select_rows(probe, examples)
    notes = list(rows.notes)

    def measure_model(model: Model) -> Measurement:
        if not probe.model.has_same_shape(model):
            model.verify_identity(probe.model, probe.rendering)  # raises, with both shapes
        task = TrainingTask(
            examples, model, probe.rendering, segmentation, families, target_fpr, seed
        )
        return measure_checkpoint(probe, task, rows, folds)

    def measure_original(model: Model) -> Measurement:
        if difference := probe.model.find_difference(model, probe.rendering):
            raise InputError(
                f"{model.name} is not the probe's own model: it has another {difference}."
            )
        return measure_model(model)

    measured = {} if original is None else {_ORIGINAL: measure_original(load_model(original))}
    options: dict[str, Any] = {}
    for label, checkpoint in _iterate_checkpoints(checkpoints):
        with _restore_training_mode(checkpoint):
            model = load_model(checkpoint)
            name = model.name if label is None else str(label)
            name = f"{name} ({len(measured)})" if name in measured else name
            measured[name] = measure_model(model)
        options = {
            "device": "auto" if _is_sharded(model) else str(model.module.device),
            "dtype": model.dtype,
            "trust_remote_code": model.trust_remote_code,
        }
        del model, checkpoint  # otherwise two would be in memory while the next one loads
    if not options:
        raise InputError("checkpoints must hold at least one model.")
    if all(measurement.difference for measurement in measured.values()):
        try:
            reference = measure_original(load_model(probe.model.name, **options))
            measured = {_ORIGINAL + "*" * (_ORIGINAL in measured): reference} | measured
        except InputError as error:
            notes.append(
                f"{error} So the probe is compared only with one fitted anew, which can also win "
                "by knowing this data. In Python, pass the probe's own model as original=."
            )

    test_examples = [examples[row] for row in rows.test]
    results = summarize_checkpoints(measured, test_examples, seed)
    if shortfall := results[-1].threshold.shortfall:
        notes.append(shortfall)
    last, probes = measured[results[-1].name], {}
    for result in results:
        rates = {"On held-out rows, on this checkpoint": result.conditions["recalibrated"]}
        probes[result.name] = measured[result.name].probe.with_rates(
            rates if rows.is_held_out and len(probe.training.row_hashes) else {}
        )
    columns = {
        "score": expit(last.logits["recalibrated"]),
        "flagged": last.flags["recalibrated"],
        "flagged_at_old_threshold": last.flags["old_threshold"],
        "flagged_by_refitted": last.flags["refitted"],
    }
    summary = CheckpointResults(
        probe=describe_probe(probe),
        old_threshold=old,
        rows=Counts.from_labels(np.array([row.label for row in test_examples])),
        checkpoints=results,
        notes=notes,
        folds=folds,
        seed=seed,
        versions=get_versions(),
    )
    return CheckpointAudit(summary, probes, ScoredRows(test_examples, columns))


@contextmanager
def _restore_training_mode(checkpoint: object) -> Iterator[None]:
    """Loading a module turns its dropout off, but the caller may go on training it."""
    modules = checkpoint.modules() if isinstance(checkpoint, torch.nn.Module) else ()
    training_modules = [module for module in modules if module.training]
    try:
        yield
    finally:
        for module in training_modules:
            module.training = True


def _iterate_checkpoints(checkpoints: Any) -> Iterator[tuple[Any, ModelLike]]:
    """Return (name or None, model) pairs, without retaining a model."""
    if isinstance(checkpoints, Mapping):
        return iter(checkpoints.items())
    if isinstance(checkpoints, str | os.PathLike | torch.nn.Module) or not isinstance(
        checkpoints, Iterable
    ):
        return iter([(None, checkpoints)])
    return map(_name_checkpoint, checkpoints)


def _name_checkpoint(item: Any) -> tuple[Any, ModelLike]:
    return item if isinstance(item, tuple) and len(item) == 2 else (None, item)


def _is_sharded(model: Model) -> bool:
    return len({parameter.device for parameter in model.module.parameters()}) > 1


def _check_labels(probe: Probe, examples: Sequence[Example]) -> None:
    """Raise InputError if the data gives a label of the probe's the opposite class."""
    labels = probe.training.labels
    for row in examples:
        opposite, same = (labels.positive, labels.negative)[:: -1 if row.label else 1]
        if row.label_name in opposite and row.label_name not in (*same, "0", "1"):
            raise InputError(
                f"The label {row.label_name!r} is {'positive' if row.label else 'benign'} in the "
                "data, and the opposite for the probe. Name the probe's labels with --positive."
            )
