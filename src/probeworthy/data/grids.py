"""Rows of cells under a header, as CSV files and spreadsheets both hold them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from probeworthy.data.notices import format_values
from probeworthy.data.spelling import normalize_name
from probeworthy.data.table import Row, Table
from probeworthy.utils.errors import InputError

MAX_HEADER_OFFSET = 20
"""The number of leading rows that are searched for a header."""

_TOTALS = ("total", "totals", "grand_total", "sum")


def find_header_index(grid: Iterable[Sequence[str]], prompt_names: Collection[str]) -> int | None:
    """Return the index of the first row that names a prompt column below nothing but titles."""
    has_title = False
    for index, row in enumerate(islice(grid, MAX_HEADER_OFFSET)):
        cells = [cell for cell in row if cell.strip()]
        names_prompt = any(normalize_name(cell) in prompt_names for cell in cells)
        # In one column, a title cannot be distinguished from a prompt.
        if names_prompt and (len(cells) > 1 or not has_title):
            return index
        if len(cells) > 1:
            break
        has_title = has_title or bool(cells)
    return None


def parse_grid(grid: Iterable[Sequence[str]], title_count: int, remedy: str) -> Table:
    """Return the rows of `grid`, which starts below `title_count` rows of titles.

    `remedy` is the advice for a row whose cell count differs from the header's.
    """
    names: list[str] = []
    rows: dict[int, Row] = {}
    errors: dict[int, str] = {}
    empty_row_count = title_count
    for number, cells in enumerate(grid, title_count + 1):
        if not any(cell.strip() for cell in cells):
            empty_row_count += 1
        elif not names:
            names = _parse_header(cells)
        elif len(cells) < len(names) or any(cell.strip() for cell in cells[len(names) :]):
            errors[number] = (
                f"it has {len(cells)} cell(s) but the header ({format_values(names)}) has "
                f"{len(names)}; {remedy}."
            )
        elif len(names) > 1 and [cell.strip("\ufeff ") for cell in cells[: len(names)]] == names:
            errors[number] = "it repeats the header; remove it."
        else:
            rows[number] = {name: cell for name, cell in zip(names, cells, strict=False) if name}
    if _ends_in_totals(list(rows.values())):
        number, _ = rows.popitem()
        errors[number] = "it looks like a row of totals; remove it, or move it up if it is data."
    return Table(rows, empty_row_count, errors)


def _parse_header(cells: Sequence[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    while not names[-1]:
        names.pop()
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"the header has {format_values(repeated)} more than once; rename one.")
    return names


def _ends_in_totals(rows: list[Row]) -> bool:
    """Whether the last row is "Total", followed only by empty cells and column aggregates."""
    if len(rows) < 2 or len(rows[-1]) < 2:
        return False
    *data_rows, last_row = rows
    filled_names = [name for name, cell in last_row.items() if cell.strip()]
    if not filled_names or normalize_name(last_row[filled_names[0]]).rstrip(":") not in _TOTALS:
        return False
    for name in filled_names[1:]:
        total = _parse_number(last_row[name])
        column = [_parse_number(row[name]) for row in data_rows]
        # A word, or a number that other rows have too, is a label: the prompt is "total".
        if total is None or (total in column and total != sum(filter(None, column))):
            return False
    return True


def _parse_number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").rstrip("% "))
    except ValueError:
        return None
