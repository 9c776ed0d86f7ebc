"""A shard: one safetensors file of entries and their states, named by its checksum.

A shard is immutable, so two runs that write the same one concurrently need no lock.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
import xxhash
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from probeworthy.model.engine.request import Indices
from probeworthy.model.store.entries import COLUMNS
from probeworthy.utils.files import write_atomically


@dataclass(frozen=True)
class Shard:
    """A shard's unverified metadata. Its states start at byte `offset`."""

    path: Path
    entries: Indices
    reference_activations: Tensor
    offset: int

    @classmethod
    def open(cls, path: Path) -> Self:
        with safe_open(path, "pt") as file:  # cloned, so that no memory map stays open
            entries, reference = (file.get_tensor(name).clone() for name in ("entries", "witness"))
        with path.open("rb") as stream:  # the library does not expose byte offsets
            header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
            offset = stream.tell() + header["states"]["data_offsets"][0]
        return cls(path, entries.long().numpy().reshape(-1, len(COLUMNS)), reference, offset)


def write_shard(
    directory: Path, entries: Indices, states: Sequence[Tensor], reference: Tensor
) -> Path:
    tensors = {"entries": torch.tensor(entries), "states": torch.cat(list(states))}
    content = save(tensors | {"witness": reference.contiguous()})
    path = directory / f"{xxhash.xxh3_128_hexdigest(content)}.safetensors"
    with write_atomically(path) as staging_path:
        staging_path.write_bytes(content)
    return path


def verify_checksum(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest() == path.stem
    except FileNotFoundError:
        return False
