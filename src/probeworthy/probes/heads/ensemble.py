"""A head with several inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from probeworthy.model import Activations
from probeworthy.probes.heads.base import Head
from probeworthy.probes.heads.streaming import StreamingHead, select_highest_window
from probeworthy.utils.errors import InputError


class EnsembleHead(nn.Module):
    """A weighted sum of the logits of `heads`, of which each reads one activation spec.

    Streaming heads are summed in each window, so that a flag always belongs to one window.
    """

    weights: Tensor

    def __init__(self, heads: Sequence[Head], weights: Sequence[float] | None = None) -> None:
        super().__init__()
        self.heads = nn.ModuleList(heads)
        self.register_buffer("weights", torch.tensor(weights or [1.0] * len(heads)))

    def forward(self, *inputs: Sequence[Tensor]) -> Tensor:
        """Return [rows] logits, from the rows' states under each spec."""
        if all(isinstance(head, StreamingHead) for head in self.heads):
            return select_highest_window(compute_window_logits(self, *inputs))
        logits = [head(states) for head, states in zip(self.heads, inputs, strict=True)]
        return (torch.stack(logits, dim=1) * self.weights).sum(1)


def list_weighted_heads(head: Head | EnsembleHead) -> list[tuple[Head, float]]:
    """Return the single-input head for each spec, with its weight in the logit."""
    if isinstance(head, Head):
        return [(head, 1.0)]
    return list(zip(head.heads, head.weights.tolist(), strict=True))  # type: ignore[arg-type]


def list_streaming_heads(head: Head | EnsembleHead) -> list[tuple[StreamingHead, float]]:
    """Return `list_weighted_heads(head)`. Raise InputError unless they can score a stream."""
    members = list_weighted_heads(head)
    streaming = [(item, weight) for item, weight in members if isinstance(item, StreamingHead)]
    if len(streaming) < len(members) or len({item.window for item, _ in streaming}) > 1:
        raise InputError("Each head of a probe on answers must be a StreamingHead, of one window.")
    return streaming


def compute_window_logits(head: Head | EnsembleHead, *inputs: Sequence[Tensor]) -> Activations:
    """Return each row's [windows, 1] logits, from the rows' states under each spec."""
    members = [
        (member.compute_window_logits(member.preprocess(Activations.from_rows(states))), weight)
        for (member, weight), states in zip(list_streaming_heads(head), inputs, strict=True)
    ]
    total = torch.stack([weight * windows.values for windows, weight in members]).sum(0)
    return Activations(total, members[0][0].lengths)
