"""The norm of the residual stream within a low-dimensional subspace."""

from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from probeworthy.model import ActivationSpec, Rendering
from probeworthy.readouts.direction import Direction, get_positive_mask
from probeworthy.readouts.readout import match_states
from probeworthy.readouts.spec_latent import SpecLatent
from probeworthy.utils.errors import InputError


class Subspace(SpecLatent):
    """A state's distance from `centre`, within the span of `vectors`.

    Args:
        vectors: [k, hidden_size] linearly independent vectors.
        layer: The `ActivationSpec` to read. An integer is a block: the position is then that
            of the `model.read` states that the vector was computed from, or else the last token
            of the raw text.
        centre: The point from which the distance is measured; by default the origin.
        rendering: The system prompt and tools, for a spec that uses the chat template.
    """

    floor = 0.0

    def __init__(
        self,
        vectors: Tensor | ArrayLike,
        layer: int | ActivationSpec,
        centre: Tensor | None = None,
        *,
        rendering: Rendering | None = None,
    ) -> None:
        super().__init__(layer, rendering, vectors)
        rows = torch.atleast_2d(torch.as_tensor(vectors).as_subclass(Tensor).detach().float().cpu())
        if not rows.isfinite().all() or torch.linalg.matrix_rank(rows) != len(rows):
            raise InputError("vectors must be finite and linearly independent.")
        self.basis: Tensor = torch.linalg.qr(rows.T).Q.T
        self.centre = torch.zeros(rows.shape[1]) if centre is None else centre.as_subclass(Tensor)
        self.description = (
            f"the norm of a {len(rows)}-dimensional subspace at layer {self.spec.layer}"
        )

    @classmethod
    def fit(
        cls,
        states: Tensor,
        labels: ArrayLike,
        layer: int | ActivationSpec,
        rank: int,
        *,
        rendering: Rendering | None = None,
    ) -> Self:
        """Fit the mean difference, then the axes of the positives' largest excess variance.

        Two classes have one linear discriminant: once it is projected out, their means are equal.
        A norm can still separate them by the difference of their covariances. It is measured from
        the negatives' mean, since either class might be further from the origin.

        Args:
            states: [rows, hidden_size] states. If they come from `model.read`, the subspace takes
                their `.spec`.
            labels: Each row's class, as 1 or 0.
            layer: What was read, as in the constructor.
            rank: The number of dimensions.
            rendering: The rendering with which `states` were read.
        """
        if not 1 <= rank <= min(states.shape):
            raise InputError(f"rank must be from 1 to {min(states.shape)} here, got {rank}.")
        direction = Direction.fit(states, labels, layer)
        residuals = states - states @ direction.axes.T @ direction.axes
        # There are usually fewer rows than dimensions, so work within their span.
        span = torch.linalg.svd(residuals - residuals.mean(0), full_matrices=False).Vh
        is_positive, coordinates = get_positive_mask(labels, len(states)), residuals @ span.T
        excess = coordinates[is_positive].T.cov() - coordinates[~is_positive].T.cov()
        extra_axes = torch.linalg.eigh(excess).eigenvectors.T.flip(0)[: rank - 1] @ span
        vectors, centre = torch.cat([direction.axes, extra_axes]), states[~is_positive].mean(0)
        return cls(vectors, direction.spec, centre, rendering=rendering or direction.rendering)

    @property
    def axes(self) -> Tensor:
        return self.basis

    def activity(self, states: Tensor) -> Tensor:
        centred = states - match_states(self.centre, states)
        norms: Tensor = (centred @ self.basis.to(states).T).norm(dim=-1)
        return norms
