"""One hidden unit of a block's MLP."""

import torch
from torch import Tensor

from probeworthy.model import Site
from probeworthy.readouts.readout import Unit
from probeworthy.utils.errors import InputError


class Neuron(Unit):
    """A neuron's activation at the last token, after the nonlinearity and any gate.

    Args:
        index: The neuron's index in the MLP.
        layer: The block, counted from 0.
    """

    def __init__(self, index: int, layer: int) -> None:
        self.index = index
        self.site = Site(layer, "neurons")
        self.description = f"MLP neuron {index} of layer {layer}"

    def activity(self, states: Tensor) -> Tensor:
        if not 0 <= self.index < states.shape[1]:
            raise InputError(f"There is no neuron {self.index}: the MLP has {states.shape[1]}.")
        return states[:, self.index]

    def ablate(self, states: Tensor) -> Tensor:
        return states.index_fill(1, torch.tensor(self.index, device=states.device), 0)
