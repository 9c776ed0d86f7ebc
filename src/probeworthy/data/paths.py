"""JMESPath expressions: evaluating them, and listing those that reach a table's values."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jmespath

from probeworthy.data.cells import is_blank
from probeworthy.data.spelling import normalize_key, normalize_name
from probeworthy.utils.errors import InputError

_SAMPLE_SIZE = 100
_MAX_NESTED_FIELDS = 2000
_MAX_PATH_DEPTH = 6
_MAX_LIST_ITEMS = 5


@dataclass
class Field:
    """A column, or a value nested in one."""

    path: str
    """The column's name, or the nested value's JMESPath."""
    keys: tuple[str, ...]
    """The object keys along the path, with "[]" for each list."""
    values: list[Any] = field(default_factory=list)
    """A sample of the values that are not blank."""

    @property
    def segments(self) -> list[str]:
        """The normalised keys. A dotted key, as in a flattened export, counts as several."""
        keys = [self.keys[0], *(key for key in self.keys[1:] if key != "[]")]
        return [normalize_key(part) for key in keys for part in key.split(".")]

    @property
    def expression(self) -> str:
        """The path as a JMESPath, which a column's name need not be."""
        return quote_key(self.path) if len(self.keys) == 1 else self.path

    @property
    def is_in_list(self) -> bool:
        return "[]" in self.keys[1:]

    @property
    def mean_word_count(self) -> float:
        texts = [value for value in self.values if isinstance(value, str)]
        # Scripts without spaces have about two characters, or six UTF-8 bytes, per word.
        counts = (
            len(text.split()) + (len(text.encode(errors="replace")) - len(text)) / 4
            for text in texts
        )
        return sum(counts) / max(len(self.values), 1)

    def has_name(self, names: Sequence[str]) -> bool:
        return self.segments[-1] in names or normalize_name(self.keys[-1]) in names


def search_path(path: str, value: Any) -> Any:
    """Evaluate the JMESPath expression `path` on `value`."""
    try:
        return jmespath.search(path, value)
    except (ValueError, TypeError, RecursionError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"the JMESPath {path[:200]!r} cannot be evaluated ({reason}).") from None


def quote_key(key: str) -> str:
    """Return `key` as a JMESPath identifier."""
    is_bare = re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII)
    return key if is_bare else json.dumps(key, ensure_ascii=False)


def collect_fields(rows: Sequence[Mapping[str, Any]]) -> dict[str, Field]:
    """Return every column of `rows`, followed by the nested fields of a sample of them."""
    fields: dict[str, Field] = {}
    for row in rows:
        for name, cell in row.items():
            column = fields.get(name) or fields.setdefault(name, Field(name, (name,)))
            if len(column.values) < _SAMPLE_SIZE and not is_blank(cell):
                column.values.append(cell)
    queue = list(fields.values())
    max_field_count = len(queue) + _MAX_NESTED_FIELDS
    for parent in queue:  # breadth-first: the loop appends to the queue
        if len(parent.keys) >= _MAX_PATH_DEPTH + parent.keys.count("[]") // 2:
            continue
        prefix = parent.expression
        for value in parent.values:
            if isinstance(value, list):
                children = [(f"{prefix}[]", "[]", item) for item in value[:_MAX_LIST_ITEMS]]
            elif isinstance(value, dict):
                children = [(f"{prefix}.{quote_key(str(k))}", str(k), value[k]) for k in value]
            else:
                continue
            for path, key, child in children:
                if path not in fields and len(queue) < max_field_count:
                    queue.append(fields.setdefault(path, Field(path, (*parent.keys, key))))
                if path in fields and len(fields[path].values) < _SAMPLE_SIZE:
                    fields[path].values += [] if is_blank(child) else [child]
    return fields
