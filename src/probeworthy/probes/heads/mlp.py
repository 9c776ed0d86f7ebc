"""An MLP on each token, averaged."""

from torch import Tensor

from probeworthy.model import Activations
from probeworthy.probes.heads.base import Head, token_mlp


class Mlp(Head):
    """The mean over tokens of v · y, where y is the token's MLP features."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__(hidden_size)
        self.mlp = token_mlp(hidden_size, 1)

    def logits(self, batch: Activations) -> Tensor:
        return batch.compute_means(self.mlp(batch.values) * batch.gate)[:, 0]
