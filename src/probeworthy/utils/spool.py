"""An append-only list of records that spills to disk."""

import weakref
from array import array
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from probeworthy.utils.files import explain_disk_errors

_MAX_MEMORY_BYTES = 2**25


class Spool:
    """A list of byte strings. Beyond 32 MiB they move to a file in `directory`.

    The file has no name, so even a killed process leaves nothing. Use it from one thread.
    """

    def __init__(self, directory: Path) -> None:
        self._directory, self._ends = directory, array("q", [0])
        self._file = SpooledTemporaryFile(_MAX_MEMORY_BYTES, dir=str(directory))  # noqa: SIM115
        weakref.finalize(self, _close_file, self._file)

    def extend(self, records: Iterable[bytes]) -> None:
        with explain_disk_errors(self._directory):
            self._file.seek(self._ends[-1])
            for record in records:
                self._ends.append(self._ends[-1] + self._file.write(record))
            self._file.flush()

    def __getitem__(self, index: int) -> bytes:
        start = self._file.seek(self._ends[index])
        return self._file.read(self._ends[index + 1] - start)


def _close_file(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing retries the write that failed
        file.close()
