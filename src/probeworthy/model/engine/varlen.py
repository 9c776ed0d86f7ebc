"""Tree attention on a GPU without a mask, by the variable-length FlashAttention kernel.

The queries are split into chains, in which each node is the child of the previous one. A chain's
keys are the path from the root to its last node. The kernel aligns its causal diagonal with the
last key, so each node attends to exactly its ancestors.
"""

import math
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeworthy.model.engine.forward import Forward
from probeworthy.model.engine.request import Indices
from probeworthy.model.engine.transfers import to_device
from probeworthy.model.engine.tree import PrefixTree

# Each chain gets a copy of its path. Above this many copied keys per query, a mask is cheaper.
_MAX_KEYS_PER_QUERY = 32


def find_chains(tree: PrefixTree, queries: Indices, keys: Indices) -> list[tuple[int, Indices]]:
    """Return each chain's length and its path, as indices into `keys`.

    `queries` ascend, and `keys` holds them and all their ancestors. The result is empty if the
    paths exceed `_MAX_KEYS_PER_QUERY`.
    """
    order = np.argsort(keys)
    depths, is_query = tree.depth[keys[order]], np.isin(keys[order], queries)
    starts = np.flatnonzero(np.r_[True, (np.diff(depths) != 1) | np.diff(is_query)])
    stops = np.r_[starts[1:], len(keys)]
    if (depths[stops - 1] + 1)[is_query[starts]].sum() > _MAX_KEYS_PER_QUERY * len(queries):
        return []
    chains, path = [], order[:0]
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        path = np.concatenate([path[: depths[start]], order[start:stop]])
        if is_query[start]:
            chains.append((stop - start, path))
    return chains


class VarlenAttention:
    """Attention of `chains` over `key_count` keys, within a sliding `window` if one is given."""

    def __init__(
        self,
        forward: Forward,
        chains: list[tuple[int, Indices]],
        key_count: int,
        window: int | None,
    ) -> None:
        lengths = np.array([(0, 0), *((length, len(path)) for length, path in chains)])
        offsets = lengths.cumsum(0, dtype=np.int32).T.copy()
        arrays = (np.concatenate([path for _, path in chains]), *offsets)
        self._get_arrays = cache(
            lambda device: list(map(partial(to_device, device=device), arrays))
        )
        # These are upper bounds. A bound of 1 would select the kernel's separate decoding path.
        self._max_lengths = lengths.max(0).clip(2).tolist()
        self._window = {"window_size_left": window - 1, "window_size_right": 0} if window else {}
        self._group_size = math.gcd(
            *(
                getattr(child, "num_key_value_groups", 0)
                for b in forward.blocks
                for child in b.children()
            )
        )
        nan = torch.full((), torch.nan, dtype=forward.module.dtype, device=forward.module.device)
        self.mask = nan.expand(1, 1, int(offsets[0, -1]), key_count)
        """A placeholder for the model. It takes no memory, and any use of it gives NaN."""

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        key_indices, query_offsets, key_offsets = self._get_arrays(query.device)
        # Given a mask, transformers repeats each key head for its group. The kernel needs one.
        step = (self._group_size or 1) if key.shape[1] == query.shape[1] else 1
        key, value = (heads[0, ::step].transpose(0, 1)[key_indices] for heads in (key, value))
        output, *_ = torch.ops.aten._flash_attention_forward(
            query[0].transpose(0, 1),
            key,
            value,
            query_offsets,
            key_offsets,
            *self._max_lengths,
            dropout_p=0.0,
            is_causal=True,
            return_debug_mask=False,
            scale=options.get("scale"),
            **self._window,
        )
        return torch.transpose(output, 0, 1)[None]
