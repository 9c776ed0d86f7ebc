"""When packaged rows may join a user's, whose concept may not be theirs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from probeworthy.data.packaged import load_packaged_rows
from probeworthy.model import ActivationSpec
from probeworthy.probes import Classifier
from probeworthy.stats import Integers
from probeworthy.training.dataset import ActivationDataset, compute_means
from probeworthy.training.extraction import Requirement, extract_activations, plan_extraction
from probeworthy.training.fitting.preprocessing import compute_scale, isolate_training
from probeworthy.training.methods.base import Method, fit_grouped, list_specs
from probeworthy.training.methods.selection import limit_samples
from probeworthy.training.task import TrainingTask
from probeworthy.training.variants import CLEAN, PackagedRows

_PILOT_PAIRS = 100
_PILOT_CLASS_ROWS = 100
_MIN_READ_AUC, _MIN_RELATED_AUC = 0.65, 0.75
_MAX_NEIGHBOUR_SAMPLES = 2000


def build_packaged_variant(task: TrainingTask, kind: Literal["pairs", "neutral"]) -> PackagedRows:
    return PackagedRows(f"packaged {kind}", task.drop_known_rows(load_packaged_rows(kind)))


def fit_pilot(task: TrainingTask, pairs: PackagedRows, method: Method) -> Classifier | None:
    """Return `method` fitted on a sample of the pairs alone, unless it is near chance on the task.

    That check only saves reading the pairs for an unrelated concept. `PilotGate` is stricter, and
    decides from each subset's own rows.
    """
    if len({example.label for example in pairs.examples}) < 2:
        return None
    groups = np.array([example.group for example in pairs.examples])
    pilot_groups = np.random.default_rng(0).permutation(np.unique(groups))[:_PILOT_PAIRS]
    order = np.random.default_rng(task.seed).permutation(len(task.labels))
    classes = (order[task.labels[order] == label][:_PILOT_CLASS_ROWS] for label in (0, 1))
    sample = replace(task, examples=[task.examples[row] for rows in classes for row in rows])
    requirements = [(variant, spec) for variant in (CLEAN, pairs) for spec in list_specs(method)]
    rows = np.flatnonzero(np.isin(groups, pilot_groups))
    dataset = extract_activations(plan_extraction(sample, requirements, {pairs: rows}))
    with isolate_training(task.seed, dataset.device):
        (pilot,) = method.fit(dataset, [dataset.get_variant_samples(pairs, rows)], quick=True)
    auc = roc_auc_score(sample.labels, dataset.score_rows(pilot, CLEAN))
    return pilot if auc >= _MIN_READ_AUC else None


@dataclass(frozen=True)
class PilotGate:
    """`related` for a subset whose labels `pilot` ranks well, and `unrelated` for any other."""

    pilot: Classifier
    related: Method
    unrelated: Method

    @property
    def name(self) -> str:
        return self.related.name

    @property
    def description(self) -> str:
        return self.related.description

    def list_requirements(self) -> list[Requirement]:
        return self.related.list_requirements() + self.unrelated.list_requirements()

    def fit(
        self, dataset: ActivationDataset, subsets: Sequence[Integers], *, quick: bool = False
    ) -> list[Classifier]:
        labelled = (limit_samples(dataset, s[dataset.rows[s] >= 0]) for s in subsets)
        aucs = [
            roc_auc_score(dataset.labels[s], dataset.compute_logits(self.pilot, s))
            for s in labelled
        ]
        methods = [self.related if auc >= _MIN_RELATED_AUC else self.unrelated for auc in aucs]
        return fit_grouped(dataset, methods, subsets, quick=quick)


def drop_conflicting_samples(
    dataset: ActivationDataset, spec: ActivationSpec, subset: Integers, candidates: Integers
) -> Integers:
    """Return the negative `candidates` that do not lie among the subset's positive samples.

    A candidate conflicts if its nearest sample is positive, and no further from it than a typical
    positive sample is from its own nearest positive.
    """
    samples = np.random.default_rng(dataset.seed).permutation(subset)
    classes = [samples[dataset.labels[samples] == c][:_MAX_NEIGHBOUR_SAMPLES] for c in (0, 1)]
    means = [compute_means(dataset.get_mean_states(spec, s)) for s in (*classes, candidates)]
    reference = torch.cat(means[:2])
    center, scale = reference.mean(0), compute_scale(reference.mean(0), reference.var(0))
    benign, positive, queries = (torch.nn.functional.normalize((m - center) / scale) for m in means)
    typical = (positive @ positive.T).fill_diagonal_(-1).amax(1).median()
    to_benign, to_positive = ((queries @ others.T).amax(1) for others in (benign, positive))
    return candidates.compress(((to_positive <= to_benign) | (to_positive < typical)).numpy())
