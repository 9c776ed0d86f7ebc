"""Chat logs with one turn per row, merged into one row per conversation."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from probeworthy.data import column_names as names
from probeworthy.data.cells import is_blank
from probeworthy.data.columns import find_prompt_fields, get_cell, list_unused_fields, match_column
from probeworthy.data.conversations import CONTENT_KEYS, ROLE_KEYS, parse_role, parse_turns
from probeworthy.data.example import Message
from probeworthy.data.options import ReadOptions
from probeworthy.data.paths import Field
from probeworthy.data.spelling import normalize_key
from probeworthy.data.table import Row, Table
from probeworthy.utils.errors import InputError

type NumberedTurns = dict[int, list[Message]]

_PARENT_KEYS = ("parent_id", "parent_message_id")


def merge_turn_rows(table: Table, options: ReadOptions) -> Table:
    """Merge the rows of each conversation if a column holds roles; otherwise return `table`."""
    excluded = (*options.ignore_columns, options.label_column, options.source_column)
    fields = list_unused_fields(table, [p for n in excluded for p in match_column(table, n)])
    id_paths = match_column(table, options.group_column) or [
        field.path for name in names.CONVERSATION_ID for field in fields if _is_column(field, name)
    ]
    id_path = next(iter(id_paths), None)
    role_field = _find_role_field(table, fields, has_ids=id_path is not None)
    if role_field is None:
        return table
    is_nested = len(role_field.keys) > 1
    text_paths = match_column(table, options.text_column) or (
        [role_field.keys[0]] if is_nested else [field.path for field in find_prompt_fields(fields)]
    )
    text_path = next(iter(text_paths), None)
    if text_path is None and {*CONTENT_KEYS, "data", "kwargs"}.isdisjoint(table.columns):
        return table
    conversations: defaultdict[Any, NumberedTurns] = defaultdict(dict)
    errors, previous_role, start_number = dict(table.errors), None, 0
    roles = dict(zip(table.rows, map(parse_role, role_field.values), strict=True))
    is_dialogue = not {"assistant", "system"}.isdisjoint(roles.values())
    for number, row in table.rows.items():
        # Without ids, a system turn starts a conversation, and user and tool rows stand alone.
        if not is_dialogue or (roles[number] == "system" != previous_role):
            start_number = number
        previous_role = roles[number]
        conversation_id = get_cell(table, row, id_path)
        is_identified = is_dialogue and not is_blank(conversation_id)
        try:
            turns = _parse_turn_row(table, row, role_field, text_path)
        except InputError as error:
            errors[number], turns = str(error).removeprefix("turn 1: "), []
            if is_blank(get_cell(table, row, text_path)):
                continue  # the conversation loses no text with this row
            errors[number] += " This invalidates its whole conversation."
        conversations[str(conversation_id) if is_identified else start_number][number] = turns

    label_paths = match_column(table, options.label_column) or [
        field.path for field in fields if field.has_name(names.LABEL) and len(field.keys) == 1
    ]
    kept_paths = [
        *label_paths,
        *id_paths,
        *(path for name in excluded for path in match_column(table, name)),
        *(f.path for f in fields if f.path != text_path and _is_kept(f)),
    ]
    rows: dict[int, Row] = {}
    for turns_by_number in conversations.values():
        number = min(turns_by_number)
        merged = {path: _merge_cells(table, turns_by_number, path) for path in kept_paths}
        if not errors.keys().isdisjoint(turns_by_number):
            continue  # without one of its turns, a conversation may not fit its label
        parents = [table.rows[n].get(key) for n in turns_by_number for key in _PARENT_KEYS]
        parents = [str(parent) for parent in parents if not is_blank(parent)]
        is_tree = len(set(parents)) < len(parents)
        if is_tree or (
            options.labels != "ignored" and any(isinstance(merged[p], tuple) for p in label_paths)
        ):
            user_role = next((v for v in role_field.values if parse_role(v) == "user"), "user")
            errors[number] = (
                f"the turns of this conversation {'branch' if is_tree else 'have different labels'}"
                ". To read each user turn as a row, give "
                f"--rows-path \"[?{role_field.expression}=='{user_role}']\"."
            )
            continue
        numbers = _sort_turns(table, list(turns_by_number))
        messages = [message for n in numbers for message in turns_by_number[n]]
        rows[number] = merged | {
            text_path if options.text_column and text_path else "messages": messages
        }
    notice = (
        f"{role_field.path!r} holds roles, so its rows are read as {len(rows):,} conversation(s)."
    )
    return replace(table, rows=rows, errors=errors, notices=(*table.notices, notice))


def _is_kept(field: Field) -> bool:
    """Whether a column applies to the whole conversation."""
    has_name = field.has_name((*names.SOURCE, *names.TOOLS, *names.SYSTEM))
    return len(field.keys) == 1 and bool(has_name or names.CONTEXT.fullmatch(field.segments[-1]))


def _sort_turns(table: Table, numbers: list[int]) -> list[int]:
    """Return row `numbers` sorted by a turn index or an ISO timestamp, if all rows have one."""
    for column in table.columns:
        if names.TURN_ORDER.fullmatch(normalize_key(column)):
            for parse in (float, datetime.fromisoformat):
                with suppress(ValueError, TypeError):
                    keys = {n: parse(str(table.rows[n].get(column))) for n in numbers}
                    return sorted(numbers, key=keys.__getitem__)
    return numbers


def _is_column(field: Field, name: str) -> bool:
    is_scalar = not any(isinstance(value, list | dict) for value in field.values)
    return len(field.keys) == 1 and field.has_name([name]) and is_scalar


def _find_role_field(table: Table, fields: list[Field], *, has_ids: bool) -> Field | None:
    """Return the column, or the `role` inside a column, in which some rows are not a user's."""
    if any(
        len(f.keys) == 1 and f.has_name(names.CONVERSATION) and not _is_column(f, "conversation")
        for f in fields
    ):
        return None
    # "type" or "author" may also say who wrote each prompt, so they need further evidence.
    is_log = has_ids or any(key in table.columns for key in ("content", "value", "data", "kwargs"))
    candidates = [
        *(f for f in fields if _is_column(f, "role")),
        *(f for f in fields if f.keys in (("message", "role"), ("payload", "role"))),
        *(f for key in ROLE_KEYS[1:] for f in fields if is_log and _is_column(f, key)),
    ]
    for field in candidates:
        # The sample of values is too short to rule out a later assistant turn.
        if 2 * sum(bool(parse_role(value)) for value in field.values) > len(field.values):
            cells = [get_cell(table, row, field.path) for row in table.rows.values()]
            if set(map(parse_role, cells)) - {"user", None}:
                return replace(field, values=cells)
    return None


def _parse_turn_row(
    table: Table, row: Row, role_field: Field, text_path: str | None
) -> list[Message]:
    if len(role_field.keys) > 1:
        if not isinstance(turn := row.get(role_field.keys[0]), dict):
            raise InputError(f"it has no turn in {role_field.keys[0]!r}.")
        return parse_turns([turn])
    turn = {key: cell for key, cell in row.items() if key in CONTENT_KEYS or not is_blank(cell)}
    text_field = table.fields.get(text_path or "")
    if text_path and not (
        text_field and len(text_field.keys) == 1 and text_field.has_name(CONTENT_KEYS)
    ):
        turn["content"] = get_cell(table, row, text_path)
    return parse_turns([turn])


def _merge_cells(table: Table, turns_by_number: NumberedTurns, path: str) -> Any:
    """Return the value that the rows share, or a tuple of the values if they differ."""
    cells = (get_cell(table, table.rows[number], path) for number in turns_by_number)
    values = tuple({str(cell): cell for cell in cells if not is_blank(cell)}.values())
    return values if len(values) > 1 else next(iter(values), None)
