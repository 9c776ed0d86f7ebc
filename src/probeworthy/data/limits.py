"""Bounds on how far a file may expand, since a small one can encode more than memory holds."""

import gzip
import io
import os
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from probeworthy.utils.errors import InputError

MAX_UNPACKED_BYTES = 2**30
ROW_BYTES = 600
"""The estimated memory of one parsed row, without its text."""

_VALUE_BYTES = 60
_BASE_BUDGET_BYTES = 2**27
_MAX_EXPANSION_RATIO = 200
_CHUNK_BYTES = 2**20
_VALUE_SEPARATORS = b",;\t|[{<"
_WORKER = Path(__file__).with_name("unpacking_worker.py")
_MEMORY_EXHAUSTED = 3


def check_expansion(memory_bytes: int, file_bytes: int) -> None:
    """Reject a file of `file_bytes` whose contents take an estimated `memory_bytes`."""
    if memory_bytes > _compute_budget(file_bytes):
        raise _make_expansion_error()


def decompress_gzip(content: bytes) -> bytes:
    source = io.BytesIO(content)
    chunks, memory_bytes, unpacked_bytes = [], 0, 0
    for chunk in _read_chunks(gzip.GzipFile(fileobj=source)):
        chunks.append(chunk)
        memory_bytes += _estimate_memory(chunk)
        unpacked_bytes += len(chunk)
        # The budget grows with the input consumed, so a large bomb stops as early as a small one.
        check_expansion(memory_bytes, source.tell())
        _check_unpacked_size(unpacked_bytes)
    return b"".join(chunks)


def open_archive(content: bytes) -> zipfile.ZipFile:
    """Open a zip file, once its members are known to have their declared sizes and to fit."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        declared_bytes = sum(member.file_size for member in archive.infolist())
        _check_unpacked_size(declared_bytes)
        check_expansion(declared_bytes, len(content))
        for member in archive.infolist():
            for _ in _read_chunks(archive.open(member)):  # raises if the checksum differs
                pass
    except InputError:
        raise
    except Exception as error:  # each compression method has its own exception types
        raise InputError(f"this is not a readable workbook or archive ({error}).") from None
    return archive


def check_text_expansion(content: bytes, file_bytes: int, spent_bytes: int = 0) -> int:
    """Check unpacked text against the budget, and return the estimated memory spent so far."""
    spent_bytes += _estimate_memory(content)
    check_expansion(spent_bytes, file_bytes)
    return spent_bytes


def run_unpacking_worker(file_format: str, content: bytes, file_bytes: int) -> bytes:
    """Parse `content` in a process with limited memory, and return what that process prints.

    Native parsers expand dictionaries, shared strings and sparse ranges without any bound.
    """
    result = subprocess.run(
        [sys.executable, "-P", _WORKER, file_format, str(2 * _compute_budget(file_bytes))],
        input=content,
        capture_output=True,
        check=False,
        env=os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"},
    )
    # Rust aborts the process when an allocation fails.
    if result.returncode == _MEMORY_EXHAUSTED or result.returncode < 0:
        raise _make_expansion_error()
    if result.returncode:
        reason = result.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise InputError(f"this is not a readable {file_format} ({reason}).")
    return result.stdout


def _compute_budget(file_bytes: int) -> int:
    return _BASE_BUDGET_BYTES + _MAX_EXPANSION_RATIO * file_bytes


def _estimate_memory(text: bytes) -> int:
    value_count = len(text) - len(text.translate(None, _VALUE_SEPARATORS))
    row_count = max(text.count(b"\n"), text.count(b"\r"))
    return len(text) + _VALUE_BYTES * value_count + ROW_BYTES * row_count


def _read_chunks(file: IO[bytes] | gzip.GzipFile) -> Iterator[bytes]:
    try:
        with file:
            yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the file cannot be read ({error}).") from None


def _check_unpacked_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes; "
            "split it, or store it uncompressed."
        )


def _make_expansion_error() -> InputError:
    return InputError(
        f"it unpacks to more than the limit of {_MAX_EXPANSION_RATIO} times its size; "
        "if it is genuine, save it as uncompressed CSV or JSON Lines."
    )
