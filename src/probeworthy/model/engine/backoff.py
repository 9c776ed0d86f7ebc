"""Retrying with smaller passes when the device runs out of memory."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np
import torch

_MIN_PACK_TOKENS = 16


class HasPackTokens(Protocol):
    pack_tokens: int


def retry_on_oom[Item, Result](
    engine: HasPackTokens,
    items: Sequence[Item],
    attempt: Callable[[Sequence[Item]], Iterator[tuple[int, Result]]],
) -> Iterator[tuple[int, Result]]:
    """Yield each item's index and result from `attempt(items)`, in any order.

    After an `OutOfMemoryError`, `engine.pack_tokens` is halved permanently and the unfinished
    items are attempted again.
    """
    initial_tokens, is_done = engine.pack_tokens, np.zeros(len(items), dtype=bool)
    pending: Sequence[int] = range(len(items))
    while pending:
        try:
            for index, result in attempt([items[index] for index in pending]):
                is_done[pending[index]] = True
                yield pending[index], result
        except torch.OutOfMemoryError:
            if engine.pack_tokens < 2 * _MIN_PACK_TOKENS:
                engine.pack_tokens = (
                    initial_tokens  # one oversized prompt must not slow later calls
                )
                raise
            engine.pack_tokens //= 2
        pending = np.flatnonzero(~is_done).tolist()
    if engine.pack_tokens < initial_tokens:
        warnings.warn(
            f"The device ran out of memory, so pack_tokens is now {engine.pack_tokens:,}.",
            stacklevel=1,
        )
