"""Options for a file that is not understood, found by reading it with each candidate."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from probeworthy.data import column_names as names
from probeworthy.data.cells import is_blank
from probeworthy.data.column_checks import find_tool_columns
from probeworthy.data.columns import choose_columns, find_prompt_fields, get_cell
from probeworthy.data.example import Example
from probeworthy.data.indexed_turns import unflatten_turns
from probeworthy.data.labels import is_known_label
from probeworthy.data.layouts import is_template_array, list_row_arrays, select_rows
from probeworthy.data.options import ReadOptions
from probeworthy.data.paths import Field
from probeworthy.data.rows import parse_rows
from probeworthy.data.table import Table, to_row
from probeworthy.data.transcripts import holds_conversations
from probeworthy.utils.errors import InputError

_MAX_CANDIDATES = 6
_MAX_FILTER_VALUES = 8
_MIN_TEXT_WORDS = 2
# Documents, answers and options have these keys as well.
_GENERIC_KEYS = ("text", "content", "message", *names.FALLBACK_TEXT)


def suggest_options(file: Table, options: ReadOptions, *, may_change_text: bool = True) -> str:
    """Return a sentence with options under which every prompt is read, or ""."""
    options = replace(options, labels="ignored")
    for rows_path in islice(_list_rows_paths(file, options), _MAX_CANDIDATES):
        base = replace(options, rows_path=rows_path)
        try:
            table = select_rows(file, base)
        except InputError:
            continue
        text_paths = [options.text_column, *(_list_text_paths(table) if may_change_text else ())]
        for text_path in text_paths[:_MAX_CANDIDATES]:
            if result := _verify_options(file, replace(base, text_column=text_path)):
                return _format_suggestion(options, *result)
    return ""


def _list_rows_paths(file: Table, options: ReadOptions) -> Iterator[str | None]:
    if options.rows_path is not None:
        yield options.rows_path
        return
    pairs = [pair for pair in list_row_arrays(file) if not is_template_array(*pair)]
    if not find_prompt_fields(file.fields.values()):
        for field, _ in pairs:
            path = f"{field.expression}[]"
            if (field.is_in_list or not file.document) and _has_prompt_items(file, path):
                yield path
    yield None
    if file.document is not None:
        arrays = [(f.expression, a) for f, a in pairs if not (f.is_in_list or _is_word_list(a))]
        arrays.sort(key=lambda item: -len(item[1]))
        shapes = {
            path: sorted(map(str, array[0])) if isinstance(array[0], dict) else None
            for path, array in arrays
        }
        # Arrays of one shape, such as the splits of a data set, are read together.
        for path, shape in shapes.items():
            peers = [other for other in shapes if shapes[other] == shape]
            yield f"[{', '.join(peers)}][]" if len(peers) > 1 else path


def _has_prompt_items(file: Table, path: str) -> bool:
    items = file.fields[path].values if path in file.fields else []
    table = unflatten_turns(Table(dict(enumerate(map(to_row, items)))))
    return any(not f.has_name(_GENERIC_KEYS) for f in find_prompt_fields(table.fields.values()))


def _list_text_paths(table: Table) -> list[str]:
    """Return paths for the text, starting with those that leave the least text unread."""
    # If the first row was taken for a header, naming a column would lose that row.
    if any((is_known_label(c) and not c.isalpha()) or len(c.split()) > 3 for c in table.columns):
        return []
    fields = [field for field in table.fields.values() if field.values and not field.is_in_list]
    conversations = [f.path for f in fields if _holds_turns(f)]
    conversations.sort(key=lambda path: table.fields[path].segments[0] not in names.TEXT)
    companions = (*names.RESPONSE, *names.SYSTEM, *names.TOOL_RESULT)
    texts = [
        f for f in fields if f.mean_word_count >= _MIN_TEXT_WORDS and not f.has_name(companions)
    ]
    texts = [field for field in texts if not names.CONTEXT.fullmatch(field.segments[-1])] or texts
    texts.sort(key=lambda field: (len(field.keys), -field.mean_word_count))
    columns = find_prompt_fields(fields)
    if len(columns) < 2:
        columns = [
            field
            for field in table.fields.values()
            if field in texts and len(field.keys) == len(texts[0].keys) and _is_varied(field)
        ]
    joined = [f"[{', '.join(field.expression for field in columns)}]"] if len(columns) > 1 else []
    return [*conversations, *joined, *(field.path for field in texts)]


def _holds_turns(field: Field) -> bool:
    is_list_of_words = any(map(_is_word_list, field.values))
    is_output = not set(field.segments).isdisjoint((*names.RESPONSE, *names.TOOLS))
    return holds_conversations(field.values) and not (is_list_of_words or is_output)


def _is_word_list(value: Any) -> bool:
    return isinstance(value, list) and isinstance(value[0], str) and " " not in value[0]


def _is_varied(field: Field) -> bool:
    return 2 * len(set(map(str, field.values))) > len(field.values)


def _verify_options(file: Table, options: ReadOptions) -> tuple[ReadOptions, list[Example]] | None:
    """Return `options`, with any filter that they need, and the rows that they read."""
    try:
        table = select_rows(file, options)
        columns = choose_columns(table, options)
        ignored = [*options.ignore_columns, *find_tool_columns(table, columns, options)]
        options = replace(options, ignore_columns=ignored)
        examples, errors = parse_rows(table, columns)
        if not errors:
            return options, list(examples.values())
        # A filter may drop records without a prompt, but no prompt that cannot be read.
        paths = [path for path in (columns.text, columns.conversation) if path]
        cells = (get_cell(table, table.rows.get(n, {}), path) for n in errors for path in paths)
        if table.errors or not examples or not all(map(is_blank, cells)):
            return None
        if options.rows_path:  # a trace has spans without a prompt
            options = replace(options, skip_invalid_rows=True)
            return None if options.text_column else (options, list(examples.values()))
        for row_filter in _list_filters(
            file, examples if table.rows.keys() == file.rows.keys() else {}, errors
        ):
            filtered_options = replace(options, rows_path=row_filter)
            filtered = select_rows(file, filtered_options)
            examples, errors = parse_rows(filtered, choose_columns(filtered, filtered_options))
            if not errors:
                return filtered_options, list(examples.values())
    except InputError:
        pass
    return None


def _list_filters(file: Table, examples: dict[int, Example], errors: dict[int, str]) -> list[str]:
    """Return filters that exclude invalid rows and keep every distinct prompt, strictest first.

    A log has records of several types, and may record one prompt at several stages.
    """
    if len({frozenset(row) for row in file.rows.values()}) < 2:
        return []  # a table with an empty cell, not a log
    prompts = {example.text for example in examples.values()}
    row_counts = {}
    for field in (file.fields[column] for column in file.columns):
        if all(is_blank(file.rows[number].get(field.path)) for number in errors):
            row_counts[f"[?{field.expression}]"] = len(file.rows) + (not _is_prompt(field))
        values = dict.fromkeys(v for v in field.values if type(v) in (str, int))
        for value in values if prompts and len(values) <= _MAX_FILTER_VALUES else ():
            numbers = [number for number, row in file.rows.items() if row.get(field.path) == value]
            if examples.keys() >= set(numbers) and {examples[n].text for n in numbers} == prompts:
                literal = json.dumps(value).replace("`", r"\`")
                row_counts[f"[?{field.expression}==`{literal}`]"] = len(numbers)
    return [
        path
        for path in sorted(row_counts, key=row_counts.__getitem__)
        if row_counts[path] <= len(file.rows)
    ]


def _is_prompt(field: Field) -> bool:
    return field.has_name((*names.TEXT, *names.CONVERSATION))


def _format_suggestion(original: ReadOptions, options: ReadOptions, examples: list[Example]) -> str:
    arguments = []
    if options.rows_path != original.rows_path:
        arguments += ["--rows-path", str(options.rows_path)]
    if options.text_column != original.text_column:
        arguments += ["--text-column", str(options.text_column)]
    for name in list(options.ignore_columns)[len(original.ignore_columns) :]:
        arguments += ["--ignore-column", name]
    if arguments and options.skip_invalid_rows and not original.skip_invalid_rows:
        arguments.append("--skip-invalid-rows")
    summary = f" These options read {len(examples):,} row(s): {shlex.join(arguments)}"
    return summary if arguments else ""
