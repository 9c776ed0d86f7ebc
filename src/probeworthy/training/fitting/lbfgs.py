"""L-BFGS directions for several problems in lockstep, each from its own history alone.

SciPy and torch solve one problem at a time. Given the sum of several, they would need more steps,
and each problem's iterates would depend on the others' data.
"""

from collections import deque

import torch
from torch import Tensor

_HISTORY_SIZE = 40


def dot_rows(left: Tensor, right: Tensor) -> Tensor:
    """Return the [problems, 1] dot products of two [problems, n] tensors."""
    return (left * right).sum(1, keepdim=True)


class LbfgsHistory:
    """Recent curvature pairs. All tensors are [problems, parameters]."""

    def __init__(self) -> None:
        self._pairs: deque[tuple[Tensor, Tensor]] = deque(maxlen=_HISTORY_SIZE)
        self._scale: Tensor | float = 1

    def add_pair(self, step: Tensor, change: Tensor) -> None:
        """Record a step and the gradient's change over it. One without curvature has no effect."""
        curvature = dot_rows(step, change)
        self._scale = torch.where(curvature > 0, curvature / dot_rows(change, change), self._scale)
        norm = torch.where(curvature > 0, curvature.rsqrt(), 0)  # so that step · change is 1
        self._pairs.append((step * norm, change * norm))

    def compute_direction(self, gradient: Tensor) -> Tensor:
        """Apply the two-loop recursion."""
        direction, coefficients = -gradient, []
        for step, change in reversed(self._pairs):
            coefficients.append(dot_rows(step, direction))
            direction.addcmul_(coefficients[-1], change, value=-1)
        direction *= self._scale
        for step, change in self._pairs:
            direction.addcmul_(coefficients.pop() - dot_rows(change, direction), step)
        return direction
