"""A batch of activations in memory, with a different number of tokens in each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self, overload, runtime_checkable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from probeworthy.model.engine.transfers import to_device
from probeworthy.stats import Integers


@runtime_checkable
class RaggedRows(Protocol):
    """Rows whose lengths are known without loading them: `Activations`, or stored states."""

    @property
    def lengths(self) -> Integers: ...
    def load_flat(self) -> Tensor: ...


@dataclass(frozen=True, eq=False)
class Activations(Sequence[Tensor]):
    """Ragged rows as one flat tensor. Indexing gives a row's [tokens, hidden_size] states.

    Args:
        values: The [tokens, hidden_size] states of all rows, in order.
        lengths: Each row's token count. It stays on the host, so no shape waits for a GPU.
        gate: A [tokens, 1] multiplier of each token's contribution to a head's logit.
    """

    values: Tensor
    lengths: Integers
    gate: Tensor | float = 1

    @classmethod
    def from_rows(cls, rows: Sequence[Tensor]) -> Self:
        """Concatenate [tokens, hidden_size] rows, loading them if they are stored."""
        if isinstance(rows, cls):
            return rows
        flat = rows.load_flat() if isinstance(rows, RaggedRows) else torch.cat(list(rows))
        return cls(flat, get_lengths(rows))

    @classmethod
    def from_vectors(cls, values: Tensor) -> Self:
        """Return rows of one token each, from [rows, hidden_size] values."""
        return cls(values, np.ones(len(values), np.int64))

    @cached_property
    def offsets(self) -> Integers:
        """Row i owns `values[offsets[i]:offsets[i + 1]]`."""
        return np.append(0, np.cumsum(self.lengths))

    @property
    def row_indices(self) -> Integers:
        """Each token's row."""
        return np.arange(len(self)).repeat(self.lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.values.split_with_sizes(self.lengths.tolist()))

    @overload
    def __getitem__(self, index: int | np.integer) -> Tensor: ...
    @overload
    def __getitem__(self, index: slice | Integers) -> Activations: ...
    def __getitem__(self, index: int | np.integer | slice | Integers) -> Tensor | Activations:
        starts, lengths = self.offsets[:-1][index], self.lengths[index]
        if not np.ndim(starts):
            return self.values[int(starts) : int(starts + lengths)]
        tokens = expand_ranges(np.asarray(starts), np.asarray(lengths))
        return Activations(self.values.index_select(0, self.beside(tokens)), np.asarray(lengths))

    def load_flat(self) -> Tensor:
        return self.values

    def beside(self, array: ArrayLike) -> Tensor:
        """Return `array` as a tensor on the device of `values`."""
        return to_device(array, self.values.device)

    def compute_means(self, per_token: Tensor) -> Tensor:
        """Average [tokens, k] values within each row, giving [rows, k]."""
        if len(per_token) == len(self):
            return per_token
        zeros = per_token.new_zeros(len(self), per_token.shape[1])
        sums = zeros.index_add(0, self.beside(self.row_indices), per_token)
        return sums / self.beside(self.lengths)[:, None]

    def pad(self, per_token: Tensor, fill_value: float) -> Tensor:
        """Arrange [tokens, k] values as [rows, max_length, k], padded with `fill_value`."""
        present = np.arange(self.lengths.max()) < self.lengths[:, None]
        padded = per_token.new_full((present.size, per_token.shape[1]), fill_value)
        padded.index_copy_(0, self.beside(np.flatnonzero(present)), per_token)
        return padded.view(*present.shape, -1)


def get_lengths(rows: Sequence[Tensor]) -> Integers:
    """Return each row's token count, without loading stored rows."""
    if isinstance(rows, RaggedRows):
        return rows.lengths
    return np.array([len(row) for row in rows], np.int64)


def select_rows(rows: Sequence[Tensor], indices: Integers) -> Sequence[Tensor]:
    """Return the rows at `indices`, without loading stored rows."""
    if isinstance(rows, RaggedRows):
        return rows[indices]  # type: ignore[call-overload, no-any-return]
    return [rows[index] for index in indices.tolist()]


def expand_ranges(starts: Integers, lengths: Integers) -> Integers:
    """Concatenate `range(start, start + length)` for each pair."""
    indices: Integers = (starts - (np.cumsum(lengths) - lengths)).repeat(lengths)
    indices += np.arange(len(indices))
    return indices
