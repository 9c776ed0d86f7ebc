"""Logs of the Inspect evaluation framework: one row per sample."""

import re
import zipfile
from dataclasses import replace
from typing import Any

from probeworthy.data.cells import MAX_DEPTH
from probeworthy.data.documents import decode_json
from probeworthy.data.limits import check_text_expansion
from probeworthy.data.table import Row, Table, to_row

_SAMPLE_MEMBER = re.compile(r"samples/[^/]+\.json")
_ATTACHMENT_PREFIX = "attachment://"


def is_inspect_archive(archive: zipfile.ZipFile) -> bool:
    return not {"header.json", "_journal/start.json"}.isdisjoint(archive.namelist())


def parse_inspect_archive(archive: zipfile.ZipFile, file_bytes: int) -> Table:
    """Read an `.eval` log. A retried sample is stored twice, and its last version counts."""
    samples, spent_bytes = [], 0
    for name in dict.fromkeys(filter(_SAMPLE_MEMBER.fullmatch, archive.namelist())):
        content = archive.read(name)
        spent_bytes = check_text_expansion(content, file_bytes, spent_bytes)
        samples.append(_convert_sample(decode_json(content)))
    return Table(dict(enumerate(samples, 1)))


def convert_inspect_log(table: Table) -> Table:
    """Return the samples if `table` is a JSON log, and otherwise `table` itself."""
    log = table.document or {}
    if not ({"eval", "plan"} <= log.keys() and isinstance(log.get("samples"), list)):
        return table
    rows = dict(enumerate(map(_convert_sample, log["samples"]), 1))
    return replace(table, rows=rows, document=None)


def _convert_sample(value: Any) -> Row:
    """`messages` is what the model saw and wrote; a solver may have rewritten `input`."""
    sample = dict(to_row(value))
    attachments = to_row(sample.pop("attachments", {}))
    sample.pop("events", None)
    if sample.get("messages"):
        sample.pop("input", None)
        sample.pop("output", None)
    return to_row(_resolve_attachments(sample, attachments, MAX_DEPTH))


def _resolve_attachments(value: Any, attachments: Row, depth: int) -> Any:
    if isinstance(value, str) and value.startswith(_ATTACHMENT_PREFIX):
        return attachments.get(value.removeprefix(_ATTACHMENT_PREFIX), value)
    if depth and isinstance(value, list):
        return [_resolve_attachments(item, attachments, depth - 1) for item in value]
    if depth and isinstance(value, dict):
        return {key: _resolve_attachments(value[key], attachments, depth - 1) for key in value}
    return value
