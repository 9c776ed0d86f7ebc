"""Operations on KV caches that return new caches and leave their inputs unchanged.

They apply to models that share prefixes, whose caches hold every layer at full length.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import Cache, DynamicCache

from probeworthy.model.engine.request import CachedPrefix, Indices, Request, count_common_prefix
from probeworthy.model.engine.transfers import to_device


def select_positions(cache: Cache, positions: Indices | slice) -> Cache:
    get_index = functools.cache(
        lambda device: positions if isinstance(positions, slice) else to_device(positions, device)
    )
    return _merge_caches([cache], lambda tensors: tensors[0][:, :, get_index(tensors[0].device)])


def select_sequence(cache: Cache, row: int, length: int) -> Cache:
    """Return one sequence of a right-padded batch, detached from the autograd graph."""
    return _merge_caches([cache], lambda tensors: tensors[0][row : row + 1, :, :length].detach())


def drop_stale_layers(cache: Any, length: int) -> None:
    """Remove, in place, the layers that a pass with an early exit did not extend to `length`."""
    cache.layers = [layer for layer in cache.layers if layer.get_seq_length() in (0, length)]


def stack_caches(caches: Sequence[Cache]) -> Cache:
    """Return one left-padded batch."""

    def stack(tensors: list[Tensor]) -> Tensor:
        length = max(tensor.shape[2] for tensor in tensors)
        return torch.cat([pad(tensor, (0, 0, length - tensor.shape[2], 0)) for tensor in tensors])

    if len(caches) == 1:
        return select_positions(caches[0], slice(None))
    return _merge_caches(caches, stack)


def select_reusable_prefix(start: CachedPrefix | None, requests: Sequence[Request]) -> Cache:
    """Return the cache of the prefix of `start` that all `requests` share and none reads."""
    if start is None:
        return DynamicCache()
    length = min(
        min(count_common_prefix(start.tokens, request.tokens), int(request.positions.min()))
        for request in requests
    )
    return select_positions(start.cache, slice(length))


def _merge_caches(caches: Sequence[Any], merge: Callable[[list[Tensor]], Tensor]) -> Cache:
    # A layer grows by concatenation, never in place, so copies may share its tensors.
    merged = DynamicCache()
    for layers in zip(*(cache.layers for cache in caches), strict=True):
        merged_layer = copy.copy(layers[0])
        if merged_layer.keys is not None:
            merged_layer.keys = merge([layer.keys for layer in layers])
            merged_layer.values = merge([layer.values for layer in layers])
        merged.layers.append(merged_layer)
    return merged
