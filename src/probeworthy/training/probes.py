"""From a method and splits of the rows to probes with certified thresholds."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from probeworthy.data import Split
from probeworthy.model import ModelIdentity, spread
from probeworthy.probes import Classifier, Detector, LabelNames, Probe, TrainingRecord
from probeworthy.probes.calibration import MAX_RECALL_LOSS
from probeworthy.probes.heads.ensemble import list_streaming_heads
from probeworthy.probes.provenance import Provenance
from probeworthy.stats import Floats, Integers, Threshold, certify_threshold, count_rows_to_certify
from probeworthy.stats.contamination import find_suspected_positives
from probeworthy.training.dataset import ActivationDataset
from probeworthy.training.extraction import Requirement
from probeworthy.training.fitting.preprocessing import isolate_training
from probeworthy.training.methods import Method, list_specs
from probeworthy.training.task import TrainingTask
from probeworthy.training.traffic import BenignTraffic
from probeworthy.training.variants import CLEAN, PerturbedRows, Variant
from probeworthy.utils.progress import create_progress_bar

_SPLITS_PER_TASK = 8  # constant, so that workers make the same fits as one process
_MAX_LABEL_NAMES = 100
_MAX_FITTED_POSITIVES = 200

_logger = logging.getLogger("probeworthy")

type _Fit = tuple[Classifier, NDArray[np.bool_]]
"""A classifier, and which rows of the benign traffic were taken for positive."""


def list_fit_requirements(task: TrainingTask, method: Method) -> list[Requirement]:
    """Return all that `fit_probes` needs read: the method's own, and rows for the threshold."""
    variants: list[Variant] = list(map(PerturbedRows, task.typos))
    if task.benign_examples:
        traffic = BenignTraffic.from_task(task)
        variants += [traffic.clean, *traffic.perturbed]
    return method.list_requirements() + [(v, s) for v in variants for s in list_specs(method)]


def get_traffic_rows(task: TrainingTask) -> dict[Variant, Integers]:
    """Return `rows` for `plan_extraction`: benign traffic needs typos only where it calibrates."""
    if not task.benign_examples:
        return {}
    traffic = BenignTraffic.from_task(task)
    return dict.fromkeys(traffic.perturbed, traffic.calibration_rows)


def fit_probes(
    task: TrainingTask,
    dataset: ActivationDataset,
    methods: Mapping[str, Method],
    splits: Sequence[Split],
) -> dict[str, list[Detector]]:
    """Return, for each method, a detector for each split, on which its test rows have no effect.

    A split without calibration rows gets an uncertified threshold at a score of 0.5.
    """
    traffic = BenignTraffic.from_task(task) if task.benign_examples else None
    batches = list(batched(splits, _SPLITS_PER_TASK, strict=False))
    jobs = [(name, batch) for name in methods for batch in batches]
    fit = partial(_fit_classifiers, dataset, traffic)
    results = spread(task.model, fit, [(methods[name], batch) for name, batch in jobs])
    detectors: dict[str, list[Detector]] = {name: [] for name in methods}
    with create_progress_bar("Training", len(methods) * len(splits)) as bar:
        for (name, batch), fits in zip(jobs, results, strict=True):
            for split, (classifier, suspected) in zip(batch, fits, strict=True):
                if task.segmentation.scope == "response":
                    list_streaming_heads(classifier.head)  # validates the heads
                threshold = _set_threshold(task, dataset, classifier, split, traffic, suspected)
                resolved = replace(
                    classifier, specs=tuple(map(task.resolve_spec, classifier.specs))
                )
                detector = Detector(**vars(resolved), threshold=threshold, rendering=task.rendering)
                detectors[name].append(detector)
            bar.update(len(batch))
    return detectors


def build_probe(
    task: TrainingTask, dataset: ActivationDataset, detector: Detector, split: Split
) -> Probe:
    """Bind a detector, which was fitted on `split`, to its model and record its training data."""
    negative, positive = (
        {row.label_name for row in task.examples if row.label == label and row.label_name}
        for label in (0, 1)
    )
    trained_on = [task.examples[row] for row in split.fit]
    if task.benign_examples:
        rows = BenignTraffic.from_task(task).training_rows
        trained_on += [task.benign_examples[row] for row in rows]
    record = TrainingRecord(
        LabelNames(*(tuple(sorted(names)[:_MAX_LABEL_NAMES]) for names in (positive, negative))),
        np.unique(task.hash_rows(trained_on)),
        _score_positive_rows(dataset, detector, split),
    )
    identity = ModelIdentity.from_model(task.model, task.rendering)
    calibrated_on = [*(task.examples[row] for row in split.calibration), *task.benign_examples]
    return Probe(
        **vars(detector),
        model=identity,
        training=record,
        provenance=Provenance.from_training(task.examples, task.benign_examples, task.seed),
        calibration_hashes=np.setdiff1d(task.hash_rows(calibrated_on), record.row_hashes),
    )


def _fit_classifiers(
    dataset: ActivationDataset, traffic: BenignTraffic | None, job: tuple[Method, Sequence[Split]]
) -> list[_Fit]:
    """Fit on the segments of each split's rows, though labels belong to whole rows.

    Every segment of a benign row is benign, but a positive row may have one positive segment, and
    traffic a few positive rows. Where that applies, a first, quick fit finds them.
    """
    method, splits = job
    subsets = [dataset.get_samples(CLEAN, split.fit) for split in splits]
    suspected = [np.zeros(0, bool)] * len(splits)
    with isolate_training(dataset.seed, dataset.device):
        needs_screen = [
            index
            for index, split in enumerate(splits)
            if traffic or len(_find_ambiguous_rows(dataset, split.fit))
        ]
        screened = [subsets[index] for index in needs_screen]
        screens = method.fit(dataset, screened, quick=True) if screened else []
        for index, screen in zip(needs_screen, screens, strict=True):
            split = splits[index]
            dropped = list(_find_weaker_segments(dataset, screen, split.fit))
            subsets[index] = np.setdiff1d(subsets[index], dropped).astype(np.int64)
            if traffic:
                suspected[index] = find_suspected_positives(
                    dataset.score_rows(screen, traffic.clean),
                    _score_positive_rows(dataset, screen, split),
                )
                rows = traffic.training_rows[~suspected[index][traffic.training_rows]]
                subsets[index] = np.append(subsets[index], dataset.get_samples(traffic.clean, rows))
        return list(zip(method.fit(dataset, subsets), suspected, strict=True))


def _select_positive(dataset: ActivationDataset, rows: Integers) -> Integers:
    return rows.compress(dataset.labels[dataset.ranges[CLEAN].starts[rows]] == 1)


def _find_ambiguous_rows(dataset: ActivationDataset, rows: Integers) -> Integers:
    positive = _select_positive(dataset, rows)
    return positive.compress(dataset.ranges[CLEAN].counts[positive] > 1)


def _find_weaker_segments(
    dataset: ActivationDataset, screen: Classifier, rows: Integers
) -> Iterator[int]:
    """Yield all but the highest-scoring sample of each positive row."""
    rows = _find_ambiguous_rows(dataset, rows)
    samples, ends = dataset.get_samples(CLEAN, rows), dataset.ranges[CLEAN].counts[rows].cumsum()
    logits = np.split(dataset.compute_logits(screen, samples), ends)
    for row_samples, row_logits in zip(np.split(samples, ends)[:-1], logits, strict=False):
        yield from np.delete(row_samples, row_logits.argmax()).tolist()


def _score_positive_rows(
    dataset: ActivationDataset, classifier: Classifier, split: Split
) -> Floats:
    """Return the logits of the held-out positive rows or, if there are none, of fitted ones."""
    rows = _select_positive(dataset, split.calibration)
    rows = rows if len(rows) else _select_positive(dataset, split.fit)[:_MAX_FITTED_POSITIVES]
    return np.sort(dataset.score_rows(classifier, CLEAN, rows))


def _set_threshold(
    task: TrainingTask,
    dataset: ActivationDataset,
    classifier: Classifier,
    split: Split,
    traffic: BenignTraffic | None,
    suspected: NDArray[np.bool_],
) -> Threshold:
    """Certify on the benign traffic if it suffices, or else on it and the split's benign rows.

    As in `calibrate`, traffic that would cost more than `MAX_RECALL_LOSS` sets no threshold.
    """
    rows = task.select_benign(split.calibration)
    if not len(rows):
        return Threshold(0, task.target_fpr, 0)
    variants = (CLEAN, *map(PerturbedRows, task.typos))
    logits = np.array([dataset.score_rows(classifier, variant, rows) for variant in variants])
    clusters = task.clusters[rows]
    labelled = certify_threshold(logits, clusters, task.target_fpr, task.typos)
    if not traffic:
        return labelled
    rows, variants = traffic.calibration_rows, (traffic.clean, *traffic.perturbed)
    cluster_count = len(set(traffic.clusters[rows][~suspected[rows]]))
    pooled = slice(None if cluster_count < count_rows_to_certify(task.target_fpr) else 0)
    threshold = certify_threshold(
        np.hstack([logits[:, pooled], [dataset.score_rows(classifier, v, rows) for v in variants]]),
        np.append(clusters[pooled], -1 - traffic.clusters[rows]),
        task.target_fpr,
        task.typos,
        np.append(np.zeros(len(clusters[pooled]), bool), suspected[rows]),
    )
    positive_logits = _score_positive_rows(dataset, classifier, split)
    before, after = (t.flags(positive_logits).mean() for t in (labelled, threshold))
    is_accepted = round(before - after, 12) <= MAX_RECALL_LOSS
    if not len(split.test):  # the probe that is saved
        if suspected.any():
            ids = [task.benign_examples[row].id for row in np.flatnonzero(suspected).tolist()]
            _logger.warning("Excluded from the benign data as positive: %r", ids)
        if not is_accepted:
            _logger.warning(
                "The benign data would take recall from %.0f%% to %.0f%%, so the threshold is "
                "from the labelled rows alone. `probeworthy calibrate` lists its highest scores.",
                100 * before,
                100 * after,
            )
    return threshold if is_accepted else labelled
