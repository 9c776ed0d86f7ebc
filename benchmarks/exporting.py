"""Peak memory of an export by `write_tensor_file` and by safetensors' `save_file`."""

import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from harness import create_parser, print_header, print_row
from safetensors.torch import save_file

from probeworthy.model.store.tensor_files import ChunkedTensor, write_tensor_file

CHUNK_SHAPE = (256, 1024)  # 1 MiB in float32


def measure_peak_growth(writer, mebibytes):
    """Return the growth in MiB of this process's peak memory, on Linux, while `writer` runs."""
    chunks = (torch.rand(CHUNK_SHAPE) for _ in range(mebibytes))
    shape = (mebibytes * CHUNK_SHAPE[0], CHUNK_SHAPE[1])
    initial_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "states.safetensors")
        if writer == "save_file":
            states = torch.empty(shape)
            for destination, chunk in zip(states.split(CHUNK_SHAPE[0]), chunks, strict=True):
                destination.copy_(chunk)
            save_file({"states": states}, path)
        else:
            write_tensor_file(path, {"states": ChunkedTensor(torch.float32, shape, chunks)}, {})
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_peak) // 1024


def main(arguments=None):
    parser = create_parser(__doc__)
    parser.add_argument("--mebibytes", type=int, default=1024, help="size of the export")
    size = parser.parse_args(arguments).mebibytes
    print_header("writer", "export, MiB", "peak memory growth, MiB")
    for writer in ("write_tensor_file", "save_file"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            print_row(writer, size, pool.submit(measure_peak_growth, writer, size).result())


if __name__ == "__main__":
    main()
