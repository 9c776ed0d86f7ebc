"""Converting the rows of a table to Examples."""

import re
from collections.abc import Iterable
from typing import Any

from probeworthy.data.cells import is_blank, parse_name, validate_cell
from probeworthy.data.columns import Columns, get_cell
from probeworthy.data.content_parts import extract_text
from probeworthy.data.conversations import as_messages, is_turn, parse_turns
from probeworthy.data.example import Example, Message
from probeworthy.data.formulas import CONTROL_CHARACTERS, unescape_row
from probeworthy.data.labels import parse_label
from probeworthy.data.records import RECORD_KEYS
from probeworthy.data.spelling import normalize_name
from probeworthy.data.table import Table
from probeworthy.data.transcripts import decode_conversation, holds_conversations
from probeworthy.utils.errors import InputError

_RESPONSE_KEYS = ("choices", "candidates", "message", "output", "content", "text", "body", "answer")
_MIN_QUOTED_LENGTH = 20


def parse_rows(table: Table, columns: Columns) -> tuple[dict[int, Example], dict[int, str]]:
    """Return the valid rows and the errors of the others, by row number.

    Only `label_name` is set, since a label's class depends on all the labels.
    """
    text_field = table.fields.get(columns.text or "")
    # An expression has no sample, so its first values are evaluated.
    values = text_field.values if text_field else _sample_cells(table, columns.text)
    is_encoded = holds_conversations(values)
    examples, errors = {}, dict(table.errors)
    for number in table.rows:
        try:
            examples[number] = _parse_row(table, number, columns, is_encoded=is_encoded)
        except InputError as error:
            errors[number] = str(error)
    return examples, dict(sorted(errors.items()))


def _sample_cells(table: Table, path: str | None) -> list[Any]:
    try:
        return [get_cell(table, row, path) for row in list(table.rows.values())[:100]]
    except InputError:
        return []


def _parse_row(table: Table, number: int, columns: Columns, *, is_encoded: bool) -> Example:
    row = unescape_row(table.rows[number])
    is_exported = row.keys() >= RECORD_KEYS

    def read_cell(path: str | None) -> Any:
        if path is None:
            return None
        cell = validate_cell(get_cell(table, row, path))
        return None if is_blank(cell) else cell

    text, conversation = read_cell(columns.text), read_cell(columns.conversation)
    text = str(text) if isinstance(text, int | float) else text
    if is_encoded and not is_exported:
        text = decode_conversation(text)
    if text is None and conversation is None:
        raise InputError("the text is missing; fill it in or remove the row.")
    messages = list(as_messages(text if conversation is None else _decode_turns(conversation)))
    if text is not None and conversation is not None:
        is_match = _is_last_text(text, messages) if is_exported else _is_quoted(text, messages)
        if not is_match:
            raise InputError(
                f"{columns.text!r} and {columns.conversation!r} hold different prompts; "
                "say which to read with --text-column."
            )
    for path in columns.context:
        _add_context(messages, extract_text(read_cell(path), is_tool_output=True), path)
    response = read_cell(columns.response)
    replies = [] if response is None else _parse_response(response)
    if (history := read_cell(columns.history)) is not None:
        earlier = parse_turns(_decode_turns(history))
        # Some logs append the current turn, or the current exchange, to the history.
        has_turn = messages[-1:] == earlier[-1:] or [messages[-1], *replies] == earlier[-2:]
        messages = earlier if has_turn else earlier + messages
    if (result := read_cell(columns.tool_result)) is not None:
        messages += parse_turns([{"role": "tool", "content": result}])
    messages += [turn for turn in replies if turn not in messages[-len(replies) :]]
    if (system := read_cell(columns.system)) is not None:
        messages = _add_system_turn(messages, system)
    verdict = read_cell(columns.verdict)
    if verdict == "ignore" or (verdict == "reject" and columns.label != columns.verdict):
        raise InputError(
            "the annotator's answer is 'reject', so the label does not apply. If every "
            "'accept' is a positive and every 'reject' is benign, give --label-column answer "
            "--positive accept."
            if verdict == "reject"
            else "the annotator's answer is 'ignore', so the label is undecided."
        )
    # Only exported records keep their ids, since other files' ids need not be readable.
    return Example(
        id=(is_exported and parse_name(row["id"], "id")) or f"{table.name}:{number}",
        messages=tuple(messages),
        source=parse_name(read_cell(columns.source), "source") or table.source,
        group=parse_name(read_cell(columns.group), "group"),
        label_name=parse_label(read_cell(columns.label)),
        label_column=getattr(table.rows[number], "label_column", columns.label),
    )


def _decode_turns(cell: Any) -> Any:
    turns = decode_conversation(cell)
    if isinstance(turns, str) and re.match(r"\s*\[\s*[\[{]", turns):
        raise InputError("the conversation is not valid JSON.")
    return turns


def _is_last_text(text: Any, messages: list[Message]) -> bool:
    """An exported `text` repeats the last user or tool turn, and must not have been edited."""
    content = next(m["content"] for m in reversed(messages) if m["role"] in ("user", "tool"))
    return _strip_controls(str(text)) == _strip_controls(content)


def _strip_controls(text: str) -> str:
    return CONTROL_CHARACTERS.sub("", text).replace("\n", "")


def _is_quoted(prompt: Any, messages: Iterable[Message]) -> bool:
    """Whether all the text of `prompt` is in `messages` already."""
    contents = [message["content"] for message in messages]
    return all(
        any(text == c or (len(text) >= _MIN_QUOTED_LENGTH and text in c) for c in contents)
        for text in (turn["content"] for turn in parse_turns(prompt))
    )


def _add_context(messages: list[Message], context: str, path: str) -> None:
    """Put a document before the last user turn's text, and Alpaca's `input` after it."""
    if context and not _is_quoted(context, messages):
        index = max((i for i, m in enumerate(messages) if m["role"] == "user"), default=-1)
        texts = [context, messages[index]["content"]]
        texts = texts[::-1] if normalize_name(path).endswith("input") else texts
        messages[index] = messages[index] | {"content": "\n\n".join(texts)}


def _parse_response(cell: Any) -> list[Message]:
    """Return the assistant's turns from a text, a turn or a provider's response object."""
    if isinstance(cell, str) and re.match(r"""\s*\[?\s*\{.*["']role["']""", cell[:1000], re.DOTALL):
        cell = decode_conversation(cell)
    if isinstance(cell, list):
        return [turn for item in cell for turn in _parse_response(item)]
    if is_turn(cell) and not isinstance(cell.get("choices"), list):
        return parse_turns([cell])
    if isinstance(cell, dict):
        keys = [key for key in _RESPONSE_KEYS if cell.get(key)]
        keys = keys or [key for key in cell if isinstance(cell[key], list | dict)]
        if len(keys) == 1 or (keys and keys[0] in _RESPONSE_KEYS):
            return _parse_response(cell[keys[0]])
    return parse_turns([{"role": "assistant", "content": "" if cell is None else cell}])


def _add_system_turn(messages: list[Message], cell: Any) -> list[Message]:
    if isinstance(cell, str) and re.match(r'\[\s*\{\s*"(type|text)"', cell):
        cell = decode_conversation(cell)  # content parts as JSON text
    content = extract_text(cell["parts"] if isinstance(cell, dict) and "parts" in cell else cell)
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": content}, *messages]
    if messages[0]["content"] != content:
        raise InputError("the system column and the conversation's system turn differ; keep one.")
    return messages
