"""Rows as a file holds them, before their columns are interpreted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from probeworthy.data.paths import Field, collect_fields

type Row = Mapping[str, Any]


@dataclass(frozen=True)
class Table:
    """The rows of one file, keyed by the number that an editor or a spreadsheet shows."""

    rows: dict[int, Row]
    empty_row_count: int = 0
    """Empty rows, and titles above the header."""
    errors: dict[int, str] = field(default_factory=dict)
    """Why each invalid row, by number, could not be parsed."""
    document: Any = None
    """A file's only JSON or YAML value, if that is an object: the rows may lie inside it."""
    name: str = "data"
    source: str = "data"
    notices: tuple[str, ...] = ()

    @cached_property
    def fields(self) -> dict[str, Field]:
        """The columns by name, and the values nested in them by JMESPath."""
        return collect_fields(list(self.rows.values()))

    @cached_property
    def columns(self) -> list[str]:
        return [path for path, field in self.fields.items() if len(field.keys) == 1]

    def locate_row(self, number: int) -> str:
        return f"{self.name}, row {number}"


class UnnamedRow(dict[str, Any]):
    """A bare value, which the file did not itself name as `text`."""


def to_row(value: Any) -> Row:
    """Return a record as it is, and a bare text or conversation as a record of one column."""
    if isinstance(value, Mapping):
        return {str(key): cell for key, cell in value.items()}
    return UnnamedRow(text=value)
