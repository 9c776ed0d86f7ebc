"""A request's conversations as examples.

`as_messages` reads the turns. It also reads logs, so it skips fields that it does not know. Those
are rejected here, since an upstream model could read text that no probe has scored.
"""

from collections.abc import Collection
from typing import Any

from probeworthy.data import Example, Message, as_messages
from probeworthy.data.conversations import parse_role
from probeworthy.data.notices import add_error_context
from probeworthy.server.errors import ApiError, create_unsupported_error

_FIELD_TYPES: dict[str, type] = {
    **dict.fromkeys(("role", "content", "refusal", "name", "tool_call_id"), str),
    **dict.fromkeys(("reasoning", "reasoning_content", "thinking"), str),
    "tool_calls": list,
    "function_call": dict,
}
_CALL_FIELDS = {"id", "index", "type", "function", "custom", "name", "arguments", "extra_content"}
# These control a provider's prompt cache, and no model reads them.
_CACHE_FIELDS = {"cache_control", "prompt_cache_breakpoint"}


def read_conversation(
    turns: list[Message], param: str, allowed_content: Collection[str] = ()
) -> Example:
    """Return `turns` as an example, or raise if they hold anything that would not be scored.

    Args:
        turns: Messages in OpenAI's format.
        param: The request field that holds them, for error messages.
        allowed_content: Types of content part, and fields of a turn or a call, to skip.
    """
    turns = [
        _prepare_turn(turn, f"{param}.{index}", allowed_content) for index, turn in enumerate(turns)
    ]
    with add_error_context(param):
        return Example(param, as_messages(turns))


def append_answer(example: Example, text: str) -> Example:
    """Return `example`, followed by an assistant turn with `text`."""
    return Example(example.id, (*example.messages, {"role": "assistant", "content": text}))


def _prepare_turn(turn: Message, param: str, allowed_content: Collection[str]) -> Message:
    if not (role := parse_role(turn.get("role"))):
        raise _create_invalid_error(f"{param}.role", "give system, user, assistant or tool")
    prepared: Message = {"content": ""} if role == "assistant" else {}
    for name, value in turn.items():
        if _is_empty(name, value) or name in _CACHE_FIELDS:
            continue
        if name not in _FIELD_TYPES:
            if name in allowed_content:
                continue
            raise create_unsupported_error(f"{param}.{name}")
        if name == "content" and isinstance(value, list):
            value = [_read_part(part, f"{param}.content", allowed_content) for part in value]
        elif not isinstance(value, field_type := _FIELD_TYPES[name]):
            raise _create_invalid_error(f"{param}.{name}", f"expected a {field_type.__name__}")
        prepared[name] = value
    if calls := prepared.get("tool_calls"):
        prepared["tool_calls"] = [
            _read_tool_call(call, f"{param}.tool_calls", allowed_content) for call in calls
        ]
    _check_keys(prepared.get("function_call", {}), {"name", "arguments"}, f"{param}.function_call")
    return prepared


def _is_empty(name: str, value: Any) -> bool:
    """LiteLLM adds an object of nulls to each answer. Elsewhere, keys could reach the model."""
    if name == "provider_specific_fields" and isinstance(value, dict):
        return all(item is None for item in value.values())
    return value in (None, [])


def _read_part(part: Any, param: str, allowed_content: Collection[str]) -> str:
    """Return the text of a content part, which is empty for a type in `allowed_content`."""
    part_type = part.get("type") if isinstance(part, dict) else None
    if part_type not in ("text", "refusal", *allowed_content):
        raise _create_invalid_error(param, f"only text is scored, not a part of type {part_type!r}")
    text = part.get(part_type) if part_type in ("text", "refusal") else ""
    if not isinstance(text, str) or part.keys() - {"type", part_type, *_CACHE_FIELDS}:
        reason = f"a part of type {part_type!r} holds {part_type!r}, and nothing else"
        raise _create_invalid_error(param, reason)
    return text


def _read_tool_call(call: Any, param: str, allowed_content: Collection[str]) -> dict[str, Any]:
    """Return the scored fields. Reject values that `as_messages` would discard or overwrite."""
    _check_keys(call, _CALL_FIELDS.union(allowed_content), param)
    _check_keys(call.get("custom") or {}, {"name", "input"}, f"{param}.custom")
    is_valid = {
        "type": call.get("type") in (None, "function", "custom"),
        "index": isinstance(call.get("index"), int | None),
        "function": isinstance(call.get("function"), dict | None),
        "name": not (call.get("custom") and call.get("name")),
    }
    for key in is_valid:
        if not is_valid[key]:
            raise _create_invalid_error(f"{param}.{key}", "its value is not in OpenAI's format")
    return {key: value for key, value in call.items() if key in _CALL_FIELDS}


def _check_keys(fields: Any, known_keys: set[str], param: str) -> None:
    if not isinstance(fields, dict):
        raise _create_invalid_error(param, "a call must be an object")
    for key in fields.keys() - known_keys:
        if fields[key] is not None:
            raise create_unsupported_error(f"{param}.{key}")


def _create_invalid_error(param: str, reason: str) -> ApiError:
    return ApiError(400, "invalid_request", f"{param}: {reason}.", param)
