"""Writing Examples to files that read back as the same rows."""

__lazy_modules__ = ["pyarrow", "pyarrow.parquet"]

import csv
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from probeworthy.data.example import Example
from probeworthy.data.formulas import (
    CONTROL_CHARACTERS,
    ESCAPED_COLUMNS,
    escape_for_editing,
    escape_formulas,
)
from probeworthy.data.hub import parse_hub_address
from probeworthy.data.inputs import EXAMPLE_SET, Data
from probeworthy.data.records import to_record
from probeworthy.utils.errors import InputError
from probeworthy.utils.files import write_atomically

type Record = dict[str, Any]
type Writer = Callable[[list[Record], Path], None]


def format_json_lines(examples: Iterable[Example]) -> Iterator[str]:
    """Yield one line per example. ASCII escapes keep control characters inert on a console."""
    return (json.dumps(to_record(example)) + "\n" for example in examples)


def write_data(examples: Sequence[Example], path: Path, *, escape: bool = True) -> int:
    """Write `examples` atomically, in the format that the extension of `path` names.

    Returns the number of CSV or TSV rows with a cell that a spreadsheet would run as a formula.
    With `escape`, those cells are escaped.
    """
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise InputError(f"{path} has no known extension; end it with {', '.join(_WRITERS)}.")
    records = [to_record(example) for example in examples]
    escaped = list(map(escape_formulas, records)) if suffix in (".csv", ".tsv") else records
    _write_records(escaped if escape else records, path, _WRITERS[suffix])
    return sum(ESCAPED_COLUMNS in record for record in escaped)


def write_rows(
    path: Path,
    examples: Sequence[Example],
    extra_columns: Mapping[str, Iterable[Any]] | None = None,
    include_text: bool = True,
) -> None:
    """Write rows for labelling in a spreadsheet; `load_data` reads the saved file back.

    Args:
        path: A CSV file, or any other format of `write_data`.
        examples: The rows. The label is written as 0, 1 or an empty cell.
        extra_columns: One value per example under each name, such as `score`.
        include_text: Whether to write the `text` and `messages` columns.
    """
    records = []
    for index, example in enumerate(examples):
        # The index restores the order after sorting, and keeps the byte-order mark off `id`.
        record: Record = {"index": index, "id": example.id} | to_record(example)
        if CONTROL_CHARACTERS.search(record["text"]):
            record["messages"] = list(example.messages)
        if not include_text:
            record = {key: record[key] for key in record if key not in ("text", "messages")}
        records.append(record)
    for name, values in (extra_columns or {}).items():
        for record, value in zip(records, values, strict=True):
            record[name] = value.item() if hasattr(value, "item") else value
    suffix = path.suffix.lower()
    writer = _WRITERS.get(suffix, _WRITERS[".csv"])
    if isinstance(writer, partial):
        # Without a byte-order mark, Excel decodes the file in the system's code page.
        writer = partial(writer, encoding="utf-8-sig")
        records = [escape_for_editing(_serialize_messages(record)) for record in records]
    _write_records(records, path, writer)


def reject_output_over_input(outputs: Iterable[Path], inputs: Data | None) -> None:
    """Raise InputError if writing any of `outputs` would replace an input file.

    Files are compared by identity, so links, `..` and letter case make no difference.

    Args:
        outputs: Files that will be written, or directories whose contents will be replaced.
        inputs: What is read, as for `load_data`. Only paths count; None is the example set.
    """
    if inputs is None or isinstance(inputs, str | os.PathLike):
        inputs = [inputs or EXAMPLE_SET]
    input_files: dict[tuple[int, int], Path] = {}
    for item in inputs if isinstance(inputs, list | tuple | set) else ():
        if isinstance(item, str | os.PathLike):
            address = parse_hub_address(item)
            input_files |= _identify_files(os.path.expanduser(address.name if address else item))  # noqa: PTH111
    for output in outputs:
        # realpath also resolves `..` after a directory that only the write would create.
        for identity in _identify_files(os.path.realpath(output)).keys() & input_files.keys():
            raise InputError(
                f"{output} is part of the input ({input_files[identity]}), and would be "
                "overwritten; give --out another path."
            )


def _identify_files(root: str) -> dict[tuple[int, int], Path]:
    """Return the regular files at or under `root`, by device and inode."""
    paths = [Path(root), *Path(root).rglob("*")]
    statuses = ((path, path.stat()) for path in paths if path.is_file())
    return {(status.st_dev, status.st_ino): path for path, status in statuses}


def _write_records(records: list[Record], path: Path, writer: Writer) -> None:
    try:
        with write_atomically(path) as staging_path:
            writer(records, staging_path)
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror or error}).") from None


def _serialize_messages(record: Record) -> Record:
    """Conversations become JSON, since one column type cannot hold every tool's arguments."""
    if not isinstance(record.get("messages"), list):
        return record
    return record | {"messages": json.dumps(record["messages"], ensure_ascii=False)}


def _collect_columns(records: list[Record]) -> dict[str, list[Any]]:
    records = list(map(_serialize_messages, records))
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def _write_json_lines(records: list[Record], path: Path) -> None:
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")


def _write_json(records: list[Record], path: Path) -> None:
    path.write_text(json.dumps(records, indent=1) + "\n", encoding="utf-8")


def _write_delimited(
    records: list[Record], path: Path, *, delimiter: str, encoding: str = "utf-8"
) -> None:
    columns = _collect_columns(records)
    with path.open("w", encoding=encoding, newline="") as file:
        # Rows end in LF so that a prompt's own CRLF is not taken for a converted line ending.
        # Every cell is quoted, so that no other delimiter can split one and expose a formula.
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL)
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))


def _write_parquet(records: list[Record], path: Path) -> None:
    pq.write_table(pa.table(_collect_columns(records)), path)


_WRITERS: dict[str, Writer] = {
    ".jsonl": _write_json_lines,
    ".json": _write_json,
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".parquet": _write_parquet,
}
