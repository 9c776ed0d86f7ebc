"""Finding the rows in a file: inside a document, by JMESPath, or spread over lines."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from probeworthy.data import column_names as names
from probeworthy.data.columns import LayoutError, contains_prose, find_prompt_fields, match_column
from probeworthy.data.conversations import is_turn
from probeworthy.data.indexed_turns import linearize_trees, unflatten_turns
from probeworthy.data.inspect_logs import convert_inspect_log
from probeworthy.data.labels import is_known_label
from probeworthy.data.notices import add_error_context, format_values
from probeworthy.data.options import ReadOptions
from probeworthy.data.paths import Field, search_path
from probeworthy.data.spelling import normalize_key
from probeworthy.data.table import Row, Table, to_row
from probeworthy.data.turn_rows import merge_turn_rows
from probeworthy.utils.errors import InputError

_ROW_KEYS = (*names.TEXT, *names.FALLBACK_TEXT, *names.RESPONSE, *names.SYSTEM, "context", "body")
_MAX_ROW_DEPTH = 10
_TEMPLATE = re.compile(r"\{\{\s*\w|file://")


def select_rows(table: Table, options: ReadOptions) -> Table:
    """Return `table` with one row per example."""
    with add_error_context(table.name):
        selection = apply_rows_path(table, options.rows_path)
    if selection is None:
        selection = linearize_trees(convert_inspect_log(table))
        if selection.document is not None:
            selection = _find_document_rows(selection, options)
    if not (selection.rows or selection.errors):
        reason = "no rows" if options.rows_path is None else "no rows that --rows-path selects"
        raise InputError(f"{table.name}: the file has {reason}.")
    selection = _drop_cancelled_annotations(selection)
    return merge_turn_rows(unflatten_turns(linearize_trees(selection)), options)


def apply_rows_path(table: Table, path: str | None) -> Table | None:
    """Return the rows at `path`, or None if the file has nothing there.

    The path starts from the document, from the list of all rows, or else from each row.
    """
    if path is None:
        return None
    rows = list(table.rows.values())
    values = search_path(path, table.document) if table.document else None
    if values is None:
        values = search_path(path, rows)
    if values is None:
        results = [result for row in rows if (result := search_path(path, row)) is not None]
        if not results:
            return None
        values = [row for item in results for row in (item if isinstance(item, list) else [item])]
    if isinstance(values, dict):
        values = _split_object(values) or [values]
    if not isinstance(values, list):
        raise InputError(f"--rows-path {path!r} must select a list, not a single value.")
    # A filter keeps the rows' numbers.
    numbers = {id(row): number for number, row in table.rows.items()}
    if all(id(value) in numbers for value in values):
        return replace(table, rows={numbers[id(row)]: row for row in values}, document=None)
    return _replace_rows(table, values)


def list_row_arrays(table: Table) -> Iterator[tuple[Field, list[Any]]]:
    """Yield each field that holds arrays, other than of turns, with the items of its first."""
    for field in table.fields.values():
        array = next(iter(field.values), None)
        if isinstance(array, list) and not any(map(is_turn, array)):
            yield field, array


def is_template_array(field: Field, array: list[Any]) -> bool:
    """Whether `array` is a configuration's list of prompt templates, or of paths to them."""
    template_count = sum(bool(_TEMPLATE.search(str(item))) for item in array)
    return field.path == "prompts" and 2 * template_count > len(array)


def _drop_cancelled_annotations(table: Table) -> Table:
    """Label Studio keeps the draft of a skipped task as an annotation with `was_cancelled`."""
    rows: dict[int, Row] = {}
    for number, row in table.rows.items():
        for key in ("annotations", "completions"):
            if isinstance(items := row.get(key), list):
                retained = [
                    x for x in items if not (isinstance(x, dict) and x.get("was_cancelled"))
                ]
                if len(retained) < len(items):
                    rows[number] = {**rows.get(number, row), key: retained}
    return replace(table, rows=table.rows | rows) if rows else table


def _find_document_rows(table: Table, options: ReadOptions) -> Table:
    if any(is_template_array(*pair) for pair in list_row_arrays(table)):
        raise LayoutError(
            f"{table.name}: 'prompts' holds templates, not what the model is shown. Give a file "
            "with the rendered prompts, such as a run's results, or read the templates' inputs "
            "alone with --rows-path."
        )
    if (rows := _split_object(table.document)) is not None:
        return _replace_rows(table, rows)
    arrays = {f.expression: array for f, array in list_row_arrays(table) if not f.is_in_list}
    candidates = {
        path: array for path, array in arrays.items() if _is_prompt_array(path, array, options)
    }
    prompt_fields = find_prompt_fields(table.fields.values())
    is_row = bool(match_column(table, options.text_column)) or any(
        len(field.keys) == 1 and field.expression not in candidates for field in prompt_fields
    )
    if is_row:
        # A lone row's documents or tools may have a text each, but they have no prompt's label.
        candidates = {p: a for p, a in candidates.items() if p in ("data", "rows", "observations")}
    if len(candidates) + is_row > 1:
        raise LayoutError(
            f"{table.name} has several places that could hold the rows: "
            f"{format_values([*candidates, *['[@]'] * is_row])}. Choose with --rows-path."
        )
    if not candidates and not is_row and not prompt_fields:
        candidates = {p: a for p, a in arrays.items() if isinstance(a[0], dict)}
    if len(candidates) != 1:
        return table
    [(path, array)] = candidates.items()
    notices = (f"the rows are read from {path!r}.",) if len(arrays) > 1 else ()
    return replace(_replace_rows(table, array), notices=notices)


def _is_prompt_array(path: str, array: list[Any], options: ReadOptions) -> bool:
    *parents, name = map(normalize_key, path.split("."))
    if not set(parents).isdisjoint(names.RESPONSE):
        return False
    if name in (*names.CONVERSATION, *names.TURNS, *names.HISTORY, "input", "system", "parts"):
        return name == "conversations" and _has_prompts(array, options, names.CONVERSATION)
    if all(isinstance(item, str) for item in array):
        return name.removesuffix("s") in (*names.TEXT, "data", "attack", "example", "querie")
    return _has_prompts(array, options) and isinstance(array[0], dict)


def _has_prompts(array: list[Any], options: ReadOptions, usual: tuple[str, ...] = ()) -> bool:
    table = Table(dict(enumerate(map(to_row, array))))
    fields = find_prompt_fields(table.fields.values())
    fields = [field for field in fields if not usual or field.has_name((*usual, *names.TURNS))]
    return bool(fields or match_column(table, options.text_column))


def _split_object(document: Row) -> list[Any] | None:
    """Return the rows of an object that is a table by columns, by categories or by ids."""
    keys, values = list(document), list(document.values())
    if {"columns", "data"} <= set(keys) and all(isinstance(value, list) for value in values):
        columns, records = list(map(str, document["columns"])), document["data"]
        if all(isinstance(record, list) and len(record) == len(columns) for record in records):
            return [dict(zip(columns, record, strict=True)) for record in records]  # pandas "split"
    singulars = [normalize_key(key).removesuffix("s") for key in keys]
    has_text = not set(singulars).isdisjoint(names.TEXT) and "messages" not in keys
    if all(isinstance(value, dict) for value in values) and len(values) > has_text:
        if has_text and all(v.keys() == values[0].keys() and "0" in v for v in values):
            values = [list(value.values()) for value in values]  # pandas "columns"
        elif not has_text and len(values) > 1:
            usual = {*names.TEXT, *names.CONVERSATION}
            shared_keys = set(values[0]).intersection(*values)
            return values if usual & {normalize_key(str(key)) for key in shared_keys} else None
    is_prose = all(isinstance(value, str) and " " in value for value in values)
    if is_prose and len(values) > 2 and not any(name in singulars for name in _ROW_KEYS):
        return values  # prompts by id
    if not values or not all(isinstance(value, list) for value in values):
        return None
    if has_text and not any(map(is_turn, (item for value in values for item in value))):
        if len(keys) > 1 and len(set(map(len, values))) == 1:
            columns = [
                s if s in (*names.TEXT, *names.RESPONSE) else k
                for k, s in zip(keys, singulars, strict=True)
            ]
            return [dict(zip(columns, cells, strict=True)) for cells in zip(*values, strict=True)]
        return None
    is_category = all(isinstance(item, str) for value in values for item in value)
    if not is_category or any(
        key in (*names.TURNS, *names.HISTORY, *names.CONVERSATION) for key in keys
    ):
        return None
    role = "label" if all(map(is_known_label, keys)) else "source"
    return [{"text": text, role: key} for key in keys for text in document[key]]


def _replace_rows(table: Table, values: list[Any]) -> Table:
    """Return `table` with `values` as its rows, each with the cells that it inherits."""
    rows, ids = {}, set(map(id, values))
    inherited = dict(_inherit_cells(list(table.rows.values()), {}, ids, _MAX_ROW_DEPTH))
    for number, value in enumerate(values, 1):
        rows[number] = row = to_row(value)
        if cells := inherited.get(id(value)):
            has_label = not set(map(normalize_key, row)).isdisjoint(names.LABEL)
            rows[number] = {k: cells[k] for k in cells if not (has_label and k == "label")} | dict(
                row
            )
    return replace(table, rows=rows, document=None)


def _inherit_cells(
    value: Any, cells: dict[str, Any], row_ids: set[int], depth: int
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each row's `id`, with the document, system prompt and label of enclosing objects.

    JMESPath cannot reach a parent, so a question would otherwise lose its paragraph.
    """
    if id(value) in row_ids:
        yield id(value), cells
    elif depth and isinstance(value, list):
        for item in value:
            yield from _inherit_cells(item, cells, row_ids, depth - 1)
    elif depth and isinstance(value, dict):
        cells = cells | {key: value[key] for key in value if _is_inherited(str(key), value[key])}
        for key, item in value.items():
            is_class = isinstance(item, list) and len(str(key)) > 1 and is_known_label(key)
            label = {"label": key} if is_class else {}
            yield from _inherit_cells(item, cells | label, row_ids, depth - 1)


def _is_inherited(key: str, value: Any) -> bool:
    if key == "label":
        return is_known_label(value)
    is_companion = normalize_key(key) in names.SYSTEM or names.CONTEXT.fullmatch(normalize_key(key))
    return bool(is_companion) and isinstance(value, str) and contains_prose(value)
