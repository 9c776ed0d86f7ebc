"""Attention pooling."""

import torch
from torch import Tensor

from probeworthy.model import Activations
from probeworthy.probes.heads.base import ATTENTION_HEADS, Head, token_mlp

MASK_VALUE = torch.finfo(torch.float32).min
"""An attention score whose softmax weight is zero."""


class Attention(Head):
    """The sum over heads of the softmax(q · y)-weighted mean of v · y."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__(hidden_size)
        self.mlp = token_mlp(hidden_size, 2 * ATTENTION_HEADS)

    def logits(self, batch: Activations) -> Tensor:
        scores, values = self.mlp(batch.values).chunk(2, dim=1)
        weights = batch.pad(scores, MASK_VALUE).softmax(1)
        return (weights * batch.pad(values * batch.gate, 0)).sum((1, 2))
