"""What all heads share: ragged input, standardisation, and the per-token MLP."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from probeworthy.model import Activations, to_device

MLP_SIZE = 100
ATTENTION_HEADS = 10


class Head(nn.Module):
    """Maps each row's [tokens, hidden_size] states to one logit, differentiably.

    A subclass takes `hidden_size` as its one required argument, and implements `logits`.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(hidden_size))
        self.register_buffer("scale", torch.ones(hidden_size))

    def forward(self, states: Sequence[Tensor]) -> Tensor:
        """Return [rows] logits."""
        return self.logits(self.preprocess(Activations.from_rows(states)))

    def preprocess(self, batch: Activations) -> Activations:
        """Apply the steps that have no trained weights, and move `batch` to the head's device."""
        values = to_device(batch.values, self.mean.device).to(self.mean)
        return replace(batch, values=(values - self.mean).div_(self.scale))

    def logits(self, batch: Activations) -> Tensor:
        """Return [rows] logits of a preprocessed batch."""
        raise NotImplementedError

    def compute_token_attributions(self, states: Tensor) -> Tensor:
        """Return each token's part of the logit of one row of [tokens, hidden_size] states.

        The logit is homogeneous of degree one in the gates, so its gradient there sums to it.
        """
        with torch.inference_mode(False), torch.enable_grad():
            gate = self.mean.new_ones(len(states), 1).requires_grad_()
            batch = replace(self.preprocess(Activations.from_rows([states])), gate=gate)
            return torch.autograd.grad(self.logits(batch), gate)[0][:, 0]


def token_mlp(hidden_size: int, output_count: int) -> nn.Sequential:
    """Return a two-layer ReLU MLP for single tokens.

    Args:
        hidden_size: The size of a token's state.
        output_count: The number of linear readouts of the MLP's features.
    """
    return nn.Sequential(
        nn.Linear(hidden_size, MLP_SIZE),
        nn.ReLU(inplace=True),
        nn.Linear(MLP_SIZE, MLP_SIZE),
        nn.ReLU(inplace=True),
        nn.Linear(MLP_SIZE, output_count),
    )
