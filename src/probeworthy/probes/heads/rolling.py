"""Attention pooling within a window, and the maximum over windows."""

import torch
from torch import Tensor

from probeworthy.model import Activations
from probeworthy.probes.heads.attention import Attention
from probeworthy.probes.heads.windows import compute_window_means

WINDOW = 10


class Rolling(Attention):
    """The sum over heads of the largest attention-weighted mean of any ten tokens in a row."""

    def logits(self, batch: Activations) -> Tensor:
        scores, values = self.mlp(batch.values).chunk(2, dim=1)
        means = compute_window_means(batch, scores, values * batch.gate, WINDOW, stride=1)
        return means.pad(means.values, -torch.inf).max(1).values.sum(1)
