"""Stored states as a lazy sequence, which holds only their locations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from io import FileIO
from pathlib import Path
from typing import Self, overload

import numpy as np
import torch
from torch import Tensor

from probeworthy.model.engine.request import Indices
from probeworthy.model.store.tensor_files import view_bytes
from probeworthy.stats import Integers
from probeworthy.utils.chunking import split_by_budget

_BLOCK_BYTES = 2**23


@dataclass(frozen=True, eq=False, repr=False)
class StoredStates(Sequence[Tensor]):
    """Each request's [positions, hidden_size] states, loaded from disk on every access.

    Indexing with a slice or an array gives another lazy sequence. It takes 24 bytes per request,
    and can be sent to any process that can read the store.
    """

    paths: Sequence[Path]
    locations: Indices
    """[requests, 3]: the index into `paths`, the byte offset, and the number of positions."""
    hidden_size: int
    dtype: torch.dtype

    @property
    def lengths(self) -> Indices:
        """Each request's number of positions."""
        return self.locations[:, 2]

    @property
    def stride(self) -> int:
        """The number of bytes per position."""
        return self.hidden_size * self.dtype.itemsize

    def concatenate(self, other: Self) -> Self:
        """Return the sequence of these requests followed by those of `other`."""
        locations = np.concatenate(
            [self.locations, other.locations + np.array([len(self.paths), 0, 0])]
        )
        return replace(self, paths=[*self.paths, *other.paths], locations=locations)

    def last(self, count: int | None) -> Self:
        """Return a sequence with fewer positions.

        Args:
            count: The number of trailing positions to keep per request, or None for all.
        """
        if count is None:
            return self
        dropped_counts = np.maximum(self.lengths - count, 0)
        step = np.array([0, self.stride, -1])
        return replace(self, locations=self.locations + dropped_counts[:, None] * step)

    def load_flat(self) -> Tensor:
        """Load all states as one [positions, hidden_size] tensor, faster than `torch.cat`."""
        return self._load(self.locations)

    def __len__(self) -> int:
        return len(self.locations)

    def __iter__(self) -> Iterator[Tensor]:
        lengths = self.lengths.tolist()
        for block in split_by_budget(lengths, _BLOCK_BYTES / self.stride):
            yield from self._load(self.locations[block]).split_with_sizes(lengths[block])

    @overload
    def __getitem__(self, index: int | np.integer) -> Tensor: ...
    @overload
    def __getitem__(self, index: slice | list[int] | Integers) -> Self: ...
    def __getitem__(self, index: int | np.integer | slice | list[int] | Integers) -> Tensor | Self:
        locations = self.locations[index]
        if locations.ndim == 1:
            return self._load(locations[None])
        return replace(self, locations=locations)

    def _load(self, locations: Indices) -> Tensor:
        # Unlike a memory map, a read leaves the pages in the system's cache and not in the process.
        stride, end = self.stride, 0
        ranges: dict[int, list[tuple[int, int, int]]] = {}
        for shard, offset, count in locations[locations[:, 2] > 0].tolist():
            ranges.setdefault(shard, []).append((offset, end, end := end + count * stride))
        states = torch.empty(end // stride, self.hidden_size, dtype=self.dtype)
        buffer = view_bytes(states)
        for shard, shard_ranges in ranges.items():
            try:
                with FileIO(self.paths[shard]) as file:
                    for offset, start, stop in shard_ranges:
                        file.seek(offset)
                        _read_exactly(file, buffer[start:stop])
            except (FileNotFoundError, EOFError) as error:
                raise OSError(
                    f"{self.paths[shard]} was removed or truncated while in use. "
                    "Run the command again."
                ) from error
        return states


def _read_exactly(file: FileIO, buffer: memoryview) -> None:
    """Fill `buffer`. One read returns at most 2 GiB."""
    while (count := file.readinto(buffer) or 0) < len(buffer):
        if not count:
            raise EOFError
        buffer = buffer[count:]
