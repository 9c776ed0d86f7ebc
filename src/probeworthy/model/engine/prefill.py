"""Prefill: one pass that returns prompts' KV caches and reads other requests with them.

Tokens that branch off a prompt, such as a forked suffix, follow the prompts in the same pass. No
prompt attends to them. They are dropped after the deepest site, and removed from the cache.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
from transformers import Cache, DynamicCache

from probeworthy.model.engine.attention import PrefillAttention, build_kernels
from probeworthy.model.engine.caches import select_positions
from probeworthy.model.engine.forward import Forward
from probeworthy.model.engine.request import (
    CachedPrefix,
    Indices,
    Prefix,
    Request,
    group_rows_by_site,
    split_states,
)
from probeworthy.model.engine.sharing import run_tree
from probeworthy.model.engine.sites import LOGITS, Edit
from probeworthy.model.engine.transfers import to_device
from probeworthy.model.engine.tree import PrefixTree, sort_depth_first


def pack_prompts(prompts: Sequence[Request], max_batch_tokens: int) -> Iterator[list[int]]:
    """Yield batches of indices into `prompts`, each of at most `max_batch_tokens` tokens.

    A shared prefix counts once. A prompt above `max_batch_tokens` forms its own batch.
    """
    batch: list[int] = []
    token_count = 0
    for index, new_tokens in zip(*sort_depth_first(prompts), strict=True):
        if batch and token_count + new_tokens > max_batch_tokens:
            yield batch
            batch = []
        token_count = token_count + new_tokens if batch else prompts[index].length
        batch.append(index)
    yield batch


def run_prefill(
    forward: Forward,
    prompts: Sequence[Indices],
    requests: Sequence[Sequence[Request]],
    edits: Sequence[Edit],
    cache: Cache,
    cached_length: int = 0,
) -> list[Prefix]:
    """Run `prompts` and each one's `requests` in one pass, after `cached_length` cached tokens."""
    device, is_batch = forward.module.device, len(prompts) > 1
    all_requests = list(chain(*requests))
    tree = PrefixTree.build([*map(Request, prompts), *all_requests])
    paths = [tree.request_nodes[index] for index in range(len(prompts))]
    prompt_nodes = np.unique(np.concatenate(paths))
    branch_nodes = np.delete(np.arange(len(tree.tokens)), prompt_nodes)
    nodes = np.concatenate([prompt_nodes, branch_nodes])
    node_rows = np.argsort(nodes) - cached_length
    rows = (node_rows[tree.request_nodes[len(prompts) + i]] for i in range(len(all_requests)))
    positions = to_device(tree.depth[nodes[cached_length:]], device)[None]
    mode = None
    if is_batch or len(branch_nodes):
        mode = PrefillAttention(
            forward,
            len(prompt_nodes),
            build_kernels(forward, tree, prompt_nodes, prompt_nodes) if is_batch else {},
            build_kernels(forward, tree, branch_nodes, nodes) if len(branch_nodes) else {},
        )
    states = forward(
        to_device(tree.tokens[nodes[cached_length:]], device)[None],
        positions,
        group_rows_by_site(all_requests, rows),
        edits=edits,
        cache=cache,
        logit_rows=node_rows[[path[-1] for path in paths]],
        mode=mode,
        grad=False,
        **({"position_ids": positions} if mode else {}),
    )
    logits = states.pop(LOGITS)
    request_states = iter(split_states(states, all_requests))
    if is_batch:
        caches = [select_positions(cache, node_rows[path]) for path in paths]
    else:
        caches = [select_positions(cache, slice(len(prompt_nodes))) if mode else cache]
    return [
        Prefix(prompts[i], caches[i], tuple(edits), logits[i], list(islice(request_states, count)))
        for i, count in enumerate(map(len, requests))
    ]


def run_chunked_prefill(
    forward: Forward,
    prompt: Indices,
    requests: Sequence[Request],
    edits: Sequence[Edit],
    start: CachedPrefix | None,
    pack_tokens: int,
) -> Prefix:
    """Prefill a long `prompt` in passes of `pack_tokens`, which bounds the activation memory."""
    cache, all_requests = DynamicCache(), [Request(prompt, [-1]).with_sites([LOGITS]), *requests]
    states = dict(run_tree(forward, all_requests, edits, start, pack_tokens, output_cache=cache))
    request_states = [states[index + 1] for index in range(len(requests))]
    return Prefix(prompt, cache, tuple(edits), states[0][LOGITS][0], request_states)
