"""Cells that a spreadsheet would execute, convert or truncate, and their reversible escaping."""

import re
from typing import Any

from probeworthy.data.records import RECORD_KEYS
from probeworthy.data.table import Row

ESCAPED_COLUMNS = "escaped_columns"
"""Lists a row's escaped cells, so that a prompt's own leading apostrophe is never removed."""

CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f]")
"""What a spreadsheet drops or converts: every C0 control but the tab and the line feed."""

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
# Numbers, dates, times, booleans and error codes. A short integer is saved as it was written.
_TYPED_VALUE = re.compile(
    rf"(?![1-9][0-9]{{0,10}}\Z|0\Z)(?=.{{1,40}}\Z)"
    rf"(?:\s*(?:true|false|#[\w/]+[!?]?)\s*|(?=.*\d)(?:[\W\d]|{_MONTH}|[ap]m|[et])+)\Z",
    re.IGNORECASE,
)
# Excel truncates a cell at 32,767 UTF-16 code units, and a character takes up to two.
_MAX_CELL_BYTES, _CHUNK_LENGTH = 2 * 32_766, 16_000
_CONTINUATION = re.compile(r"(text|messages)_continued_\d+")


def escape_formulas(record: dict[str, Any]) -> dict[str, Any]:
    """Return `record` with an apostrophe before each cell that could start a formula."""
    return _escape_matches(record, _FORMULA)


def escape_for_editing(record: dict[str, Any]) -> dict[str, Any]:
    """Return `record` in a form that opening and saving in a spreadsheet does not change."""
    record = dict(record)
    for name in ("text", "messages"):
        cell = record.get(name) or ""
        if len(cell.encode("utf-16-le")) > _MAX_CELL_BYTES:
            for index, start in enumerate(range(0, len(cell), _CHUNK_LENGTH)):
                column = f"{name}_continued_{index}" if index else name
                record[column] = cell[start : start + _CHUNK_LENGTH]
    return _escape_matches(record, _FORMULA, _TYPED_VALUE)


def unescape_row(row: Row) -> Row:
    """Invert either kind of escaping. Rows that were not exported are returned unchanged."""
    if not row.keys() > RECORD_KEYS:
        return row
    escaped_names = str(row.get(ESCAPED_COLUMNS) or "").split()
    cells: dict[str, Any] = {}
    for name, cell in row.items():
        if name in escaped_names and isinstance(cell, str):
            cell = cell.removeprefix("'")
        if match := _CONTINUATION.fullmatch(name):
            cells[match[1]] = f"{cells.get(match[1]) or ''}{cell or ''}"
        elif name != ESCAPED_COLUMNS:
            cells[name] = cell
    return cells


def _escape_matches(record: dict[str, Any], *patterns: re.Pattern[str]) -> dict[str, Any]:
    escaped = {
        name: f"'{cell}"
        for name, cell in record.items()
        if isinstance(cell, str) and any(pattern.match(cell) for pattern in patterns)
    }
    return {**record, **escaped, ESCAPED_COLUMNS: " ".join(escaped)} if escaped else record


def is_escaping_column(name: str) -> bool:
    """Whether `name` is a column that escaping adds."""
    return name == ESCAPED_COLUMNS or bool(_CONTINUATION.fullmatch(name))
