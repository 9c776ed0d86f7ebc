"""How performance on held-out domains grows with the training rows, and with their domains."""

import math
from functools import partial

import numpy as np

from probeworthy.stats import Integers, Threshold
from probeworthy.studies.audit.domains import DomainSplits
from probeworthy.studies.audit.folds import Fold, LogitScale, predict_rows
from probeworthy.studies.audit.metrics import BootstrapEvaluator
from probeworthy.studies.audit.results import LearningCurve, LearningPoint, Metric
from probeworthy.training import CLEAN, ActivationDataset, TrainingTask
from probeworthy.training.fitting.preprocessing import isolate_training
from probeworthy.training.methods import Method

_FRACTIONS = (0.25, 0.5)
_MAX_SPLITS = 4


def measure_learning_curve(
    task: TrainingTask, dataset: ActivationDataset, method: Method, held_out: DomainSplits
) -> LearningCurve | None:
    """Refit `method` quickly on fractions of each split's rows, and of its domains."""
    labels, count = task.labels, len(held_out.splits)
    # Evenly spaced in the order of class balance, so that both classes are tested.
    ranked = sorted(held_out.splits, key=lambda split: labels[split.test].mean())
    splits = [ranked[i] for i in np.linspace(0, count - 1, min(count, _MAX_SPLITS), dtype=int)]
    rows = np.concatenate([split.test for split in splits])
    if len(set(labels[rows])) < 2:
        return None
    units = {"rows": task.clusters, "sources": held_out.domains}
    points = [("rows", 1.0), *((unit, fraction) for unit in units for fraction in _FRACTIONS)]
    subsets = {
        (unit, fraction): [_sample_units(task, s.fit, units[unit], fraction) for s in splits]
        for unit, fraction in points
    }
    samples = [dataset.get_samples(CLEAN, subset) for point in points for subset in subsets[point]]
    with isolate_training(task.seed, dataset.device):
        classifiers = iter(method.fit(dataset, samples, quick=True))

    evaluator = BootstrapEvaluator(labels[rows], task.clusters[rows], task.seed)
    metric: Metric = "recall_at_5" if "recall_at_5" in evaluator.recall_fprs else "auc"
    unused, replicates = Threshold(0, task.target_fpr, 0), {}
    for point in points:
        folds = []
        for split in splits:
            scorer = partial(dataset.score_rows, next(classifiers))
            scale = LogitScale.from_split(scorer, labels, split)
            folds.append(Fold(scorer, split.test, unused, unused, scale))
        replicates[point] = evaluator.compute_replicates(predict_rows(folds, CLEAN, rows))

    def summarize_point(point: tuple[str, float]) -> LearningPoint:
        domain_counts = [len(np.unique(held_out.domains[subset])) for subset in subsets[point]]
        return LearningPoint(
            fraction=point[1],
            rows=round(np.mean([len(subset) for subset in subsets[point]])),
            sources=round(np.mean(domain_counts)),
            estimate=evaluator.estimate_metrics(replicates[point])[metric],
            gain=evaluator.estimate_changes(replicates[points[0]], replicates[point])[metric],
        )

    by_rows, by_sources = (
        [summarize_point(point) for point in (*((unit, f) for f in _FRACTIONS), points[0])]
        for unit in units
    )
    return LearningCurve(metric=metric, rows=by_rows, sources=by_sources)


def _sample_units(task: TrainingTask, rows: Integers, units: Integers, fraction: float) -> Integers:
    """Return, of each class, the `rows` in a random `fraction` of its units. Samples are nested."""
    priorities = np.random.default_rng(task.seed).permutation(units.max() + 1)[units]
    selected = []
    for label in (0, 1):
        members = rows[task.labels[rows] == label]
        ranked = np.unique(priorities[members])
        limit = ranked[math.ceil(fraction * len(ranked)) - 1]
        selected.append(members[priorities[members] <= limit])
    return np.sort(np.concatenate(selected))
