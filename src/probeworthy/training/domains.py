"""Folds that leave whole domains out, to measure how a classifier transfers."""

import numpy as np
import torch
from sklearn.cluster import KMeans

from probeworthy.data import Split
from probeworthy.data.splits import split_by_domain
from probeworthy.model import ActivationSpec
from probeworthy.stats import Integers
from probeworthy.training.dataset import ActivationDataset, compute_means

_FOLDS = 3
_DOMAINS_PER_CLASS = 6
_PROJECTION_SIZE = 64
_BATCH_SAMPLES = 4096


def split_for_transfer(
    dataset: ActivationDataset, spec: ActivationSpec, samples: Integers
) -> list[Split]:
    """Split `samples` by source or, if that allows no fold, by `cluster_domains` or at random.

    The splits hold sample indices. Samples of independent variants are in every `fit` part.
    """
    independent, samples = samples[dataset.rows[samples] < 0], samples[dataset.rows[samples] >= 0]
    labels, rows = dataset.labels[samples], dataset.rows[samples]

    def split_samples(domains: Integers) -> list[Split]:
        clusters = dataset.row_clusters[rows]
        return split_by_domain(labels, clusters, domains, folds=_FOLDS, seed=dataset.seed)

    splits = (
        split_samples(dataset.row_sources[rows])
        or split_samples(cluster_domains(dataset, spec, samples))
        or split_samples(dataset.row_clusters[rows])
    )
    return [
        Split(
            np.append(samples[s.fit], independent), s.calibration, samples[s.test].astype(np.intp)
        )
        for s in splits
    ]


def cluster_domains(
    dataset: ActivationDataset, spec: ActivationSpec, samples: Integers
) -> Integers:
    """Return a domain for each sample, from k-means on mean states within each class.

    Samples of one cluster of rows, such as a group, get the domain of the first.
    """
    hidden_size = dataset.get_states(spec, samples[:1]).hidden_size
    generator = torch.Generator().manual_seed(dataset.seed)
    projection = torch.randn(hidden_size, _PROJECTION_SIZE, generator=generator)
    batches = np.split(samples, range(_BATCH_SAMPLES, len(samples), _BATCH_SAMPLES))
    means = (compute_means(dataset.get_mean_states(spec, batch)) for batch in batches)
    points = torch.cat([torch.nn.functional.normalize(m) @ projection for m in means]).numpy()
    domains = np.zeros(len(samples), np.int64)
    for label in (0, 1):
        members = dataset.labels[samples] == label
        if count := min(_DOMAINS_PER_CLASS, len(np.unique(points[members], axis=0))):
            assignments = KMeans(count, random_state=dataset.seed).fit_predict(points[members])
            domains[members] = assignments + label * _DOMAINS_PER_CLASS
    clusters = dataset.row_clusters[dataset.rows[samples]]
    _, first_samples, inverse = np.unique(clusters, return_index=True, return_inverse=True)
    return domains[first_samples][inverse]
