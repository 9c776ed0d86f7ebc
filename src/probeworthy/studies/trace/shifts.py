"""The change in state between a clean and a perturbed prompt, at each layer and token."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from probeworthy.model import Model
from probeworthy.stats import Floats
from probeworthy.studies.trace.trials import Trial


def compute_angles(a: Tensor, b: Tensor) -> Tensor:
    """Return angles in degrees along the last axis. The chord formula is exact for small angles."""
    chord = (normalize(a, dim=-1) - normalize(b, dim=-1)).norm(dim=-1)
    return torch.rad2deg(2 * torch.asin((chord / 2).clamp(max=1)))


@dataclass(frozen=True)
class Shift:
    """One trial's outcome. `clean` and `perturbed` are [layers, d] states at its first token."""

    degrees: Floats
    """[layers, tokens]"""
    sizes: Floats
    """[layers, tokens] lengths of the difference."""
    clean: NDArray[np.float32]
    perturbed: NDArray[np.float32]
    distance: int
    """Tokens from the last edit to the first token that was read; negative if the edit is later."""
    name: str

    @classmethod
    def from_states(cls, trial: Trial, clean: Tensor, perturbed: Tensor) -> Self:
        pair, start = trial.pair, trial.positions[0]
        return cls(
            compute_angles(clean, perturbed).double().numpy(),
            (perturbed - clean).norm(dim=-1).double().numpy(),
            clean[:, 0].clone().numpy(),
            perturbed[:, 0].clone().numpy(),
            start - pair.site if len(pair.changed) else 0,
            pair.clean.request.name,
        )


def measure_shifts(model: Model, trials: Sequence[Trial], layers: Sequence[int]) -> list[Shift]:
    """Measure in one pass, so that a perturbed prompt is computed only from its first typo on."""
    requests = [
        request for trial in trials for request in trial.pair.build_requests(trial.positions)
    ]
    states = {
        index: torch.stack([layer_states[layer] for layer in layers]).float()
        for index, layer_states in model.stream(requests, layers, quiet=True)
    }
    return [Shift.from_states(t, states[2 * i], states[2 * i + 1]) for i, t in enumerate(trials)]
