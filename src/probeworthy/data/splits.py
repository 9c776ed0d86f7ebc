"""Which rows fit a probe, set its threshold and test it. No cluster is ever on two sides."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from probeworthy.data.notices import add_error_context
from probeworthy.utils.errors import InputError

type Indices = NDArray[np.intp]

_CALIBRATION_FRACTION = 0.25
_MAX_HELD_OUT_POSITIVES = 200


@dataclass(frozen=True, eq=False)
class Split:
    """Row indices, ascending and disjoint."""

    fit: Indices
    calibration: Indices
    test: Indices


def cross_validation(
    labels: ArrayLike,
    clusters: ArrayLike,
    *,
    folds: int = 5,
    seed: int,
    needed: int | Sequence[int] = 0,
    positive_fraction: float = 0,
) -> list[Split]:
    """Return stratified folds that test each row once, with both classes in every test part.

    Args:
        labels: Each row's class, 0 or 1.
        clusters: Each row's cluster. Rows of one cluster stay in one part.
        folds: The number of folds.
        seed: Seeds the assignment.
        needed: How many benign clusters to hold out for a threshold, if that is at most half of
            them. Of several numbers, the largest that is.
        positive_fraction: The fraction of positive clusters that join the calibration part.
    """
    if folds < 2:
        raise InputError(f"Cross-validation needs at least 2 folds, not {folds}.")
    cluster, counts = _count_classes(labels, clusters)
    # With two folds, each half must still have a benign cluster to fit and one to calibrate.
    _check_counts(counts, (4 if folds == 2 else folds, folds), f"{folds}-fold cross-validation")
    rng = np.random.default_rng(seed)
    assignments = _assign_folds(counts, folds, rng)
    # Only two folds can fail here, when one huge cluster is a fold by itself.
    with add_error_context(f"With {folds} folds, a training part is too small; use more folds"):
        return [
            _split_remaining(cluster, counts, assignments == fold, rng, needed, positive_fraction)
            for fold in range(folds)
        ]


def split_for_calibration(
    labels: ArrayLike,
    clusters: ArrayLike,
    *,
    seed: int,
    needed: int | Sequence[int] = 0,
    positive_fraction: float = 0,
) -> Split:
    """Return the split for a final probe: every row fits or calibrates, and none tests."""
    cluster, counts = _count_classes(labels, clusters)
    is_test, rng = np.zeros(len(counts), bool), np.random.default_rng(seed)
    return _split_remaining(cluster, counts, is_test, rng, needed, positive_fraction)


def split_by_source(
    labels: ArrayLike,
    clusters: ArrayLike,
    sources: ArrayLike,
    *,
    seed: int,
    needed: int | Sequence[int] = 0,
    positive_fraction: float = 0,
) -> dict[str, Split]:
    """Return for each source a test on it, with the rows that share no cluster with it split too.

    A source is omitted if those rows are too few to fit a probe and set its threshold.
    """
    cluster, counts = _count_classes(labels, clusters)
    source, rng, splits = np.asarray(sources, dtype=object), np.random.default_rng(seed), {}
    for name in dict.fromkeys(source):
        test = np.flatnonzero(source == name)
        is_test = np.isin(np.arange(len(counts)), cluster[test])
        if (np.count_nonzero(counts[~is_test], axis=0) >= (2, 1)).all():
            split = _split_remaining(cluster, counts, is_test, rng, needed, positive_fraction)
            splits[str(name)] = Split(split.fit, split.calibration, test)
    return splits


def split_by_domain(
    labels: ArrayLike, clusters: ArrayLike, domains: ArrayLike, *, folds: int, seed: int
) -> list[Split]:
    """Return up to `folds` splits that each test whole domains, and have no calibration rows.

    A fold is omitted unless both of its parts have both classes.
    """
    label, cluster = np.asarray(labels), np.asarray(clusters)
    domain, counts = _count_classes(label, domains)
    if not counts.sum(axis=0).all():
        return []
    assignments, splits = _assign_folds(counts, folds, np.random.default_rng(seed))[domain], []
    for fold in range(folds):
        test = np.flatnonzero(assignments == fold)
        fit = np.flatnonzero(~np.isin(cluster, cluster[test]))
        if len(set(label[test])) == len(set(label[fit])) == 2:
            splits.append(Split(fit, np.empty(0, np.intp), test))
    return splits


def _count_classes(labels: ArrayLike, clusters: ArrayLike) -> tuple[Indices, Indices]:
    """Return each row's cluster, renumbered from 0, and [clusters, 2] counts of each class."""
    label = np.asarray(labels)
    if not np.isin(label, (0, 1)).all():
        raise InputError("Every row needs a label of 0 or 1 before the data can be split.")
    names, cluster = np.unique(clusters, return_inverse=True)
    counts = np.bincount(2 * cluster + label.astype(np.intp), minlength=2 * len(names))
    return cluster, counts.reshape(-1, 2)


def _check_counts(counts: Indices, required: tuple[int, int], purpose: str) -> None:
    benign, positive = np.count_nonzero(counts, axis=0)
    if benign < required[0] or positive < required[1]:
        raise InputError(
            f"{purpose} needs at least {required[0]} benign and {required[1]} positive prompts, "
            f"and has {benign} and {positive} (rows that share a group or a turn count once)."
        )


def _assign_folds(counts: Indices, folds: int, rng: np.random.Generator) -> Indices:
    """Assign each cluster, largest first, to the fold that has least of the classes it holds.

    This is the greedy rule of scikit-learn's StratifiedGroupKFold, which is far slower because
    it calls NumPy for every pair of cluster and fold.
    """
    order = rng.permutation(len(counts))
    # Mixed clusters go first, so that pure ones can supply whichever class a fold still lacks.
    order = order[np.lexsort((-counts[order].sum(axis=1), ~counts[order].all(axis=1)))]
    fractions = (counts / counts.sum(axis=0))[order].tolist()
    totals = [[0.0, 0.0] for _ in range(folds)]
    assignments = np.empty(len(counts), np.intp)
    for cluster, (benign, positive) in zip(order, fractions, strict=True):
        # The increase in the folds' squared fractions, without the terms that all folds share.
        costs = [benign * total[0] + positive * total[1] for total in totals]
        assignments[cluster] = best = costs.index(min(costs))
        totals[best][0] += benign
        totals[best][1] += positive
    return assignments


def _split_remaining(
    cluster: Indices,
    counts: Indices,
    is_test: NDArray[np.bool_],
    rng: np.random.Generator,
    needed: int | Sequence[int],
    positive_fraction: float,
) -> Split:
    """Divide the clusters outside the mask `is_test` between fitting and calibration."""
    counts = counts * ~is_test[:, None]
    is_calibration = np.zeros(len(counts), bool)
    is_calibration[_select_calibration_clusters(counts, rng, needed)] = True
    if positive_fraction:
        candidates = rng.permutation(np.flatnonzero((counts[:, 0] == 0) & (counts[:, 1] > 0)))
        budget = min(positive_fraction * counts[:, 1].sum(), _MAX_HELD_OUT_POSITIVES)
        candidates = candidates[counts[candidates, 1] <= budget]
        is_calibration[candidates[counts[candidates, 1].cumsum() <= budget]] = True
    masks = (~is_test & ~is_calibration, is_calibration, is_test)
    return Split(*(np.flatnonzero(mask[cluster]) for mask in masks))


def _select_calibration_clusters(
    counts: Indices, rng: np.random.Generator, needed: int | Sequence[int]
) -> list[int]:
    """Return random clusters with about a quarter of the benign rows, and at most half of the rest.

    They are at least the largest of `needed` that is at most half of those with a benign row.
    """
    _check_counts(counts, (2, 1), "Fitting a probe and setting its threshold")
    benign_budget, positive_budget = (counts.sum(axis=0) * (_CALIBRATION_FRACTION, 0.5)).tolist()
    eligible = (counts[:, 0] > 0) & (counts[:, 1] <= positive_budget)
    candidates = rng.permutation(np.flatnonzero(eligible))
    min_count = max((n for n in np.ravel(needed) if 2 * n <= len(candidates)), default=0)
    margin = counts[:, 0].sum() / 2 - benign_budget
    selected: list[int] = []
    for cluster, (benign, positive) in zip(candidates, counts[candidates].tolist(), strict=True):
        approaches_target = benign < 2 * benign_budget
        is_required = len(selected) < min_count and benign <= benign_budget + margin
        if (approaches_target or is_required) and positive <= positive_budget:
            selected.append(int(cluster))
            benign_budget -= benign
            positive_budget -= positive
    return selected or [int(candidates[counts[candidates, 0].argmin()])]
