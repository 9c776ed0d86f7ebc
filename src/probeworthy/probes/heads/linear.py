"""A linear classifier on the mean state."""

from torch import Tensor, nn

from probeworthy.model import Activations
from probeworthy.probes.heads.base import Head


class Linear(Head):
    """w · mean(x) + b."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__(hidden_size)
        self.readout = nn.Linear(hidden_size, 1)

    def preprocess(self, batch: Activations) -> Activations:
        means = batch.compute_means(batch.values.float())
        return super().preprocess(Activations.from_vectors(means))

    def logits(self, batch: Activations) -> Tensor:
        return self.readout.forward(batch.values)[:, 0]

    def compute_token_attributions(self, states: Tensor) -> Tensor:
        return self.forward(Activations.from_vectors(states)) / len(states)
