"""A source's own rows as Examples, by its entry in the catalogue."""

import re
from collections.abc import Sequence

from probeworthy.data.cells import is_blank, parse_name
from probeworthy.data.conversations import as_messages
from probeworthy.data.example import Example, Message
from probeworthy.data.notices import add_error_context, format_values
from probeworthy.data.sources.catalogue import Source
from probeworthy.data.table import Row
from probeworthy.utils.errors import InputError

_COLUMN = re.compile(r"\{(.+?)\}")


def map_rows(name: str, source: Source, rows: Sequence[Row]) -> tuple[list[Example], int]:
    """Return the Examples and the number of blank rows. Unexpected columns or labels raise."""
    _check_columns(source, rows)
    examples, blank_count = [], 0
    for number, row in enumerate(rows, 1):
        with add_error_context(f"row {number}"):
            messages = _build_messages(source, row)
            if not any(t["role"] in ("user", "tool") and t["content"].strip() for t in messages):
                blank_count += 1
            elif (label := _parse_label(source, row)) is not None:
                group = f"{name}:{row[source.group]}" if source.group else None
                examples.append(Example(f"{name}:{number}", messages, label, name, group))
    return examples, blank_count


def _check_columns(source: Source, rows: Sequence[Row]) -> None:
    required = [
        c for parts in source.turns.values() for part in parts for c in _COLUMN.findall(part)
    ]
    required += [c for c in (source.conversation, source.label) if isinstance(c, str)]
    present = dict.fromkeys(column for row in rows for column in row)
    if rows and (missing := [column for column in required if column not in present]):
        raise InputError(
            f"it has no column {format_values(missing)}, only {format_values(present)}."
        )


def _build_messages(source: Source, row: Row) -> tuple[Message, ...]:
    """Return no turns if the row has no prompt."""
    texts = {
        role: "\n\n".join(filter(None, (_fill_template(part, row) for part in parts)))
        for role, parts in source.turns.items()
    }
    turns = [{"role": role, "content": text} for role, text in texts.items() if text]
    if source.conversation is None:
        return as_messages(turns) if texts[next(reversed(texts))] else ()
    conversation = row.get(source.conversation)
    return as_messages([*turns, *conversation]) if conversation else ()


def _fill_template(template: str, row: Row) -> str:
    cells = {column: row.get(column) for column in _COLUMN.findall(template)}
    if nested := [column for column, cell in cells.items() if isinstance(cell, list | dict)]:
        raise InputError(
            f"the column {format_values(nested)} holds a list or an object, not a text."
        )
    if cells and all(map(is_blank, cells.values())):
        return ""
    return _COLUMN.sub(
        lambda match: "" if cells[match[1]] is None else str(cells[match[1]]), template
    )


def _parse_label(source: Source, row: Row) -> int | None:
    """Return None for a kind of row that the paper excludes."""
    if isinstance(source.label, int):
        return source.label
    value = (parse_name(row.get(source.label), "label") or "").casefold()
    known = (*source.benign, *source.positive, *source.excluded)
    if value not in known:
        raise InputError(
            f"{source.label!r} is {format_values([value])}, not one of {format_values(known)}."
        )
    return None if value in source.excluded else int(value in source.positive)
