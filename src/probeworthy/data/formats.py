"""Detecting a file's format, and parsing it as a table."""

__lazy_modules__ = ["pyarrow", "pyarrow.parquet"]

import re
from collections.abc import Collection
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from probeworthy.data.contents import decode_text, read_bytes
from probeworthy.data.conversations import is_turn
from probeworthy.data.delimited import find_header, guess_header, parse_delimited
from probeworthy.data.documents import parse_json, parse_yaml
from probeworthy.data.inspect_logs import is_inspect_archive, parse_inspect_archive
from probeworthy.data.limits import ROW_BYTES, check_expansion, open_archive, run_unpacking_worker
from probeworthy.data.spelling import normalize_newlines
from probeworthy.data.spreadsheets import parse_workbook
from probeworthy.data.table import Row, Table, to_row
from probeworthy.data.transcripts import decode_conversation
from probeworthy.utils.errors import InputError

YAML_SUFFIXES = (".yaml", ".yml")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".parquet", ".eval"),
    *(*_JSON_SUFFIXES, *YAML_SUFFIXES, *_WORKBOOK_SUFFIXES),
)
_PROMPT_SEPARATOR = re.compile(r"^---+[ \t]*$", re.MULTILINE)
# Above this size the memory budget is gigabytes, so a trial parse would only double the time.
_MAX_TRIAL_PARSE_BYTES = 2**24


def strip_gzip_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def read_file(path: Path, prompt_names: Collection[str]) -> Table:
    """Parse a data file. A header is recognised by having one of `prompt_names`."""
    suffix = strip_gzip_suffix(path).suffix.lower()
    content = read_bytes(path)
    file_bytes = path.stat().st_size or len(content)  # a pipe has no size
    if content.removeprefix(b"\xef\xbb\xbf").startswith(b"version https://git-lfs.github.com/"):
        raise InputError("this is a Git LFS pointer, not the data; `git lfs pull` fetches that.")
    if suffix != ".txt" and content.lstrip()[:14].lower() == b"<!doctype html":
        raise InputError("this is a web page, not the data; download the raw file.")
    is_zip = content.startswith(b"PK\x03\x04")
    if is_zip and is_inspect_archive(archive := open_archive(content)):
        return parse_inspect_archive(archive, file_bytes)
    if is_zip or suffix in _WORKBOOK_SUFFIXES:
        return parse_workbook(content, file_bytes, prompt_names)
    if suffix == ".parquet" or content.startswith(b"PAR1\x15"):
        return _parse_parquet(content, file_bytes)
    return _parse_text(decode_text(content, path.name), suffix, prompt_names)


def _parse_text(text: str, suffix: str, prompt_names: Collection[str]) -> Table:
    if suffix in YAML_SUFFIXES:
        return parse_yaml(text)
    if suffix in _JSON_SUFFIXES or (suffix != ".txt" and re.match(r"\s*[{\[]", text)):
        return parse_json(text)
    header = find_header(text, prompt_names, "\t" if suffix in (".tsv", ".txt") else ",")
    # Further down a list of prompts, a comma beside "question" is a coincidence, not a header.
    if suffix == ".txt" and (header is None or (header.line_index and header.delimiter != "\t")):
        return _parse_prompt_list(normalize_newlines(text))
    return parse_delimited(text, header or guess_header(text))


def _parse_parquet(content: bytes, file_bytes: int) -> Table:
    if file_bytes <= _MAX_TRIAL_PARSE_BYTES:
        row_count = int(run_unpacking_worker("Parquet file", content, file_bytes))
        check_expansion(ROW_BYTES * row_count, file_bytes)
    try:
        batches = pq.ParquetFile(pa.BufferReader(content)).iter_batches()
        return Table(dict(enumerate((row for batch in batches for row in batch.to_pylist()), 1)))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"this is not a readable Parquet file ({error}).") from None


def _parse_prompt_list(text: str) -> Table:
    """One prompt per line, or per block if lines of `---` separate them."""
    if not _PROMPT_SEPARATOR.search(text):
        # splitlines() would also break at form feeds and Unicode separators inside a prompt.
        lines = text.removesuffix("\n").split("\n")
        if all(line.startswith('{"') for line in lines if line.strip()):
            return parse_json(text)
        turns = decode_conversation(text)
        if isinstance(turns, list) and 2 * sum(map(is_turn, turns)) > sum(map(bool, lines)):
            return Table(dict(enumerate(turns, 1)))
        rows: dict[int, Row] = {n: to_row(s) for n, s in enumerate(lines, 1) if s.strip()}
        return Table(rows, len(lines) - len(rows))
    rows, number = {}, 1
    for block in _PROMPT_SEPARATOR.split(text):
        if block.strip():
            rows[number + len(block) - len(block.lstrip("\n"))] = {"text": block.strip()}
        number += block.count("\n")
    return Table(rows, notices=("each block between lines of '---' is read as one prompt.",))
