"""Max pooling."""

import torch
from torch import Tensor

from probeworthy.model import Activations
from probeworthy.probes.heads.base import ATTENTION_HEADS, Head, token_mlp


class MultiMax(Head):
    """The sum over heads of the largest v · y of any token."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__(hidden_size)
        self.mlp = token_mlp(hidden_size, ATTENTION_HEADS)

    def logits(self, batch: Activations) -> Tensor:
        return batch.pad(self.mlp(batch.values) * batch.gate, -torch.inf).max(1).values.sum(1)
