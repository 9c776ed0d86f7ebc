"""CSV and other delimited text. Every cell stays the string that was written."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from threading import Lock
from typing import NamedTuple

from probeworthy.data.cells import MAX_CHARACTERS, TOO_LONG
from probeworthy.data.grids import MAX_HEADER_OFFSET, find_header_index, parse_grid
from probeworthy.data.table import Table
from probeworthy.utils.errors import InputError

_DELIMITERS = ",\t;|"
_QUOTING = 'put "quotes" around any text that holds a delimiter, a line break or a (doubled) quote'
_FIELD_LIMIT_LOCK = Lock()


class Header(NamedTuple):
    delimiter: str
    line_index: int


def find_header(text: str, prompt_names: Collection[str], preferred: str) -> Header | None:
    """Return the first line that names a prompt column. The `preferred` delimiter wins ties."""
    lines = list(islice(io.StringIO(text[:100_000], newline=""), MAX_HEADER_OFFSET))
    headers = []
    for delimiter in dict.fromkeys(preferred + _DELIMITERS):
        grid = (next(csv.reader([line], delimiter=delimiter)) for line in lines)
        if (index := find_header_index(grid, prompt_names)) is not None:
            headers.append(Header(delimiter, index))
    return min(headers, key=lambda header: header.line_index, default=None)


def guess_header(text: str) -> Header:
    """Return the first line as the header, with the delimiter that it has most of."""
    return Header(max(_DELIMITERS, key=text.lstrip().partition("\n")[0].count), 0)


def parse_delimited(text: str, header: Header) -> Table:
    # If every line break is CRLF, an editor or git has converted those inside cells as well.
    if text.count("\r\n") == text.count("\n"):
        text = text.replace("\r\n", "\n")
    remedy = f"start the file with its header, and {_QUOTING}"
    with _raise_field_limit():
        return parse_grid(_read_records(text, header), header.line_index, remedy)


@contextmanager
def _raise_field_limit() -> Iterator[None]:
    """The csv module has only a process-wide limit, so it is restored afterwards."""
    with _FIELD_LIMIT_LOCK:
        previous_limit = csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
        try:
            yield
        finally:
            csv.field_size_limit(previous_limit)


def _read_records(text: str, header: Header) -> Iterator[list[str]]:
    lines = islice(io.StringIO(text, newline=""), header.line_index, None)
    header_line = next(lines, "")
    # A header that has a space after each delimiter shows that the space is no part of a cell.
    is_spaced = header_line.count(f"{header.delimiter} ") == header_line.count(header.delimiter) > 0
    is_spaced = is_spaced and not header_line.startswith(" ")
    reader = csv.reader(
        chain([header_line], lines),
        delimiter=header.delimiter,
        skipinitialspace=is_spaced,
        strict=True,  # or one stray quote would merge all the rows after it
    )
    number = header.line_index
    try:
        for cells in reader:
            number += 1
            yield cells
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(f"row {number + 1}: {TOO_LONG}") from None
        raise InputError(f"row {number + 1} cannot be read ({error}); {_QUOTING}.") from None
