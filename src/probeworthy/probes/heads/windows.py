"""Attention pooling within each window of a row."""

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from probeworthy.model import Activations
from probeworthy.probes.heads.attention import MASK_VALUE


def compute_window_means(
    batch: Activations, scores: Tensor, values: Tensor, size: int, stride: int
) -> Activations:
    """From [tokens, heads] inputs, return each row's [windows, heads] attention-weighted means.

    Windows start every `stride` tokens until one reaches the row's end, so a short row has one.
    """
    counts = 1 - (size - batch.lengths).clip(max=0) // stride
    ends = batch.lengths.cumsum()
    first_tokens = ends - batch.lengths - stride * (counts.cumsum() - counts)
    # [size, windows]: softmax is fastest along an axis that has a long contiguous axis after it.
    tokens = (
        first_tokens.repeat(counts) + stride * np.arange(counts.sum()) + np.arange(size)[:, None]
    )
    index = batch.beside(np.where(tokens < ends.repeat(counts), tokens, ends[-1]).ravel())
    scores, values = (
        pad(part, (0, 0, 0, 1), value=fill_value).index_select(0, index).unflatten(0, tokens.shape)
        for part, fill_value in ((scores, MASK_VALUE), (values, 0))
    )
    return Activations((scores.softmax(0) * values).sum(0), counts)
