"""The engine's inputs and outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from transformers import Cache

from probeworthy.model.engine.sites import Edit, Site, States

type Indices = NDArray[np.int64]

_TOKEN_DTYPE = np.dtype("<i4")


class Request:
    """A token sequence, and the positions and sites to read from it.

    A job may hold a million requests, so a token takes four bytes, and consecutive positions are
    kept as a range.

    Args:
        tokens: The token ids.
        positions: The positions to read; all by default. Negative ones count from the end.
        name: Identifies the sequence in error messages.

    Attributes:
        sites: The sites to read, set by `with_sites`. None means all sites of the call.
    """

    __slots__ = ("name", "packed", "requested", "sites")

    def __init__(
        self, tokens: ArrayLike, positions: ArrayLike | None = None, name: str = "A sequence"
    ) -> None:
        self.packed = np.asarray(tokens, dtype=_TOKEN_DTYPE).tobytes()
        self.requested: range | Indices = range(self.length)
        if positions is not None:
            selected = np.arange(self.length)[np.asarray(positions, dtype=np.int64)]
            span = range(selected[0], selected[0] + len(selected)) if len(selected) else range(0)
            self.requested = span if selected.tolist() == list(span) else selected
        self.name = name
        self.sites: tuple[Site, ...] | None = None

    @classmethod
    def from_packed(
        cls, packed: bytes, requested: range | Indices, name: str, sites: tuple[Site, ...] | None
    ) -> Request:
        """Build a request from its attributes, without copying or validating them."""
        request = cls.__new__(cls)
        request.packed, request.requested = packed, requested
        request.name, request.sites = name, sites
        return request

    @property
    def length(self) -> int:
        return len(self.packed) // _TOKEN_DTYPE.itemsize

    @property
    def tokens(self) -> Indices:
        return np.frombuffer(self.packed, _TOKEN_DTYPE).astype(np.int64)

    @property
    def positions(self) -> Indices:
        span = self.requested
        return np.arange(span.start, span.stop) if isinstance(span, range) else span

    @property
    def context_tokens(self) -> NDArray[np.int32]:
        """The tokens up to the last requested position. Attention is causal, so they suffice."""
        last = self.requested[-1] if isinstance(self.requested, range) else self.requested.max()
        return np.frombuffer(self.packed, _TOKEN_DTYPE, last + 1)

    def last(self, count: int | None) -> Request:
        """Return a copy with fewer positions.

        Args:
            count: The number of trailing positions to keep, or None for all.
        """
        if count is None:
            return self
        return Request.from_packed(self.packed, self.requested[-count:], self.name, self.sites)

    def with_sites(self, sites: Iterable[Site] | None) -> Request:
        """Return a copy that is read at its own sites.

        Args:
            sites: Replace the sites of the call for this request. None restores the default.
        """
        unique_sites = None if sites is None else tuple(dict.fromkeys(sites))
        return Request.from_packed(self.packed, self.requested, self.name, unique_sites)


@dataclass(frozen=True)
class CachedPrefix:
    """The KV cache of `tokens`. Passes that start from it never modify it."""

    tokens: Indices
    cache: Cache
    edits: Sequence[Edit]


@dataclass(frozen=True)
class Prefix(CachedPrefix):
    """A completed prefill of `tokens`, from which generation can continue."""

    logits: Tensor
    """[vocabulary] logits of the next token."""
    states: list[States]
    """The activations of each request that was read during the prefill."""


@dataclass(frozen=True)
class Gradient:
    """A scalar of one sequence's states, with its [length, d] gradient at the embeddings."""

    value: Tensor
    gradient: Tensor
    start: CachedPrefix | None
    """The sequence's KV cache, if the pass ran every layer of a model that shares prefixes."""


def count_common_prefix(a: NDArray[np.integer], b: NDArray[np.integer]) -> int:
    """Count the leading tokens that two sequences share."""
    min_length = min(len(a), len(b))
    mismatches = np.flatnonzero(a[:min_length] != b[:min_length])
    return int(mismatches[0]) if len(mismatches) else min_length


def assign_default_sites(requests: Iterable[Request], sites: Iterable[Site]) -> list[Request]:
    """Return `requests`, with `sites` given to those whose `sites` is None."""
    defaults = tuple(dict.fromkeys(sites))
    return [
        Request.from_packed(request.packed, request.requested, request.name, defaults)
        if request.sites is None
        else request
        for request in requests
    ]


def group_rows_by_site(requests: Iterable[Request], rows: Iterable[Indices]) -> dict[Site, Indices]:
    """For each site, concatenate the `rows` of the requests that read it."""
    groups: dict[Site, list[Indices]] = {}
    for request, request_rows in zip(requests, rows, strict=True):
        for site in request.sites or ():
            groups.setdefault(site, []).append(request_rows)
    return {site: np.concatenate(group) for site, group in groups.items()}


def split_states(states: States, requests: Sequence[Request]) -> list[States]:
    """Divide `states`, read at the rows from `group_rows_by_site`, among `requests`."""
    chunks = {
        site: iter(values.split([len(r.requested) for r in requests if site in (r.sites or ())]))
        for site, values in states.items()
    }
    return [{site: next(chunks[site]) for site in request.sites or ()} for request in requests]
