"""A trained head with the specs that it reads, with and without a threshold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from probeworthy.data.segments import LabelScope
from probeworthy.model import ActivationSpec, Rendering, get_lengths, select_rows
from probeworthy.probes.heads import EnsembleHead, Head
from probeworthy.stats import Floats, Integers, Threshold
from probeworthy.utils.chunking import split_by_budget

_CHUNK_VALUES = 2**20  # a chunk fits in the processor's cache
_MIN_VALUES_PER_TOKEN = 256  # a head's own features take about this many
_MAX_CHUNK_ROWS = 256  # some heads pad every row to the longest


@dataclass(frozen=True)
class Classifier:
    """What a method fits: `head` takes one input for each of `specs`.

    Args:
        name: The name of the method, as in "attention+augment".
        specs: What the head reads.
        head: A `Head` for one spec, or an `EnsembleHead` for several.
        validation_scores: The score of each candidate that this one was selected from.
    """

    name: str
    specs: tuple[ActivationSpec, ...]
    head: Head | EnsembleHead
    validation_scores: Mapping[str, float] = field(default_factory=dict, kw_only=True)

    @property
    def label_scope(self) -> LabelScope:
        """Whether it scores the "prompt" or the "response"."""
        return self.specs[0].segmentation.scope

    @property
    def label(self) -> str:
        """The name with the layers, as in "linear@17"."""
        layers = dict.fromkeys(str(spec.layer) for spec in self.specs)
        return f"{self.name}@{','.join(layers)}"


@dataclass(frozen=True)
class Detector(Classifier):
    """All that turns a model's states into a decision."""

    threshold: Threshold
    rendering: Rendering


def apply_head(head: Head | EnsembleHead, *inputs: Sequence[Tensor]) -> Floats:
    """Return each row's logit, loading a bounded chunk of the inputs at a time."""
    lengths = np.sum([get_lengths(states) for states in inputs], axis=0)
    order = np.argsort(lengths, kind="stable")  # minimises padding
    logits = np.empty(len(order))
    hidden_size = max(buffer.numel() for buffer in head.buffers())
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        for chunk in split_row_chunks(lengths[order], hidden_size):
            rows = order[chunk]
            chunk_logits = head(*(select_rows(states, rows) for states in inputs))
            logits[rows] = chunk_logits.double().numpy()
    return logits


def split_row_chunks(lengths: Integers, hidden_size: int) -> Iterator[Integers]:
    """Yield consecutive row indices whose states are small enough to process at once."""
    max_tokens = _CHUNK_VALUES / max(hidden_size, _MIN_VALUES_PER_TOKEN)
    costs = np.maximum(lengths, max_tokens / _MAX_CHUNK_ROWS)
    return (np.arange(c.start, c.stop) for c in split_by_budget(costs.tolist(), max_tokens))
