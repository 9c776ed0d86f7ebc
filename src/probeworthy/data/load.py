"""Files, frames or records in; Examples out, with an account of how they were read."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from probeworthy.data.column_checks import (
    check_columns,
    describe_columns,
    reject_label_file,
    suggest_label_column,
)
from probeworthy.data.column_names import get_prompt_names
from probeworthy.data.columns import (
    Columns,
    LayoutError,
    choose_columns,
    list_unused_fields,
    match_column,
)
from probeworthy.data.example import Example
from probeworthy.data.formulas import is_escaping_column
from probeworthy.data.inputs import ADVICE_SET, ANSWER_SET, Data, read_tables
from probeworthy.data.labelling import ParsedFile, assign_labels
from probeworthy.data.layouts import apply_rows_path, select_rows
from probeworthy.data.notices import format_values, log_notice
from probeworthy.data.options import LabelUse as LabelUse
from probeworthy.data.options import PositiveLabels, ReadOptions
from probeworthy.data.rows import parse_rows
from probeworthy.data.segments import LabelScope
from probeworthy.data.spelling import fold_case
from probeworthy.data.suggestions import suggest_options
from probeworthy.data.table import Table
from probeworthy.utils.errors import InputError

type Inputs = Sequence[tuple[Data | None, LabelUse]]


@dataclass(frozen=True)
class FileSummary:
    """How one file was read."""

    name: str
    rows: int
    skipped: int
    """The number of empty rows, and of titles above the header."""
    invalid_rows: dict[int, str]
    """The error of each row that `skip_invalid_rows` dropped, by row number."""
    columns: Columns
    unused: tuple[str, ...]
    label_advice: str


@dataclass(frozen=True)
class Dataset:
    """Examples, and the choices made in reading them."""

    examples: list[Example]
    files: list[FileSummary]
    label_mapping: dict[str, int]


def load_data(
    data: Data | None = None,
    *,
    text_column: str | None = None,
    label_column: str | None = None,
    source_column: str | None = None,
    group_column: str | None = None,
    ignore_columns: Collection[str] = (),
    positive: PositiveLabels | None = None,
    rows_path: str | None = None,
    skip_invalid_rows: bool = False,
    labels: LabelUse = "optional",
    label_scope: LabelScope | None = None,
) -> list[Example]:
    """Return every row of `data`, in order.

    Args:
        data: A file, directory or hf:// address, several of them, a DataFrame, records or
            Examples. None is the packaged example set.
        text_column: The name or JMESPath of the texts or conversations.
        label_column: The name or JMESPath of the labels.
        source_column: The name or JMESPath of each row's source. The default is the file.
        group_column: The name or JMESPath of a key that keeps rows on one side of a split.
        ignore_columns: Columns to leave unread, whatever their names.
        positive: The label, or labels, of class 1.
        rows_path: The JMESPath of the rows within each file.
        skip_invalid_rows: Drop invalid rows and log their numbers, in place of raising.
        labels: With "required", every row needs a label, both classes must occur, and no prompt
            may be in both. With "benign", labels are class 0 unless known or named as positive,
            and those in `positive` need not occur. With "ignored", no label is read.
        label_scope: Whether required labels are about the "prompt" or the "response".
    """
    return read_dataset(
        data,
        text_column=text_column,
        label_column=label_column,
        source_column=source_column,
        group_column=group_column,
        ignore_columns=ignore_columns,
        positive=positive,
        rows_path=rows_path,
        skip_invalid_rows=skip_invalid_rows,
        labels=labels,
        label_scope=label_scope,
    ).examples


def read_dataset(
    data: Data | None = None, *, labels: LabelUse = "optional", **options: Any
) -> Dataset:
    """Return what `load_data` does, with the columns and the label mapping that it used."""
    return read_together([(data, labels)], **options)[0]


def read_together(inputs: Inputs, **keywords: Any) -> list[Dataset]:
    """Read several data sets under one set of options. A column or label need be in only one."""
    return read_under_options(inputs, [ReadOptions(**keywords)])


def read_under_options(inputs: Inputs, option_sets: Sequence[ReadOptions]) -> list[Dataset]:
    """Return a data set for each of `inputs`, for one option set after another.

    Each file is read once. The option sets may differ only in which columns hold labels.
    """
    shared, choices = option_sets[0], get_args(LabelUse.__value__)
    if invalid := [labels for _, labels in inputs if labels not in choices]:
        raise InputError(f"labels must be one of {format_values(choices)}, not {invalid[0]!r}.")
    default = (
        ADVICE_SET if shared.concept else ANSWER_SET if shared.label_scope == "response" else None
    )
    prompt_names = get_prompt_names(shared.text_column)
    input_files = [
        read_tables(default if data is None else data, prompt_names) for data, _ in inputs
    ]
    groups = [
        (options, files, [_select_rows(file, options) for file in files])
        for option_set in option_sets
        for (_, labels), files in zip(inputs, input_files, strict=True)
        for options in [replace(option_set, labels=labels)]
    ]
    all_files = [file for files in input_files for file in files]
    if shared.rows_path and not any(apply_rows_path(f, shared.rows_path) for f in all_files):
        advice = suggest_options(all_files[0], replace(shared, rows_path=None))
        raise InputError(f"There are no rows at {shared.rows_path!r} for --rows-path.{advice}")
    all_tables = [table for *_, tables in groups for table in tables]
    for role in ("text", "source", "group"):
        _require_column(all_tables, role, getattr(shared, f"{role}_column"))
    label_columns = [options.label_column for options in option_sets if options.label_column]
    # Data that is only scored need not have the column of every concept.
    uses = ("required",) if shared.concept else ("required", "optional", "benign")
    labelled = [t for options, _, tables in groups if options.labels in uses for t in tables]
    for name in label_columns if labelled else ():
        _require_column(labelled, "label", name)
    for options, _, tables in groups:
        if options.concept and options.labels in ("required", "optional"):
            _require_any_column(tables, label_columns)
    for name in shared.ignore_columns:
        if not (shared.concept and name in label_columns):
            _require_column([*all_tables, *all_files], "ignore", name)
    parsed = [
        ([_parse_file(*pair, options) for pair in zip(files, tables, strict=True)], options)
        for options, files, tables in groups
    ]
    mappings = assign_labels(parsed)
    notices = (
        (file.table.name, notice)
        for files, options in parsed
        for file in files
        for notice in _list_notices(file, options)
    )
    for location, notice in dict.fromkeys(notices):
        log_notice(location, notice)
    return [_build_dataset(files, m) for (files, _), m in zip(parsed, mappings, strict=True)]


def _select_rows(file: Table, options: ReadOptions) -> Table:
    try:
        return select_rows(file, options)
    except LayoutError as error:
        raise InputError(f"{error}{suggest_options(file, options)}") from None


def _require_column(tables: Sequence[Table], role: str, name: str | None) -> None:
    columns = dict.fromkeys(column for table in tables for column in table.columns)
    # Without columns no row is valid, and the rows' own errors name the cause.
    if name is not None and columns and not any(match_column(table, name) for table in tables):
        raise InputError(
            f"There is no column {name!r} for --{role}-column, and it finds nothing as a "
            f"JMESPath; the columns are {format_values(columns)}."
        )


def _require_any_column(tables: Sequence[Table], label_columns: Sequence[str]) -> None:
    for table in tables:
        if table.rows and not any(match_column(table, name) for name in label_columns):
            raise InputError(
                f"{table.name} has none of the label columns {format_values(label_columns)}; its "
                f"columns are {format_values(table.columns)}."
            )


def _build_dataset(parsed_files: list[ParsedFile], label_mapping: dict[str, int]) -> Dataset:
    examples = [example for file in parsed_files for example in file.examples.values()]
    # "Chat" and "chat" are one source; as two, each would be tested after fitting on the other.
    sources: dict[str, str] = {}
    for index, row_id in enumerate(list(_deduplicate_ids(row.id for row in examples))):
        row = examples[index]
        source = sources.setdefault(fold_case(row.source), row.source)
        if (row_id, source) != (row.id, row.source):
            examples[index] = replace(row, id=row_id, source=source)
    return Dataset(examples, list(map(_summarize_file, parsed_files)), label_mapping)


def _parse_file(file: Table, table: Table, options: ReadOptions) -> ParsedFile:
    reject_label_file(table)
    if not table.rows:
        return _validate_file(ParsedFile(table, Columns(), {}, table.errors), file, options)
    try:
        columns = choose_columns(table, options)
    except LayoutError as error:
        raise InputError(f"{error}{suggest_options(file, options)}") from None
    parsed = _validate_file(ParsedFile(table, columns, *parse_rows(table, columns)), file, options)
    check_columns(table, columns, options)
    return parsed


def _validate_file(parsed: ParsedFile, file: Table, options: ReadOptions) -> ParsedFile:
    if parsed.errors and not (options.skip_invalid_rows and parsed.examples):
        is_misread = len(parsed.errors) > len(parsed.examples)
        advice = suggest_options(file, options, may_change_text=is_misread)
        raise InputError(f"{parsed.describe_errors()}{advice}")
    return parsed


def _list_notices(file: ParsedFile, options: ReadOptions) -> list[str]:
    notices = [*file.table.notices, *describe_columns(file.table, file.columns, options)]
    if count := file.table.empty_row_count:
        notices.append(f"skipped {count:,} empty or title row(s).")
    if file.errors:
        numbers = sorted(file.errors)
        notices.append(
            f"skipped {len(numbers):,} invalid row(s): {', '.join(map(str, numbers[:100]))}"
            f"{', …' * (len(numbers) > 100)}. Row {numbers[0]}: {file.errors[numbers[0]]}"
        )
    if count := file.unknown_row_count:
        notices.append(
            f"{count:,} row(s) have no {options.concept!r} label, and are not used for it."
        )
    return notices


def _deduplicate_ids(ids: Iterable[str]) -> Iterator[str]:
    """Exported records keep their ids, so two exports of one file can collide."""
    counts: Counter[str] = Counter()
    for row_id in ids:
        while counts[row_id]:
            counts[row_id] += 1
            row_id = f"{row_id}#{counts[row_id]}"
        counts[row_id] = 1
        yield row_id


def _summarize_file(file: ParsedFile) -> FileSummary:
    table, columns = file.table, file.columns
    unused = [f for f in list_unused_fields(table, columns.paths) if len(f.keys) == 1]
    containers = {table.fields[path].keys[0] for path in columns.paths if path in table.fields}
    return FileSummary(
        name=table.name,
        rows=len(file.examples),
        skipped=table.empty_row_count,
        invalid_rows=file.errors,
        columns=columns,
        unused=tuple(
            f.path for f in unused if not (f.path in containers or is_escaping_column(f.path))
        ),
        label_advice=suggest_label_column(table, columns),
    )
