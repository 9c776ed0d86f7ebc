"""Examples as JSON records that read back to the same rows."""

from typing import Any

from probeworthy.data.example import Example

RECORD_KEYS = frozenset({"text", "label", "source", "group", "id"})


def to_record(example: Example) -> dict[str, Any]:
    """Return text, label, source, group and id, and `messages` if the text is not the whole row."""
    # An Example built by hand may have no turn to read; loading the record says so.
    try:
        text = example.text
    except ValueError, KeyError, TypeError:
        text = ""
    record: dict[str, Any] = {
        "text": text,
        "label": example.label,
        "source": example.source,
        "group": example.group,
        "id": example.id,
    }
    # A blank text alone would read back as a missing one.
    if list(example.messages) != [{"role": "user", "content": text}] or not text.strip():
        record["messages"] = list(example.messages)
    return record
