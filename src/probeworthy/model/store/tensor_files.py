"""Writing a safetensors file that is larger than memory.

The library writes only tensors that are in memory. `benchmarks/exporting.py` compares the two.
"""

import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from probeworthy.utils.files import write_atomically

_DTYPE_NAMES = {
    torch.int64: "I64",
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
}


class ChunkedTensor(NamedTuple):
    """A tensor, as the chunks that form it along its first axis."""

    dtype: torch.dtype
    shape: Sequence[int]
    chunks: Iterable[Tensor]


def write_tensor_file(
    path: Path, tensors: dict[str, ChunkedTensor], metadata: dict[str, str]
) -> None:
    """Write `tensors` atomically, with one chunk in memory at a time."""
    # The widest dtype goes first, so that every tensor is aligned.
    items = sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize)
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, (dtype, shape, _) in items:
        offsets = [end, end := end + math.prod(shape) * dtype.itemsize]
        header[name] = {"dtype": _DTYPE_NAMES[dtype], "shape": list(shape), "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with write_atomically(path) as staging_path, staging_path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, tensor in items:
            file.writelines(view_bytes(chunk.contiguous()) for chunk in tensor.chunks)


def view_bytes(tensor: Tensor) -> memoryview:
    """Return the memory of a contiguous `tensor`, without a copy."""
    return tensor.view(torch.uint8).numpy().reshape(-1).data
