"""A script that parses a workbook or a Parquet file from stdin under a memory limit.

It is run by `limits.run_unpacking_worker`, and does not import this package.
"""

__lazy_modules__ = ["pyarrow", "pyarrow.parquet", "python_calamine"]

import io
import json
import os
import sys
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import python_calamine

_INTERPRETER_BYTES = 2**27
_MEMORY_EXHAUSTED = 3


def limit_memory(max_bytes: int) -> None:
    if sys.platform == "linux":  # other kernels do not enforce RLIMIT_DATA on mapped memory
        import resource

        _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
        if hard_limit != resource.RLIM_INFINITY:
            max_bytes = min(max_bytes, hard_limit)
        resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, hard_limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def read_sheets(content: bytes) -> dict[str, list[list[str]]]:
    """Return the cells of each sheet that is not empty, from row 1 on."""
    sheets: dict[str, list[list[str]]] = {}
    with python_calamine.load_workbook(io.BytesIO(content)) as workbook:
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            if sheet.start:
                rows = [list(map(format_cell, r)) for r in sheet.to_python(preserve_errors=True)]
                sheets[name] = [[]] * sheet.start[0] + [row if any(row) else [] for row in rows]
    return sheets


def format_cell(cell: Any) -> str:
    """Return the cell as it would be saved in CSV."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return f"{cell:.15g}"  # a spreadsheet's own precision, so 7 does not become 7.0
    return str(getattr(cell, "value", cell))  # an error, such as #N/A, has its text as a value


def count_parquet_rows(content: bytes) -> int:
    """Hold every row in memory at once, as the caller is about to."""
    file = pq.ParquetFile(pa.BufferReader(content), pre_buffer=False)
    batches = file.iter_batches(use_threads=False)
    return len([row for batch in batches for row in batch.to_pylist()])


if __name__ == "__main__":
    parse_content = read_sheets if sys.argv[1] == "workbook" else count_parquet_rows
    limit_memory(_INTERPRETER_BYTES + int(sys.argv[2]))
    try:
        print(json.dumps(parse_content(sys.stdin.buffer.read())))
    except MemoryError:
        os._exit(_MEMORY_EXHAUSTED)
