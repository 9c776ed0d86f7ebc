"""The selection rule, as pure functions of logits and feature vectors."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale

from probeworthy.stats import Floats, Integers

CANDIDATES_PER_SAMPLE = 5


def find_candidates(logits: Floats, threshold: float, sample_count: int) -> Integers:
    """Return the indices that `select_indices` considers, nearest to `threshold` first."""
    order = np.argsort(abs(logits - threshold), kind="stable")
    return order[: CANDIDATES_PER_SAMPLE * sample_count]


def select_indices(
    logits: Floats, features: Floats, threshold: float, sample_count: int, seed: int = 0
) -> Integers:
    """Return up to `sample_count` distinct indices of uncertain and diverse rows.

    The rows nearest to the threshold are clustered by k-means, and each cluster contributes its
    row nearest to the threshold. Uncertainty alone would select many copies of one template.

    Args:
        logits: Each row's logit.
        features: Each row's feature vector; they are standardised here.
        threshold: The logit above which a row is flagged.
        sample_count: The number of rows to select.
        seed: Seeds k-means.
    """
    candidates = find_candidates(logits, threshold, sample_count)
    if len(candidates) <= sample_count:
        return candidates
    vectors = scale(features[candidates].astype(np.float64))
    cluster_count = min(sample_count, len(np.unique(vectors, axis=0)))
    assignments = KMeans(cluster_count, random_state=seed).fit_predict(vectors)
    is_representative = np.zeros(len(candidates), bool)
    is_representative[np.unique(assignments, return_index=True)[1]] = True
    # With fewer clusters than `sample_count`, the next most uncertain rows complete the sample.
    return candidates[np.argsort(~is_representative, kind="stable")[:sample_count]]
