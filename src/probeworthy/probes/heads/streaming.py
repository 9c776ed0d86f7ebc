"""Heads that score an answer while it is generated."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from probeworthy.model import Activations
from probeworthy.model.activations import expand_ranges
from probeworthy.probes.heads.base import Head

WINDOW_TOKENS = 16


class StreamingHead(Head):
    """Gives each window of `window` tokens a logit, and an answer that of its highest window.

    A row is the prompt's last token and then the answer's tokens. A shorter answer is one window.
    A subclass implements `encode_tokens` and `score_windows`.
    """

    def __init__(self, hidden_size: int, window: int = WINDOW_TOKENS) -> None:
        super().__init__(hidden_size)
        self.window = window

    def get_extra_state(self) -> Tensor:
        """Return the window, which is saved with the weights."""
        return torch.tensor(self.window)

    def set_extra_state(self, state: Tensor) -> None:
        self.window = int(state)

    def encode_tokens(self, values: Tensor) -> Tensor:
        """Return [tokens, k] features of standardised [tokens, hidden_size] states."""
        raise NotImplementedError

    def score_windows(self, means: Tensor, contexts: Tensor) -> Tensor:
        """Return [windows, 1] logits, from each window's mean features and its prompt's."""
        raise NotImplementedError

    def compute_window_logits(self, batch: Activations) -> Activations:
        """Return each row's [windows, 1] logits, for a preprocessed batch."""
        features, context_indices = self.encode_tokens(batch.values), batch.offsets[:-1]
        counts = np.maximum(batch.lengths - self.window, 1)
        sizes = np.minimum(batch.lengths - 1, self.window).repeat(counts)
        tokens = batch.beside(expand_ranges(expand_ranges(context_indices + 1, counts), sizes))
        means = embedding_bag(tokens, features, batch.beside(sizes.cumsum() - sizes), mode="mean")
        contexts = features.index_select(0, batch.beside(context_indices.repeat(counts)))
        return Activations(self.score_windows(means, contexts), counts)

    def logits(self, batch: Activations) -> Tensor:
        return select_highest_window(self.compute_window_logits(batch))


class StreamingLinear(StreamingHead):
    """The window's mean of w · x + b."""

    def __init__(self, hidden_size: int, window: int = WINDOW_TOKENS) -> None:
        super().__init__(hidden_size, window)
        self.readout = nn.Linear(hidden_size, 1)

    def encode_tokens(self, values: Tensor) -> Tensor:
        return self.readout.forward(values)

    def score_windows(self, means: Tensor, contexts: Tensor) -> Tensor:
        return means


class StreamingMlp(StreamingHead):
    """An MLP on the window's mean features and the prompt's."""

    def __init__(self, hidden_size: int, window: int = WINDOW_TOKENS) -> None:
        super().__init__(hidden_size, window)
        self.encoder = nn.Sequential(nn.Linear(hidden_size, 128), nn.ReLU())
        self.readout = nn.Sequential(nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 1))

    def encode_tokens(self, values: Tensor) -> Tensor:
        features: Tensor = self.encoder(values)
        return features

    def score_windows(self, means: Tensor, contexts: Tensor) -> Tensor:
        logits: Tensor = self.readout(torch.cat([means, contexts], 1))
        return logits


def select_highest_window(windows: Activations) -> Tensor:
    """Return [rows] maxima of each row's [windows, 1] logits."""
    return windows.pad(windows.values, -torch.inf).amax((1, 2))
