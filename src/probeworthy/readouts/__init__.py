"""The interface of a differentiable scalar of the activations, and its simplest instance."""

from probeworthy.readouts.direction import Direction
from probeworthy.readouts.inputs import last_states, read_plain, stream_inputs
from probeworthy.readouts.readout import Latent, Readout, Unit

__all__ = [
    "Direction",
    "Latent",
    "Readout",
    "Unit",
    "last_states",
    "read_plain",
    "stream_inputs",
]
