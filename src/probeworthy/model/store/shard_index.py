"""One site's shards, and the location of each entry in them."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from torch import Tensor

from probeworthy.model.engine.exactness import match_reference_activations
from probeworthy.model.engine.request import Indices
from probeworthy.model.store.entries import find_covering_rows
from probeworthy.model.store.shards import Shard, verify_checksum
from probeworthy.model.store.states import StoredStates
from probeworthy.utils.errors import InputError
from probeworthy.utils.progress import create_progress_bar


class ShardIndex:
    """The shards in `directory` that match `reference_activations`. Each is verified on use."""

    def __init__(self, directory: Path, reference_activations: Tensor) -> None:
        self.directory, self.reference_activations = directory, reference_activations
        self._shards: dict[Path, Shard] = {}
        self._verified: set[Path] = set()
        for path in directory.glob("*.safetensors"):
            try:
                shard = Shard.open(path)
            except SafetensorError, ValueError, KeyError, FileNotFoundError:
                path.unlink(missing_ok=True)
                continue
            if match_reference_activations(shard.reference_activations, reference_activations):
                self._shards[path] = shard

    def add_shard(self, path: Path) -> None:
        """Add a shard that this run has just written."""
        try:
            self._shards[path] = Shard.open(path)
        except FileNotFoundError as error:
            raise InputError(
                f"{path} was just written, but does not exist. Either the cache was cleared, or "
                "workers do not share this directory: point XDG_CACHE_HOME at shared storage."
            ) from error
        self._verified.add(path)

    def find(self, entries: Indices, mask: NDArray[np.bool_]) -> StoredStates:
        """Return the states of `entries`. One that is missing or not in `mask` has length 0."""
        while True:
            states = self.locate(entries, mask)
            shard_ids = np.unique(states.locations[states.lengths > 0, 0]).tolist()
            paths = {states.paths[shard_id] for shard_id in shard_ids}
            if self._verify_shards(paths - self._verified):
                return states

    def locate(self, entries: Indices, mask: NDArray[np.bool_]) -> StoredStates:
        """Return the result of `find`, without verifying any checksum."""
        paths, reference = sorted(self._shards), self.reference_activations
        locations = np.zeros((len(entries), 3), np.int64)
        if shards := [self._shards[path] for path in paths]:
            stride = reference[0].nbytes
            stored = np.concatenate([shard.entries for shard in shards])
            shard_ids = np.repeat(np.arange(len(shards)), [len(shard.entries) for shard in shards])
            ends = np.concatenate(
                [shard.offset + stride * np.diff(shard.entries[:, 2:]).cumsum() for shard in shards]
            )
            rows = find_covering_rows(entries, stored)
            is_hit = mask & (rows >= 0)
            rows, (starts, stops) = rows[is_hit], entries[is_hit, 2:].T
            offsets = ends[rows] - stride * (stored[rows, 3] - starts)
            locations[is_hit] = np.column_stack([shard_ids[rows], offsets, stops - starts])
        return StoredStates(paths, locations, reference.shape[1], reference.dtype)

    def _verify_shards(self, paths: set[Path]) -> bool:
        """Delete the corrupt shards among `paths`, and return whether there were none."""
        with create_progress_bar("Verifying", len(paths)) as bar:
            for path in paths:
                if verify_checksum(path):
                    self._verified.add(path)
                else:
                    path.unlink(missing_ok=True)
                    del self._shards[path]
                bar.update()
        return paths <= self._verified
