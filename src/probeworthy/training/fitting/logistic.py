"""Logistic regression on several subsets of the same rows at once, as cross-validation needs.

The fits advance in lockstep, so a pass over the features is one matrix product for all. They share
no initial point, curvature or stopping rule, and a row has zero weight in a fit that lacks it.
`benchmarks/fitting.py` compares this with scikit-learn.
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from probeworthy.stats import Floats, Integers
from probeworthy.training.fitting.lbfgs import LbfgsHistory, dot_rows
from probeworthy.training.fitting.matrix import BlockMatrix, open_block_matrix
from probeworthy.training.fitting.preprocessing import compute_class_weights, compute_scale
from probeworthy.utils.errors import InputError

TOLERANCE = 1e-5
"""Of the mean loss's gradient. scikit-learn stops at 1e-4."""

_MAX_STEPS, _MAX_BACKTRACKS = 2000, 20
_CENTERING_ROWS = 31


class LogisticFit(NamedTuple):
    """The logit is `weight · (features - mean) / scale + bias`."""

    mean: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor


@torch.no_grad()
def fit_logistic(
    feature_chunks: Iterable[Tensor],
    labels: Integers,
    subsets: Sequence[Integers],
    penalty: float,
    tolerance: float = TOLERANCE,
    row_weights: Floats | None = None,
) -> list[LogisticFit]:
    """Return a fit for each subset of the rows, standardised and class-balanced by it alone.

    Args:
        feature_chunks: Consecutive [rows, features] chunks.
        labels: Each row's class.
        subsets: Row indices.
        penalty: Half this, times the squared norm of the weights, is added to the summed loss.
        tolerance: A fit stops once no coordinate of its mean loss's gradient exceeds this.
        row_weights: Multiply the class weights.
    """
    weights = torch.zeros(len(subsets), len(labels))
    for row, subset in zip(weights, subsets, strict=True):
        row[torch.tensor(subset)] = compute_class_weights(labels[subset]).float()
    if row_weights is not None:
        weights *= torch.tensor(row_weights).float()
    chunks = iter(feature_chunks)
    first = next(chunks)
    # Any centre gives the same fits, but a near one keeps float32 from losing small variances.
    center = first[:_CENTERING_ROWS].median(0).values
    with open_block_matrix((c - center for c in chain([first], chunks)), center.device) as matrix:
        shifts, variances = _compute_moments(matrix, weights > 0)
        scales = compute_scale(center + shifts, variances)
        loss = _Loss(weights, torch.tensor(labels).float(), penalty)
        solutions = _solve(_DesignMatrix(matrix, shifts, scales), loss, tolerance)
    weights, biases = solutions[:, :-1], solutions[:, -1]
    return list(map(LogisticFit, center + shifts, scales, weights, biases, strict=True))


def _compute_moments(matrix: BlockMatrix, membership: Tensor) -> tuple[Tensor, Tensor]:
    """Return [fits, features] means and variances, given a [fits, rows] mask."""
    sums = squares = torch.zeros((), dtype=torch.float64)
    for rows, block in matrix:
        mask, values = membership[:, rows].double(), block.double()
        sums = sums + mask @ values
        squares = squares + mask @ values.square_()
    if not squares.isfinite().all():
        raise InputError("Some of the model's states are not finite. Try --dtype float32.")
    counts = membership.sum(1, keepdim=True)
    return (sums / counts).float(), (squares / counts - (sums / counts) ** 2).float()


@dataclass(frozen=True)
class _DesignMatrix:
    """Each fit's standardised features and a column of ones, as an implicit linear map."""

    matrix: BlockMatrix
    shift: Tensor
    scale: Tensor

    def multiply(self, parameters: Tensor) -> Tensor:
        """[fits, features + 1] -> [fits, rows]"""
        unscaled = parameters[:, :-1] / self.scale
        products = torch.cat([unscaled @ block.T for _, block in self.matrix], dim=1)
        return products.add_(parameters[:, -1:] - dot_rows(unscaled, self.shift))

    def multiply_transposed(self, residuals: Tensor) -> Tensor:
        """[fits, rows] -> [fits, features + 1]"""
        total = residuals.sum(1, keepdim=True)
        unscaled = -total * self.shift
        for rows, block in self.matrix:
            unscaled.addmm_(residuals[:, rows], block)
        return torch.cat([unscaled / self.scale, total], dim=1)


@dataclass(frozen=True)
class _Loss:
    """The cross-entropy under [fits, rows] weights, and the L2 penalty on all but the bias."""

    weights: Tensor
    labels: Tensor
    penalty: float

    def compute_residuals(self, logits: Tensor) -> Tensor:
        """Return the gradient with respect to the logits."""
        return logits.sigmoid().sub_(self.labels).mul_(self.weights)

    def compute_penalty_gradient(self, parameters: Tensor) -> Tensor:
        return torch.nn.functional.pad(self.penalty * parameters[:, :-1], (0, 1))

    def compute_curvature(self, logits: Tensor, deltas: Tensor, direction: Tensor) -> Tensor:
        """Return [fits, 1] second derivatives along `direction`, which moves logits by `deltas`."""
        probabilities = logits.sigmoid()
        weighted = (1 - probabilities).mul_(probabilities).mul_(self.weights).mul_(deltas)
        penalty_gradient = self.compute_penalty_gradient(direction)
        return dot_rows(weighted, deltas) + dot_rows(penalty_gradient, direction)


def _solve(design: _DesignMatrix, loss: _Loss, tolerance: float) -> Tensor:
    """Return [fits, features + 1] weights and biases."""
    max_gradient = tolerance * loss.weights.sum(1, keepdim=True)
    logits, history = torch.zeros_like(loss.weights), LbfgsHistory()
    gradient = design.multiply_transposed(loss.compute_residuals(logits))
    parameters = torch.zeros_like(gradient)
    for _ in range(_MAX_STEPS):
        active = gradient.abs().amax(1, keepdim=True) > max_gradient
        if not active.any():
            return parameters
        direction = history.compute_direction(gradient)
        deltas, derivative = design.multiply(direction), dot_rows(gradient, direction)
        # Logits are linear in the step size, so the line search takes no pass over the features.
        # Newton's method proposes a size, and the secant method shrinks one that overshoots.
        size = torch.where(
            active, -derivative / loss.compute_curvature(logits, deltas, direction), 0
        )
        for _ in range(_MAX_BACKTRACKS):
            step, new_logits = size * direction, logits.addcmul(size, deltas)
            residuals = loss.compute_residuals(new_logits)
            penalty_gradient = loss.compute_penalty_gradient(parameters + step)
            new_derivative = dot_rows(residuals, deltas) + dot_rows(penalty_gradient, direction)
            overshot = active & (new_derivative > -derivative / 4)
            if not overshot.any():
                break
            size = torch.where(overshot, size * derivative / (derivative - new_derivative), size)
        new_gradient = design.multiply_transposed(residuals) + penalty_gradient
        history.add_pair(step, new_gradient - gradient)
        parameters, logits, gradient = parameters + step, new_logits, new_gradient
    warnings.warn(f"A linear fit has not converged in {_MAX_STEPS:,} steps.", stacklevel=2)
    return parameters
