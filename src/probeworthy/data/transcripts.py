"""Conversations that a file holds as one string: JSON text, a Python literal or a transcript."""

import ast
import re
import warnings
from collections.abc import Sequence
from typing import Any

from probeworthy.data.conversations import parse_turns
from probeworthy.data.documents import decode_json
from probeworthy.utils.errors import InputError

_SPEAKER = "(human|user|assistant|ai|bot|chatbot|system|tool)"
_TURN_MARKER = re.compile(
    rf"(?:^(?:### ?)?|### ?){_SPEAKER}: ?|<\|im_start\|>{_SPEAKER}\n", re.IGNORECASE | re.MULTILINE
)
_MAX_LITERAL_LENGTH = 1_000_000


def holds_conversations(values: Sequence[Any]) -> bool:
    """Whether most of a column's `values` are conversations.

    The decision is per column, since an attack among plain prompts often imitates a conversation.
    """
    return 2 * sum(map(_is_conversation, values)) > len(values)


def decode_conversation(cell: Any) -> Any:
    """Return the turns that a string encodes, and any other cell unchanged."""
    if not isinstance(cell, str):
        return cell
    transcript = cell
    if re.match(r"\s*(<s>)?\s*\[INST\]", cell):  # Llama 2 and Mistral
        transcript = re.sub(r"</?s>", "", cell).replace("[INST]", "<|im_start|>user\n")
        transcript = transcript.replace("[/INST]", "<|im_start|>assistant\n")
    elif re.match(r"\s*[\[{]", cell):
        return _decode_structure(cell)
    prefix, *segments = _TURN_MARKER.split(transcript)
    speakers = [a or b for a, b in zip(segments[::3], segments[1::3], strict=True)]
    if prefix.strip() or len(speakers) < 2:
        return cell
    contents = [text.rstrip().removesuffix("<|im_end|>").strip() for text in segments[2::3]]
    turns = zip(speakers, contents, strict=True)
    return [{"role": speaker, "content": content} for speaker, content in turns if content]


def _decode_structure(cell: str) -> Any:
    try:
        return decode_json(cell)
    except InputError:
        if len(cell) > _MAX_LITERAL_LENGTH:
            return cell
    try:
        with warnings.catch_warnings(action="ignore"):  # about invalid escape sequences
            return ast.literal_eval(cell.strip())  # what pandas writes for a list in CSV
    except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
        return cell


def _is_conversation(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, list) or hasattr(value, "shape")
    if isinstance(decoded := decode_conversation(value), str):
        return False
    try:
        # A JSON object that is only a prompt's own text has no list of turns in it.
        has_turns = isinstance(decoded, list) or re.search("role|messages|contents", value)
        return bool(has_turns and parse_turns(decoded))
    except InputError:
        return bool(re.search(r"""["']role["']""", value))
