"""A bounded cache of conversations' keys and values, so that earlier turns are computed once."""

from collections.abc import Set
from dataclasses import dataclass, field
from typing import Any

from probeworthy.model.engine.request import CachedPrefix, Indices, count_common_prefix
from probeworthy.model.engine.sites import Site

MIN_PREFIX_TOKENS = 256
"""A shorter sequence is cheap to compute again, and gains more from sharing a pass."""

_MAX_ENTRIES = 32
_SUPERSEDED_FRACTION = 0.9  # a new entry replaces one of which it repeats this much


@dataclass(frozen=True, eq=False)
class _Entry:
    salt: str
    sites: Set[Site] | None
    prefix: CachedPrefix
    byte_count: int


@dataclass(frozen=True)
class PrefixCache:
    """The most recently stored prefixes of one model.

    A pass ends at its deepest site, so a prefix serves only passes to the same `sites`. With
    `sites=None`, it has every layer and serves any pass.

    Args:
        max_bytes: The most memory that keys and values take.
        salt: Copies with different salts share `max_bytes`, but never an entry.
    """

    max_bytes: int
    salt: str = ""
    _entries: list[_Entry] = field(default_factory=list, repr=False)

    def find_prefix(self, tokens: Indices, sites: Set[Site] | None) -> CachedPrefix | None:
        """Return the prefix that shares most leading tokens with `tokens`."""
        prefixes = [
            entry.prefix
            for entry in self._entries
            if entry.salt == self.salt and entry.sites in (None, sites)
        ]
        return max(prefixes, key=lambda p: count_common_prefix(p.tokens, tokens), default=None)

    def add_prefix(self, prefix: CachedPrefix, sites: Set[Site] | None) -> None:
        """Store `prefix` if it fits, and evict the oldest entries beyond the limits."""
        layers: list[Any] = prefix.cache.layers
        byte_count = sum(
            layer.keys.nbytes + layer.values.nbytes for layer in layers if layer.keys is not None
        )
        if byte_count > self.max_bytes:
            return
        entries = [
            entry
            for entry in self._entries
            if (entry.salt, entry.sites) != (self.salt, sites)
            or count_common_prefix(entry.prefix.tokens, prefix.tokens)
            < _SUPERSEDED_FRACTION * len(entry.prefix.tokens)
        ]
        self._entries[:] = [*entries, _Entry(self.salt, sites, prefix, byte_count)][-_MAX_ENTRIES:]
        while sum(entry.byte_count for entry in self._entries) > self.max_bytes:
            del self._entries[0]
