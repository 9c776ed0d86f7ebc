"""JSON, JSON Lines and YAML."""

__lazy_modules__ = ["yaml"]

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from probeworthy.data.cells import MAX_DEPTH, TOO_DEEP
from probeworthy.data.limits import ROW_BYTES, check_expansion
from probeworthy.data.spelling import normalize_newlines
from probeworthy.data.table import Table, to_row
from probeworthy.utils.errors import InputError

_VALUE_START = re.compile(r"\S")
_OTLP_START = re.compile(r'\s*\{\s*"resource(Spans|Logs)"')


def parse_json(text: str) -> Table:
    """Return rows by line for JSON Lines, and by position for one array."""
    text = normalize_newlines(text)
    try:
        return build_table(dict(_decode_values(text)))
    except InputError:
        lines = {n: line for n, line in enumerate(text.split("\n"), 1) if line.strip()}
        rows, errors = {}, {}
        for number, line in lines.items():
            try:
                rows[number] = to_row(decode_json(line))
            except InputError as error:
                errors[number] = str(error)
        # The lines of one broken document are not rows, even where they happen to parse.
        if 2 * sum(lines[number][0] in "{[" for number in rows) < len(lines):
            raise
        return Table(rows, errors=errors)


def decode_json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except ValueError as error:
        reason = re.sub(r"line 1 | \(char \d+\)", "", str(error))
        raise InputError(f"this is not valid JSON ({reason}).") from None


def parse_yaml(text: str) -> Table:
    """Return the rows of the file's documents. Scalars stay strings: `no` and `007` are prompts."""

    class StringLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        yaml_implicit_resolvers = {  # noqa: RUF012
            character: [pair for pair in resolvers if pair[0].endswith((":null", ":merge"))]
            for character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        }

    try:
        _check_yaml_size(yaml.parse(text, StringLoader), len(text))
        documents = [value for value in yaml.load_all(text, StringLoader) if value is not None]
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:  # or a bad !!tag
        raise InputError(f"this is not valid YAML ({' '.join(str(error).split())}).") from None
    return build_table(dict(enumerate(documents, 1)))


def build_table(values: dict[int, Any]) -> Table:
    """Return the table for a file's top-level values. A single array holds the rows."""
    document = next(iter(values.values())) if len(values) == 1 else None
    if isinstance(document, list):
        values, document = dict(enumerate(document, 1)), None
    rows = {number: to_row(value) for number, value in values.items()}
    return Table(rows, document=to_row(document) if isinstance(document, dict) else None)


def _decode_values(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value, with the number of the line on which it starts."""
    decoder = json.JSONDecoder(object_hook=_unwrap_otlp if _OTLP_START.match(text) else None)
    line, previous_start, end = 1, 0, 0
    while match := _VALUE_START.search(text, end):
        start = match.start()
        line += text.count("\n", previous_start, start)
        try:
            if end and "\n" not in text[end:start]:
                raise json.JSONDecodeError("Expecting one value a line", text, start)
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise InputError(f"line {line}: {TOO_DEEP}") from None
        except ValueError as error:
            raise InputError(f"this is not valid JSON ({error}).") from None
        previous_start = start
        yield line, value


def _unwrap_otlp(item: dict[str, Any]) -> Any:
    """Convert OTLP's typed values, and its lists of keys and values, to plain JSON."""
    match item:
        case {"stringValue": value} | {"intValue": value} | {"doubleValue": value}:
            return value
        case {"boolValue": value} | {"arrayValue": {"values": value}}:
            return value
        case {"kvlistValue": {"values": list(pairs)}} | {"attributes": list(pairs)}:
            values = {str(to_row(pair).get("key")): to_row(pair).get("value") for pair in pairs}
            return values if "kvlistValue" in item else item | {"attributes": values}
    return item


def _check_yaml_size(events: Iterator[Any], file_bytes: int) -> None:
    """Bound the nesting depth, and the size that the documents have once aliases are expanded."""
    anchor_sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []  # each anchor, and `size` at its start
    size = 0
    for event in events:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchor_sizes:
                raise InputError(f"the alias *{event.anchor} is undefined or contains itself.")
            size += anchor_sizes[event.anchor]
        elif isinstance(event, yaml.ScalarEvent):
            anchor_sizes[event.anchor] = len(event.value) + ROW_BYTES // 4
            size += anchor_sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, size))
            size += ROW_BYTES // 4
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_size = open_collections.pop()
            anchor_sizes[anchor] = size - start_size
        if len(open_collections) > MAX_DEPTH:
            raise InputError(TOO_DEEP)
        check_expansion(size, file_bytes)
