"""A batch of sequences as a prefix tree, in which each shared token is one node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Self

import numpy as np

from probeworthy.model.engine.request import Indices, Request, count_common_prefix
from probeworthy.utils.chunking import split_by_budget

_MAX_TREE_SIZE = 2**20  # nodes plus requested positions


@dataclass(frozen=True)
class PrefixTree:
    """Nodes in depth-first order, so that node j is an ancestor of node i iff j <= i < end[j]."""

    tokens: Indices
    depth: Indices
    end: Indices
    request_nodes: dict[int, Indices]
    """For each request's index, in depth-first order, the nodes at its positions."""

    @classmethod
    def build(cls, requests: Sequence[Request]) -> Self:
        order, new_counts = sort_depth_first(requests)
        tokens, depth, end = np.empty((3, new_counts.sum()), dtype=np.int64)
        request_nodes = {}
        node_count = 0
        path = np.empty(0, dtype=np.int64)
        for index, new_count in zip(order, new_counts.tolist(), strict=True):
            sequence = requests[index].context_tokens
            shared_count = len(sequence) - new_count
            end[path[shared_count:]] = node_count
            new_nodes = np.arange(node_count, node_count + new_count)
            tokens[new_nodes] = sequence[shared_count:]
            depth[new_nodes] = np.arange(shared_count, len(sequence))
            node_count += new_count
            path = np.concatenate([path[:shared_count], new_nodes])
            request_nodes[index] = path[requests[index].positions]
        end[path] = node_count
        return cls(tokens, depth, end, request_nodes)

    def find_path(self, sequence: Indices) -> Indices:
        """Return the nodes of the longest prefix of `sequence` that is in the tree."""
        path: list[int] = []
        node, stop = 0, len(self.tokens)
        while node < stop and len(path) < len(sequence):
            if self.tokens[node] == sequence[len(path)]:
                path.append(node)
                node, stop = node + 1, self.end[node]
            else:
                node = self.end[node]  # the next sibling
        return np.array(path, dtype=np.int64)


def sort_depth_first(requests: Sequence[Request]) -> tuple[list[int], Indices]:
    """Return the indices of `requests` in depth-first order, and how many nodes each adds."""
    # Any lexicographic order is valid. A full slice of a bytes object is not a copy.
    keys = [request.packed[: request.context_tokens.nbytes] for request in requests]
    order = sorted(range(len(requests)), key=keys.__getitem__)
    sequences = chain([np.empty(0, np.int32)], (requests[index].context_tokens for index in order))
    new_counts = (len(b) - count_common_prefix(a, b) for a, b in pairwise(sequences))
    return order, np.fromiter(new_counts, np.int64, len(order))


def split_into_trees(requests: Sequence[Request]) -> Iterator[Sequence[int]]:
    """Yield groups of indices of neighbouring requests, each within `_MAX_TREE_SIZE`."""
    if sum(request.length for request in requests) <= _MAX_TREE_SIZE:
        yield range(len(requests))
        return
    order, new_counts = sort_depth_first(requests)
    sizes = new_counts + [len(requests[index].requested) for index in order]
    yield from (order[chunk] for chunk in split_by_budget(sizes, _MAX_TREE_SIZE))
