"""Class weights, standardisation, and the context in which heads are trained."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from probeworthy.model import Activations, get_lengths, select_rows
from probeworthy.probes.classifier import split_row_chunks
from probeworthy.probes.heads import Head
from probeworthy.stats import Integers


@contextmanager
def isolate_training(seed: int, device: torch.device) -> Iterator[None]:
    """Make training depend on `seed` alone, not on the caller's RNG, grad mode or autocast."""
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast(device.type, enabled=False),
    ):
        torch.default_generator.manual_seed(seed)
        yield


def compute_class_weights(labels: Integers) -> Tensor:
    """Return a weight for each row, such that both classes have the same total."""
    return torch.tensor((len(labels) / (2 * np.bincount(labels)))[labels])


def preprocess_chunks(head: Head, states: Sequence[Tensor]) -> Iterator[Tensor]:
    """Yield the head's preprocessed values for consecutive chunks of the rows."""
    for rows in split_row_chunks(get_lengths(states), len(head.mean)):
        yield head.preprocess(Activations.from_rows(select_rows(states, rows))).values


def fit_standardization(head: Head, states: Sequence[Tensor], max_rows: int | None = None) -> None:
    """Set a new head's mean and scale from `states`, or from a sample of `max_rows` of them."""
    if max_rows and len(states) > max_rows:
        sample = np.random.default_rng(0).choice(len(states), max_rows, replace=False)
        states = select_rows(states, np.sort(sample))
    # Sums are taken about an approximate mean, or float32 would lose large coordinates' variance.
    head.mean = next(preprocess_chunks(head, states)).mean(0)
    count, sums = 0, torch.zeros(2, len(head.mean), dtype=torch.float64)
    for values in preprocess_chunks(head, states):
        count += len(values)
        sums += torch.stack([values.sum(0), values.square_().sum(0)]).cpu()
    shift, mean_square = sums / count
    head.mean = head.mean + shift.to(head.mean)
    head.scale = compute_scale(head.mean, (mean_square - shift**2).to(head.mean))


def compute_scale(mean: Tensor, variance: Tensor) -> Tensor:
    """Return the divisor of each of [..., hidden_size] coordinates."""
    deviation = variance.clamp(min=0).sqrt()
    # A coordinate that varies only by rounding error must not have that error magnified.
    return torch.where(deviation > 1e-5 * mean.abs().mean(-1, keepdim=True), deviation, 1)
