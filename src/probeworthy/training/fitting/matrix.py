"""A matrix that is iterated over many times, and may be larger than memory."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from io import BufferedRandom
from tempfile import TemporaryFile

import torch
from torch import Tensor

from probeworthy.utils.cache import get_store_root, make_private_directory
from probeworthy.utils.files import explain_disk_errors

_BLOCK_BYTES = 2**23
_MAX_MEMORY_BYTES = 2**30
_GPU_BLOCK_BYTES = 2**28  # on smaller blocks, kernel launches would dominate


@dataclass
class BlockMatrix:
    """Float32 blocks of rows, of which the first are `in_memory` and any others are in `file`."""

    slices: list[slice] = field(default_factory=list)
    in_memory: list[Tensor] = field(default_factory=list)
    file: BufferedRandom | None = None

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield each block with its rows. A block is valid until the next is yielded."""
        yield from zip(self.slices, self.in_memory, strict=False)
        if self.file:
            self.file.seek(0)
            first = self.in_memory[0]
            buffer = torch.empty(
                max(rows.stop - rows.start for rows in self.slices), first.shape[1]
            )
            for rows in self.slices[len(self.in_memory) :]:
                block = buffer[: rows.stop - rows.start]
                self.file.readinto(block.numpy().data)
                yield rows, block.to(first.device)


@contextmanager
def open_block_matrix(chunks: Iterable[Tensor], device: torch.device) -> Iterator[BlockMatrix]:
    """Join [rows, columns] chunks into one matrix, which stays on `device` as far as it fits.

    The rest goes to an unnamed file, which not even a killed process leaves behind.
    """
    remaining_bytes, block_bytes = _MAX_MEMORY_BYTES, _BLOCK_BYTES
    if device.type == "cuda":
        remaining_bytes = max(torch.cuda.mem_get_info(device)[0] // 2, 1)
        block_bytes = _GPU_BLOCK_BYTES
    matrix, row_count = BlockMatrix(), 0
    with explain_disk_errors(get_store_root()), ExitStack() as stack:
        for block in _join_blocks(chunks, block_bytes):
            matrix.slices.append(slice(row_count, row_count := row_count + len(block)))
            if remaining_bytes > 0:
                matrix.in_memory.append(block)
                remaining_bytes -= block.nbytes
                continue
            if not matrix.file:
                directory = make_private_directory(get_store_root())
                matrix.file = stack.enter_context(TemporaryFile(dir=directory))
            matrix.file.write(block.cpu().numpy().data)
        yield matrix


def _join_blocks(chunks: Iterable[Tensor], block_bytes: int) -> Iterator[Tensor]:
    pending, size = [], 0
    for chunk in chunks:
        pending.append(chunk)
        if (size := size + chunk.nbytes) >= block_bytes:
            yield torch.cat(pending)
            pending, size = [], 0
    if pending:
        yield torch.cat(pending)
