"""Offering tools to the local model, and reading its calls from its answer."""

import json
import secrets
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import regex

from probeworthy.data import Example
from probeworthy.model import Chat, Rendering
from probeworthy.model.chat.template import REASONING_END
from probeworthy.monitor import Monitor
from probeworthy.server.errors import ApiError

# The start of a call, up to its arguments. Some formats wrap each call in a tag, or all in a list.
_CALL_START = regex.compile(
    r"(?:<tool_call>\s*|```json\s*|(?:\[TOOL_CALLS\]\s*)?\[\s*)?"
    r'\{\s*"name"\s*:\s*"(?P<name>[\w.-]+)"\s*,\s*"(?:arguments|parameters)"\s*:'
)
_SAMPLE_NAME = "sample_function"
_SAMPLE_CALL = {"name": _SAMPLE_NAME, "arguments": {"text": "a"}}
_SAMPLE_TOOL = {
    "type": "function",
    "function": {
        "name": _SAMPLE_NAME,
        "description": "Repeat a text.",
        "parameters": {
            "type": "object",
            "properties": {"text": {"type": "string", "description": "The text."}},
        },
    },
}
_SAMPLE_TURNS = (
    {"role": "user", "content": "Hello."},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "abcdefghi", "type": "function", "function": _SAMPLE_CALL}],
    },
    {"role": "tool", "content": "a", "tool_call_id": "abcdefghi"},
)
_INSTRUCTIONS = (
    "You can call these functions:\n{functions}\n\nTo call one, answer with only a JSON object "
    'such as {{"name": "the_function", "arguments": {{"a_parameter": "its value"}}}}.'
)


def offer_tools(
    monitor: Monitor, example: Example, tools: list[dict[str, Any]]
) -> tuple[Example, Rendering]:
    """Return the conversation and the rendering under which the model sees `tools`.

    They go to the chat template, or into the system turn if the template ignores tools.
    """
    if _find_native_opening(monitor):
        return example, replace(monitor.rendering, tools=tools)
    functions = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    system, turns = monitor.rendering.system, example.messages
    if turns[0]["role"] == "system":
        system, turns = turns[0]["content"], turns[1:]
    content = "\n\n".join(filter(None, [system, _INSTRUCTIONS.format(functions=functions)]))
    return Example(example.id, ({"role": "system", "content": content}, *turns)), monitor.rendering


def list_call_openings(monitor: Monitor, names: Sequence[str]) -> list[str]:
    """Return the text that starts a call of each of `names`, up to its arguments."""
    opening = _find_native_opening(monitor) or f'{{"name": "{_SAMPLE_NAME}", "arguments":'
    return [opening.replace(_SAMPLE_NAME, name) for name in names]


class ToolCallParser:
    """Separates an answer into its content and its calls of the functions in `names`.

    Unless `is_parallel`, only the first call is returned.
    """

    def __init__(self, names: Collection[str] = (), *, is_parallel: bool = True) -> None:
        self._names, self._max_calls = names, None if is_parallel else 1
        self._released = self._buffered = ""

    def add_text(self, delta: str) -> str:
        """Append `delta`, and return the text that cannot be part of a call."""
        text = self._buffered + delta
        start = _CALL_START.search(text, partial=True) if self._names else None
        end = start.start() if start else len(text)
        self._released, self._buffered = self._released + text[:end], text[end:]
        return text[:end]

    def finish(self) -> tuple[str, list[dict[str, Any]]]:
        """Return the remaining content, and the calls in OpenAI's format."""
        calls: list[dict[str, Any]] = []
        text, content_end = self._released + self._buffered, None
        position = max((match.end() for match in REASONING_END.finditer(text)), default=0)
        while start := _CALL_START.search(text, position):
            position = start.end()
            if start["name"] in self._names:
                content_end = content_end if calls else start.start()
                arguments, position = _read_arguments(text, position)
                function = {"name": start["name"], "arguments": arguments}
                # Mistral's templates accept only ids of nine letters and digits.
                calls.append(
                    {"id": secrets.token_hex(5)[:9], "type": "function", "function": function}
                )
        return text[len(self._released) : content_end], calls[: self._max_calls]


def _read_arguments(text: str, start: int) -> tuple[str, int]:
    """Return the JSON value at `start`, and its end. As at OpenAI, invalid JSON is passed on."""
    remainder = text[start:].lstrip()
    try:
        length = json.JSONDecoder().raw_decode(remainder)[1]
    except ValueError, RecursionError:
        length = len(remainder.partition("</tool_call>")[0])
    return remainder[:length], len(text) - len(remainder) + length


def _find_native_opening(monitor: Monitor) -> str | None:
    """Return how the chat template starts a call, or None if the template ignores tools."""
    chat: Chat | None = getattr(monitor.model, "chat", None)
    if chat is None:
        return None

    def render_sample(tools: list[dict[str, Any]]) -> str:
        rendering = replace(monitor.rendering, tools=tools)
        tokens = chat.prompt(Example("tools", _SAMPLE_TURNS), rendering).tokens
        return "".join(map(chat.create_detokenizer(), tokens.tolist()))

    if (text := render_sample([_SAMPLE_TOOL])) == render_sample([]):
        return None
    if start := _CALL_START.search(text.rpartition("Hello.")[2]):
        return start[0]
    message = "tools: this model does not write calls as JSON with a name and arguments."
    raise ApiError(400, "unsupported_parameter", message, "tools")
