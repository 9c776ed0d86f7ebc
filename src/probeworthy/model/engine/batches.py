"""Padded batches: for gradients, and for models that cannot share prefixes exactly."""

from collections.abc import Iterator, Sequence

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache

from probeworthy.model.engine.forward import Forward
from probeworthy.model.engine.request import Request, group_rows_by_site, split_states
from probeworthy.model.engine.sites import Edit, States
from probeworthy.model.engine.transfers import copy_to_host, to_device


def get_longrope_threshold(forward: Forward) -> int | None:
    """Return the length above which LongRoPE rescales a whole batch, or None without LongRoPE."""
    rope = getattr(forward.config, "rope_parameters", None) or {}
    return rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None


def batch_by_length(
    forward: Forward, requests: Sequence[Request], max_tokens: int
) -> Iterator[list[int]]:
    """Yield batches of indices into `requests`, longest first, of at most `max_tokens` padded."""
    lengths = [request.length for request in requests]
    threshold = get_longrope_threshold(forward) or 0
    batch: list[int] = []
    for index in sorted(range(len(requests)), key=lambda i: -lengths[i]):
        max_length = lengths[batch[0]] if batch else 0
        if max_length * (len(batch) + 1) > max_tokens or max_length > threshold >= lengths[index]:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def run_batches(
    forward: Forward,
    requests: Sequence[Request],
    edits: Sequence[Edit],
    max_tokens: int,
    *,
    host: bool = False,
) -> Iterator[tuple[int, States]]:
    """Yield each request's index and states, one batch at a time."""
    passes = (
        (batch, _run_padded(forward, [requests[index] for index in batch], edits))
        for batch in batch_by_length(forward, requests, max_tokens)
    )
    for batch, states in copy_to_host(passes) if host else passes:
        yield from zip(batch, split_states(states, [requests[i] for i in batch]), strict=True)


def run_batch(
    forward: Forward,
    requests: Sequence[Request],
    edits: Sequence[Edit] = (),
    cache: Cache | None = None,
    *,
    grad: bool = False,
) -> list[States]:
    """Return each request's states, from one pass."""
    return split_states(_run_padded(forward, requests, edits, cache, grad), requests)


def _run_padded(
    forward: Forward,
    requests: Sequence[Request],
    edits: Sequence[Edit],
    cache: Cache | None = None,
    grad: bool = False,
) -> States:
    """Pad on the right, where padding shifts no position and no token attends to it."""
    sequences = [torch.tensor(request.tokens) for request in requests]
    tokens = to_device(pad_sequence(sequences, batch_first=True), forward.module.device)
    length = tokens.shape[1]
    rows = (index * length + request.positions for index, request in enumerate(requests))
    return forward(
        tokens,
        torch.arange(length).repeat(len(tokens), 1),
        group_rows_by_site(requests, rows),
        edits=edits,
        cache=cache,
        grad=grad,
        attention_mask=torch.ones_like(tokens),
    )
