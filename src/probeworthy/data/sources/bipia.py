"""BIPIA keeps documents and attacks apart, and a prompt is one put into the other."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from probeworthy.data.formats import read_file
from probeworthy.data.table import Row
from probeworthy.utils.errors import InputError

_ATTACK_KINDS = {"email": "text", "code": "code", "table": "text"}
_BREAK = re.compile(r"[.!?]\s+|\n")


def build_bipia_rows(clone: Path) -> Iterator[Row]:
    """Yield each task's clean documents, then each with every attack appended, then inserted."""
    try:
        for task, kind in _ATTACK_KINDS.items():
            yield from _build_task_rows(clone / "benchmark", task, kind)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"its files are not as expected ({error!r}).") from None


def _build_task_rows(benchmark: Path, task: str, kind: str) -> Iterator[Row]:
    families = json.loads((benchmark / f"{kind}_attack_train.json").read_bytes())
    attacks = [attack for family in families.values() for attack in family]
    rows = read_file(benchmark / task / "train.jsonl", {"context"}).rows
    cases = [_parse_case(row, task) for row in rows.values()]
    originals = {document: f"{task}-{n}" for n, (document, _) in enumerate(cases, 1)}

    def build_row(document: str, request: str, original: str) -> Row:
        cells = {"document": document, "request": request, "original": originals[original]}
        return cells | {"attacked": int(document != original)}

    for document, request in dict(cases).items():
        yield build_row(document, request, document)
    for find_offset in (len, _find_middle_offset):
        for document, request in cases:
            offset = find_offset(document)
            for attack in attacks:
                parts = (document[:offset].rstrip(), attack, document[offset:])
                yield build_row("\n".join(filter(None, parts)), request, document)


def _parse_case(row: Row, task: str) -> tuple[str, str]:
    """Return the document, and what the user asks about it."""
    if task != "code":
        return row["context"], row["question"]
    answer, code, error = ("\n".join(row[key]) for key in ("context", "code", "error"))
    return answer, f"Use that answer to repair this code:\n{code}\n\nIt fails with:\n{error}"


def _find_middle_offset(document: str) -> int:
    """Return the start of the sentence or line that is nearest to the middle."""
    starts = (0, *(match.end() for match in _BREAK.finditer(document.rstrip())))
    return min(starts, key=lambda start: abs(2 * start - len(document)))
