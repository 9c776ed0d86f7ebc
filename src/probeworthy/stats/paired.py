"""An exact test of paired binary outcomes on clustered rows."""

import numpy as np
from scipy.stats import binom

from probeworthy.stats.roc import Integers


def compute_sign_flip_p_value(differences: Integers, clusters: Integers) -> float:
    """Return the exact two-sided p-value for the sum of integer paired `differences`.

    Under the null hypothesis the two treatments are exchangeable within each cluster, so each
    cluster's sum takes either sign with equal probability. With differences of -1, 0 or 1 and one
    row in each cluster, this is McNemar's exact test.
    """
    sums = np.bincount(clusters, differences).astype(np.int64)
    # The null distribution of the total magnitude of the clusters whose sign is negative.
    probabilities = np.ones(1)
    for magnitude, count in zip(*np.unique(abs(sums[sums != 0]), return_counts=True), strict=True):
        term = np.zeros(magnitude * count + 1)
        term[::magnitude] = binom.pmf(np.arange(count + 1), count, 0.5)
        probabilities = np.convolve(probabilities, term)
    smaller_total = min(sums[sums > 0].sum(), -sums[sums < 0].sum())
    return min(2 * float(probabilities[: smaller_total + 1].sum()), 1.0)
