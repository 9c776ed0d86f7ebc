"""Random markers that locate a message's text in a chat template's output."""

import re
import secrets

_NONCE = secrets.token_hex(16)
_MARKER = re.compile(f"{_NONCE}([a-z0-9]+)_")


def make_marker(name: str) -> str:
    """Return a string that no user can guess and that escaping leaves unchanged."""
    return f"{_NONCE}{name}_"


def mark_text(text: str, name: str) -> str:
    """Enclose `text` in markers, inside its outer whitespace so that a template can trim it."""
    core, marker = text.strip(), make_marker(name)
    start = len(text) - len(text.lstrip())
    return f"{text[:start]}{marker}{core}{marker}{text[start + len(core) :]}"


def split_at_markers(text: str) -> tuple[list[str], list[str]]:
    """Return the n + 1 segments of `text`, and the names of the n markers between them."""
    items = _MARKER.split(text)
    return items[::2], items[1::2]
