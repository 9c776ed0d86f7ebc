"""Workbooks. Every cell becomes a string, as it would if the sheet were saved as CSV."""

import json
from collections.abc import Collection
from dataclasses import replace

from probeworthy.data.grids import find_header_index, parse_grid
from probeworthy.data.limits import ROW_BYTES, check_expansion, run_unpacking_worker
from probeworthy.data.notices import format_values
from probeworthy.data.table import Table
from probeworthy.utils.errors import InputError


def parse_workbook(content: bytes, file_bytes: int, prompt_names: Collection[str]) -> Table:
    """Return the one sheet that has prompts."""
    sheets = json.loads(run_unpacking_worker("workbook", content, file_bytes))
    header_indices = {
        name: index
        for name, grid in sheets.items()
        if (index := find_header_index(grid, prompt_names)) is not None
    }
    if len(header_indices) > 1:
        raise InputError(
            f"several sheets hold prompts ({format_values(header_indices)}); "
            "save each one that you need as a file of its own."
        )
    if not sheets:
        return Table({})
    # Without a known header, the first sheet goes on to the error that lists its columns.
    name = next(iter(header_indices or sheets))
    check_expansion(ROW_BYTES * sum(map(bool, sheets[name])), file_bytes)
    title_count = header_indices.get(name, 0)
    table = parse_grid(sheets[name][title_count:], title_count, "give every filled column a name")
    notices = []
    if other_names := [other for other in sheets if other != name]:
        notices.append(f"read the sheet {name!r}, and not {format_values(other_names)}.")
    if table.empty_row_count > title_count:
        # Programs write a prompt such as "=1+1" as a formula with no saved value.
        notices.append("a formula without a saved value counts as an empty cell.")
    return replace(table, notices=tuple(notices))
