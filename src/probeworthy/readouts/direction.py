"""A signed projection of the residual stream."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from probeworthy.model import ActivationSpec, Model, Rendering
from probeworthy.readouts.readout import match_states
from probeworthy.readouts.spec_latent import SpecLatent, check_spec
from probeworthy.utils.errors import InputError


class Direction(SpecLatent):
    """The projection of a state on a unit vector: `model.read(texts, self.spec) @ self.vector`.

    Args:
        vector: The direction, which is scaled to unit length.
        layer: The `ActivationSpec` to read. An integer is a block: the position is then that
            of the `model.read` states that the vector was computed from, or else the last token
            of the raw text.
        rendering: The system prompt and tools, for a spec that uses the chat template.
    """

    def __init__(
        self,
        vector: Tensor | ArrayLike,
        layer: int | ActivationSpec | None = None,
        *,
        rendering: Rendering | None = None,
    ) -> None:
        super().__init__(layer, rendering, vector)
        vector = torch.as_tensor(vector).as_subclass(Tensor).detach().float().cpu().squeeze()
        if vector.ndim != 1 or not vector.isfinite().all() or not vector.any():
            raise InputError(
                "vector must be one-dimensional, finite and not all zero; "
                f"this one, of shape {tuple(vector.shape)}, is not."
            )
        self.vector: Tensor = vector / vector.norm()
        self.description = f"a direction at layer {self.spec.layer}"

    @classmethod
    def fit(
        cls,
        states: Tensor,
        labels: ArrayLike,
        layer: int | ActivationSpec | None = None,
        *,
        rendering: Rendering | None = None,
    ) -> Self:
        """Return the mean of the positive states minus that of the negative ones.

        Args:
            states: [rows, hidden_size] states. If they come from `model.read`, the direction takes
                their `.spec`.
            labels: Each row's class, as 1 or 0.
            layer: What was read, as in the constructor. It is optional if `states` has a `.spec`.
            rendering: The rendering with which `states` were read.
        """
        check_spec(layer, states)
        is_positive = get_positive_mask(labels, len(states))
        difference = states[is_positive].mean(0) - states[~is_positive].mean(0)
        return cls(difference, layer, rendering=rendering)

    @classmethod
    def from_texts(
        cls,
        model: Model,
        texts: Sequence[str],
        labels: ArrayLike,
        layer: int | ActivationSpec | None = None,
        *,
        rendering: Rendering | None = None,
    ) -> Self:
        """Read `texts` as `model.read` does, and fit a direction that reads the same position.

        Args:
            model: The model to run.
            texts: The prompts of both classes.
            labels: Each text's class, as 1 or 0.
            layer: An `ActivationSpec`, or a block whose output is read at the end-of-turn token;
                by default `model.default_layer`.
            rendering: The system prompt and tools.
        """
        get_positive_mask(labels, len(texts))
        return cls.fit(model.read(texts, layer, rendering=rendering), labels, rendering=rendering)

    @property
    def axes(self) -> Tensor:
        return self.vector[None]

    def activity(self, states: Tensor) -> Tensor:
        return states @ match_states(self.vector, states)


def get_positive_mask(labels: ArrayLike, row_count: int) -> Tensor:
    """Return `labels` as a boolean mask, or raise unless they are `row_count` zeros and ones."""
    values = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    if values.shape != (row_count,) or set(values.tolist()) != {0, 1}:
        raise InputError(f"labels must be {row_count} values that include 0 and 1, and no other.")
    return torch.from_numpy(values == 1)
