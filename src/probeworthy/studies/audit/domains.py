"""Splits that leave whole sources, or clusters of similar rows, out of training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probeworthy.data import Split, split_by_source
from probeworthy.model import ActivationSpec
from probeworthy.stats import Integers
from probeworthy.training import CLEAN, ActivationDataset, TrainingTask
from probeworthy.training.domains import cluster_domains

MIN_DOMAINS = 2
"""Of each class, for a forecast."""

_MAX_SOURCE_GROUPS = {"default": 8, "paper": 50}  # each group costs one more fit of every probe
_MAX_CLUSTER_GROUPS = 4


@dataclass(frozen=True, eq=False)
class DomainSplits:
    """Splits whose test parts are whole domains."""

    domains: Integers
    """Each row's domain."""
    splits: Sequence[Split]

    def count_tested_domains(self, labels: Integers, label: int) -> int:
        tested = (self.domains[split.test[labels[split.test] == label]] for split in self.splits)
        return sum(len(np.unique(domains)) for domains in tested)


def split_sources(task: TrainingTask, dataset: ActivationDataset, preset: str) -> DomainSplits:
    """Leave out one source at a time or, if there are many, one group of them."""
    return _split_domains(task, dataset.row_sources, _MAX_SOURCE_GROUPS[preset])


def split_for_forecast(
    task: TrainingTask, dataset: ActivationDataset, spec: ActivationSpec, sources: DomainSplits
) -> DomainSplits:
    """Return `sources`, unless a class has too few of them: its domains are then clusters."""
    lacking = [c for c in (0, 1) if sources.count_tested_domains(task.labels, c) < MIN_DOMAINS]
    if not lacking:
        return sources
    clusters = cluster_domains(dataset, spec, dataset.ranges[CLEAN].starts)
    domains = np.where(np.isin(task.labels, lacking), -1 - clusters, sources.domains)
    return _split_domains(task, np.unique(domains, return_inverse=True)[1], _MAX_CLUSTER_GROUPS)


def _split_domains(task: TrainingTask, domains: Integers, max_groups: int) -> DomainSplits:
    """Assign domains to groups in rotation, by class and size, so that groups get both classes."""
    sizes = np.bincount(domains)
    order = np.lexsort((sizes, np.bincount(domains, task.labels) / sizes))
    groups = (np.argsort(order) % max_groups)[domains]
    splits = split_by_source(task.labels, task.clusters, groups, **task.split_options)
    return DomainSplits(domains, list(splits.values()))
