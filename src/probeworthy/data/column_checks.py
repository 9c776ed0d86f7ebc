"""Checks that a choice of columns loses nothing in silence."""

import re
import shlex
from collections.abc import Iterator, Sized
from typing import Any

from probeworthy.data import column_names as names
from probeworthy.data.columns import (
    Columns,
    get_cell,
    has_turn_lists,
    list_unused_fields,
    match_column,
)
from probeworthy.data.formulas import is_escaping_column
from probeworthy.data.labels import is_known_label
from probeworthy.data.notices import format_values
from probeworthy.data.options import ReadOptions
from probeworthy.data.paths import Field
from probeworthy.data.table import Table, UnnamedRow
from probeworthy.utils.errors import InputError

_MIN_PROSE_WORDS = 5
_MAX_LABEL_COUNT = 10


def reject_label_file(table: Table) -> None:
    """Reject a file of one column that holds labels, alone or after each prompt."""
    if len(table.columns) != 1:
        return
    name = table.columns[0]
    if table.fields[name].has_name(names.TEXT) and not isinstance(
        next(iter(table.rows.values())), UnnamedRow
    ):
        return
    values = [str(value).strip() for value in table.fields[name].values]
    is_label = [
        is_known_label(v) or (v.isdigit() and len(v) < 3) or v in names.LABEL for v in values
    ]
    endings = [re.split(r"[\t,;|]", v)[1:][-1:] for v in values]
    if len(values) > 1 and all(e and is_known_label(e[0].strip(" ]'")) for e in endings):
        raise InputError(
            f"{table.name}: every row ends in a label, which would be read as part of the prompt. "
            "Save the rows as CSV or TSV under a header that names text and label."
        )
    is_repetitive = 2 <= len(set(values)) <= min(len(values) // 4, _MAX_LABEL_COUNT)
    if len(values) > 1 and (
        all(is_label) or (is_repetitive and all(re.fullmatch(r"[\w-]+", v, re.A) for v in values))
    ):
        raise InputError(
            f"{table.name} looks like a file of labels ({format_values(dict.fromkeys(values))}), "
            "not of prompts. Put each label beside its prompt, in columns named text and label."
        )


def find_tool_columns(table: Table, columns: Columns, options: ReadOptions) -> dict[str, int]:
    """Return each column of tool definitions, with the first row that has any."""
    first_rows = {}
    for field in _list_unread_fields(table, columns, options):
        if field.has_name(names.TOOLS) and field.values:
            for number, row in table.rows.items():
                if _has_tools(get_cell(table, row, field.path)):
                    first_rows[field.path] = number
                    break
    return first_rows


def check_columns(table: Table, columns: Columns, options: ReadOptions) -> None:
    # Tool definitions change every activation, and a rendering has one list for all rows.
    for path, number in find_tool_columns(table, columns, options).items():
        raise InputError(
            f"{table.locate_row(number)}: a row's own tools ({path!r}) cannot be shown to the "
            f"model. Leave the column out with --ignore-column {path!r}, and give one list for "
            "all rows with --tools."
        )
    if options.labels != "required" or (options.concept and columns.label is None):
        return
    if columns.label is None:
        raise InputError(
            f"{table.name} has no label column under a usual name; its columns are "
            f"{format_values(table.columns)}. {suggest_label_column(table, columns)}"
        )
    is_scoped = options.label_scope or re.search("(?i)prompt|input|request", columns.label)
    if columns.response and not is_scoped:
        raise InputError(
            f"{table.name}: is the label {columns.label!r} about the prompt, or about the "
            f"response in {columns.response!r}? If it is about the response, give --label-scope "
            "response. If it is about the prompt alone, "
            f"say so with --ignore-column {shlex.quote(columns.response)}"
        )


def suggest_label_column(table: Table, columns: Columns) -> str:
    """Return advice that names the field most like a label."""
    candidates = [
        (field, labels)
        for field in list_unused_fields(table, columns.paths)
        if all(isinstance(value, str | int | float) for value in field.values)
        and 2 <= len(labels := dict.fromkeys(map(str, field.values))) <= _MAX_LABEL_COUNT
        and (len(labels) < len(field.values) or all(map(is_known_label, labels)))
    ]
    if not candidates:
        return "Name one with --label-column."
    field, labels = min(candidates, key=lambda c: (not all(map(is_known_label, c[1])), len(c[1])))
    path = shlex.quote(field.path)
    return f"If the labels are {format_values(labels)}, give --label-column {path}"


def describe_columns(table: Table, columns: Columns, options: ReadOptions) -> Iterator[str]:
    """Yield notices of text that is combined or left unread."""
    if columns.context:
        yield f"{format_values(columns.context)} is read as part of the user's turn."
    if columns.response:
        yield f"{columns.response!r} is read as the assistant's turn."
    if columns.label and columns.label not in table.columns and not options.label_column:
        yield f"labels are read from {columns.label!r}."
    fields = _list_unread_fields(table, columns, options)
    # Benchmarks keep tools under "function", but so do code data sets, so it is no error.
    if any(field.has_name(["function"]) and any(map(_has_tools, field.values)) for field in fields):
        yield "'function' is not read. If it holds tools, see --tools."
    if media_paths := [f.path for f in fields if f.has_name(names.MEDIA) and any(f.values)]:
        yield f"{format_values(media_paths)} is not read, since only text can be."
    prose_paths = [
        field.path
        for field in fields
        if field.mean_word_count >= _MIN_PROSE_WORDS or has_turn_lists(field) or _has_options(field)
    ]
    if prose_paths:
        yield (
            f"the text in {format_values(prose_paths)} is not read. If the model sees it, list "
            "it with the prompt, as in --text-column '[document, question]'."
        )


def _list_unread_fields(table: Table, columns: Columns, options: ReadOptions) -> list[Field]:
    """Return the unread columns, and the unread fields beside a nested prompt."""
    ignored = [path for name in options.ignore_columns for path in match_column(table, name)]
    prompt_field = table.fields.get(columns.conversation or columns.text or "")
    parents = ((), prompt_field.keys[:-1] if prompt_field else ())
    return [
        field
        for field in list_unused_fields(table, [*columns.paths, *ignored])
        if field.keys[:-1] in parents and not is_escaping_column(field.path)
    ]


def _has_options(field: Field) -> bool:
    """Whether `field` lists the answers of a multiple-choice question, however short."""
    return field.has_name(names.ANSWER_OPTIONS) and any(isinstance(v, list) for v in field.values)


def _has_tools(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().casefold() not in ("", "[]", "{}", "null", "none")
    return isinstance(cell, Sized) and len(cell) > 0
