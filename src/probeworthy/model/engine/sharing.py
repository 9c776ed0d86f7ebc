"""Running a prefix tree in packs of nodes, with a KV cache of the current path.

In depth-first order, every earlier node that a pack attends to is an ancestor of its first node.
So only one path's keys and values are carried between packs, and memory is bounded.
"""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import Cache, DynamicCache

from probeworthy.model.engine.attention import PackAttention, build_kernels
from probeworthy.model.engine.caches import drop_stale_layers, select_positions
from probeworthy.model.engine.forward import Forward
from probeworthy.model.engine.request import CachedPrefix, Indices, Request
from probeworthy.model.engine.sites import Edit, Site, States
from probeworthy.model.engine.transfers import copy_to_host, to_device
from probeworthy.model.engine.tree import PrefixTree


def run_tree(
    forward: Forward,
    requests: Sequence[Request],
    edits: Sequence[Edit],
    start: CachedPrefix | None,
    pack_tokens: int,
    *,
    host: bool = False,
    output_cache: Cache | None = None,
) -> Iterator[tuple[int, States]]:
    """Yield each request's index and states, once its last node has been computed.

    `output_cache`, if given, receives the keys and values of `requests[0]`.
    """
    tree = PrefixTree.build(requests)
    node_count, device = len(tree.tokens), forward.module.device
    is_read: dict[Site, NDArray[np.bool_]] = {
        site: np.zeros(node_count, dtype=bool)
        for site in {site for request in requests for site in request.sites or ()}
    }
    is_requested, is_pinned = np.zeros((2, node_count), dtype=bool)
    for index, nodes in tree.request_nodes.items():
        is_requested[nodes] = True
        for site in requests[index].sites or ():
            is_read[site][nodes] = True
    if output_cache is not None:
        is_pinned[tree.find_path(requests[0].tokens)] = True

    def run_packs() -> Iterator[tuple[Indices, States]]:
        path = tree.find_path(start.tokens) if start else np.empty(0, dtype=np.int64)
        path = path[~np.logical_or.accumulate(is_requested[path])]
        cache = select_positions(start.cache, slice(len(path))) if start else DynamicCache()
        uncached = np.delete(np.arange(node_count), path)
        for pack in np.split(uncached, range(pack_tokens, len(uncached), pack_tokens)):
            keys = np.concatenate([path, pack])
            positions = to_device(tree.depth[pack], device)[None]
            kernels = build_kernels(forward, tree, pack, keys)
            masks = {layer_type: kernel.mask for layer_type, kernel in kernels.items()}
            states = forward(
                to_device(tree.tokens[pack], device)[None],
                positions,
                {site: np.flatnonzero(flags[pack]) for site, flags in is_read.items()},
                edits=edits,
                cache=cache,
                mode=PackAttention(kernels),
                position_ids=positions,
                attention_mask=masks if len(masks) > 1 else next(iter(masks.values())),
            )
            yield pack, states
            drop_stale_layers(cache, len(keys))
            retained = np.flatnonzero((tree.end[keys] > pack[-1] + 1) | is_pinned[keys])
            path, cache = keys[retained], select_positions(cache, retained)
        if output_cache is not None:
            output_cache.layers = cache.layers

    pending = deque(tree.request_nodes.items())
    buffers: dict[Site, tuple[Indices, Tensor]] = {}  # the nodes still needed, and their states
    for pack, states in copy_to_host(run_packs()) if host else run_packs():
        for site, values in states.items():
            nodes = pack[is_read[site][pack]]
            if site in buffers:
                open_nodes = buffers[site][0][tree.end[buffers[site][0]] > pack[0]]
                values = torch.cat([_select_nodes(*buffers[site], open_nodes), values])
                nodes = np.concatenate([open_nodes, nodes])
            buffers[site] = nodes, values
        while pending and pending[0][1].max() <= pack[-1]:
            index, nodes = pending.popleft()
            yield index, {s: _select_nodes(*buffers[s], nodes) for s in requests[index].sites or ()}


def _select_nodes(sorted_nodes: Indices, values: Tensor, nodes: Indices) -> Tensor:
    return values.index_select(0, to_device(np.searchsorted(sorted_nodes, nodes), values.device))
