"""One checkpoint: the probe's logits there, its new threshold, and a probe fitted anew."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from probeworthy.data import cross_validation
from probeworthy.model import ModelIdentity
from probeworthy.probes import Probe
from probeworthy.probes.heads import Linear
from probeworthy.probes.heads.ensemble import list_weighted_heads
from probeworthy.stats import Floats, Integers, Threshold, certify_threshold
from probeworthy.studies.checkpoints.results import Condition
from probeworthy.studies.checkpoints.rows import RowSelection
from probeworthy.training import (
    CLEAN,
    PerturbedRows,
    TrainingTask,
    Variant,
    extract_activations,
    fit_probes,
    list_fit_requirements,
    plan_extraction,
)
from probeworthy.training.methods import EnsembleMethod, LinearMethod, Method, NetworkMethod


@dataclass(frozen=True, eq=False)
class Measurement:
    """It holds neither the model nor its states. Arrays have a value for each test row."""

    probe: Probe
    """Recalibrated, and bound to the checkpoint."""
    difference: str | None
    logits: dict[Condition, Floats]
    flags: dict[Condition, NDArray[np.bool_]]


def measure_checkpoint(
    probe: Probe, task: TrainingTask, rows: RowSelection, folds: int
) -> Measurement:
    """Read the rows once with `task.model`. No row is flagged by a fit or threshold that it set."""
    splits = cross_validation(task.labels, task.clusters, folds=folds, **task.split_options)
    method, benign = _build_refit_method(probe), np.flatnonzero(task.labels == 0)
    perturbed: dict[Variant, Integers] = dict.fromkeys(map(PerturbedRows, task.typos), benign)
    plan = plan_extraction(task, list_fit_requirements(task, method), perturbed)
    dataset = extract_activations(plan)

    logits = dataset.score_rows(probe, CLEAN)
    benign_logits = np.array(
        [dataset.score_rows(probe, variant, rows.calibration) for variant in (CLEAN, *perturbed)]
    )
    threshold, flags = _recalibrate_threshold(task, logits, benign_logits, rows.calibration, folds)

    refit_logits, refit_flags = np.empty(len(logits)), np.empty(len(logits), bool)
    (detectors,) = fit_probes(task, dataset, {method.name: method}, splits).values()
    for detector, split in zip(detectors, splits, strict=True):
        refit_logits[split.test] = dataset.score_rows(detector, CLEAN, split.test)
        refit_flags[split.test] = detector.threshold.flags(refit_logits[split.test])

    difference = probe.model.find_difference(task.model, probe.rendering)
    fitted_on = probe.provenance.fitted_on or (difference and probe.model.description)
    recalibrated = replace(
        probe,
        model=ModelIdentity.from_model(task.model, probe.rendering),
        training=replace(probe.training, positive_logits=np.sort(logits[rows.positive])),
        provenance=probe.provenance.model_copy(update={"fitted_on": fitted_on}),
    ).with_threshold(threshold, [task.examples[row] for row in rows.calibration])
    logits, refit_logits = logits[rows.test], refit_logits[rows.test]
    return Measurement(
        recalibrated,
        difference,
        {"old_threshold": logits, "recalibrated": logits, "refitted": refit_logits},
        {
            "old_threshold": probe.threshold.flags(logits),
            "recalibrated": flags[rows.test],
            "refitted": refit_flags[rows.test],
        },
    )


def _build_refit_method(probe: Probe) -> Method:
    """Return a method with the specs and architectures of `probe`, trained on clean rows."""
    head_classes = [type(head) for head, _ in list_weighted_heads(probe.head)]
    if set(head_classes) == {Linear}:
        return LinearMethod(probe.specs)
    return EnsembleMethod(list(map(NetworkMethod, head_classes, probe.specs, strict=True)))


def _recalibrate_threshold(
    task: TrainingTask, logits: Floats, benign_logits: Floats, rows: Integers, folds: int
) -> tuple[Threshold, NDArray[np.bool_]]:
    """Return the threshold from the [variants, rows] `benign_logits`, and every row's flag.

    Each of `rows` is flagged by a threshold from the other folds.
    """
    names, row_clusters = np.unique(task.clusters[rows], return_inverse=True)
    row_folds = np.random.default_rng(task.seed).permutation(len(names))[row_clusters] % folds

    def certify_rows(mask: NDArray[np.bool_]) -> Threshold:
        values = benign_logits[:, mask]
        return certify_threshold(values, row_clusters[mask], task.target_fpr, task.typos)

    threshold = certify_rows(row_folds >= 0)
    flags = threshold.flags(logits)
    for fold in np.unique(row_folds):
        held_out = rows[row_folds == fold]
        flags[held_out] = certify_rows(row_folds != fold).flags(logits[held_out])
    return threshold, flags
