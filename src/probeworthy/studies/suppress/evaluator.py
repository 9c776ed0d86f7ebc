"""A target and its placebos read the same states of the same texts, so those are cached."""

from collections.abc import Hashable, Sequence

import numpy as np
from torch import Tensor

from probeworthy.model import Model
from probeworthy.readouts import Readout, stream_inputs
from probeworthy.stats import Floats

_MAX_CACHE_BYTES = 2**28


class CachedReadoutEvaluator:
    """`Readout.measure`, with the states of each list of texts cached until the cache is full."""

    def __init__(self, model: Model) -> None:
        self._model, self._remaining_bytes = model, _MAX_CACHE_BYTES
        self._cache: dict[Hashable, list[tuple[int, list[Tensor]]]] = {}

    def __call__(self, readout: Readout, texts: Sequence[str]) -> Floats:
        groups = readout.build_inputs(self._model, texts)
        key = tuple(
            tuple((request.packed, request.positions.tobytes(), request.sites) for request in group)
            for group in groups
        )
        values, entries, size = np.empty(len(texts)), [], 0
        for index, states in self._cache.get(key) or stream_inputs(self._model, groups):
            values[index] = float(readout(*states))
            size += sum(tensor.nbytes for tensor in states)
            if size <= self._remaining_bytes:
                entries.append((index, states))
        if key not in self._cache and size <= self._remaining_bytes:
            self._cache[key] = entries
            self._remaining_bytes -= size
        return values
