"""Finding the few positive rows that unlabelled traffic may hold."""

import numpy as np
from numpy.typing import NDArray

from probeworthy.stats.roc import Floats

MAX_EXCLUDED_FRACTION = 0.01

_TAIL_FRACTION = 0.1
_EXPECTED_BENIGN_OUTLIERS = 0.1
_POSITIVE_QUANTILE = 0.1


def find_suspected_positives(logits: Floats, positive_logits: Floats) -> NDArray[np.bool_]:
    """Return a mask of at most 1% of `logits`: outliers that score like `positive_logits`.

    An outlier lies beyond the range that an exponential tail, fitted to the top tenth of the other
    rows, predicts for the traffic. That tail is heavier than a normal one, so clean traffic
    rarely has an outlier, however much it overlaps the positive rows.
    """
    max_count, mask = int(MAX_EXCLUDED_FRACTION * len(logits)), np.zeros(len(logits), bool)
    if not max_count or not len(positive_logits):
        return mask
    order, tail_count = np.argsort(-logits, kind="stable"), int(_TAIL_FRACTION * len(logits))
    excesses = logits[order[:tail_count]] - (start := logits[order[tail_count]])
    # The maximum-likelihood scale, with the `max_count` highest rows treated as censored.
    scale = np.minimum(excesses, excesses[max_count]).sum() / (tail_count - max_count)
    outlier_limit = start + scale * np.log(tail_count / _EXPECTED_BENIGN_OUTLIERS)
    top = order[:max_count]
    mask[top] = (logits[top] > outlier_limit) & (
        logits[top] >= np.quantile(positive_logits, _POSITIVE_QUANTILE)
    )
    return mask
