"""The parts of a turn's content, in any provider's format: text, reasoning, calls and results."""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal

from probeworthy.data.cells import is_blank, validate_cell
from probeworthy.data.spelling import normalize_key
from probeworthy.utils.errors import InputError

_TEXT_KEYS = ("text", "value", "content", "parts", "refusal", "json")
_NAME_KEYS = ("name", "tool_name", "function")
_ID_KEYS = ("tool_call_id", "tool_use_id", "call_id", "id")
_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters", "action")
# Fields of a part that are never shown to a model. Any other field is kept as text.
_METADATA_KEYS = frozenset(
    {"type", "content_type", "id", "index", "status", "is_error", "lang", "format", "state"}
    | {"cache_control", "cache_point", "citations", "annotations", "logprobs", "provider_options"}
    | {"signature", "thought_signature", "encrypted_content", "redacted", "internal", "thought"}
)
_FLAG = re.compile(r"True|[\d.:+TZ-]{1,40}")
_TEXT_TYPE = re.compile(r"(\w+_)?text|refusal|json|")
_REASONING_TYPE = re.compile(r"thinking|reasoning(_content)?")
_CALL_TYPE = re.compile(r"(\w+_)?(tool_use|call)")
_RESULT_TYPE = re.compile(r"(\w+_)?(tool_result|call_output|call_response|function_response)")
_MEDIA_TYPE = re.compile(
    r"(input_|output_|inline_)?(image|audio|video|file|blob|uri|document)\w*|inline_data"
)
_MEDIA_KEYS = frozenset({"source", "data", "image_url", "image", "file_id", "file_data"})


@dataclass(frozen=True)
class Part:
    kind: Literal["text", "reasoning", "call", "result"]
    value: Any
    """A string for text and reasoning, a tool call, or a whole tool turn."""


def normalize_fields(value: dict[str, Any]) -> dict[str, Any]:
    """Return `value` with snake_case keys and without nulls, which Parquet adds to every object."""
    items = [(normalize_key(key), item) for key, item in value.items() if item is not None]
    if len(fields := dict(items)) < len(items):
        raise InputError("it has two fields whose names differ only in case; remove one.")
    return fields


def parse_content(content: Any, *, is_tool_output: bool = False) -> list[Part]:
    """Split `content` into parts. An object of no known type is kept as its JSON text."""
    if isinstance(content, list):
        return [p for item in content for p in parse_content(item, is_tool_output=is_tool_output)]
    if content is None:
        return []
    if not isinstance(content, dict):
        return [Part("text", content if isinstance(content, str) else json.dumps(content))]
    keys = [key for key in content if content[key] is not None]
    if is_tool_output and "type" not in keys and not (len(keys) == 1 and _is_part_key(keys[0])):
        return [Part("text", json.dumps(content, ensure_ascii=False))]  # the tool's own object
    part_type, fields = identify_part(content)
    if _RESULT_TYPE.fullmatch(part_type):
        return [Part("result", _parse_result(fields))]
    if _CALL_TYPE.fullmatch(part_type) and not is_tool_output:
        call = Part("call", _build_call({k: fields[k] for k in fields if k != "output"}))
        # A call that the provider executed carries its own result.
        outputs = {key: fields[key] for key in (*_ID_KEYS, "name", "output") if key in fields}
        return [call, Part("result", _parse_result(outputs))] if "output" in fields else [call]
    if part_type == "redacted_thinking" or fields.keys() == {"cache_point"}:
        return []
    payload = {
        key: item
        for key, item in fields.items()
        if key not in _METADATA_KEYS and item is not False and (key == "text" or not is_blank(item))
    }
    is_reasoning = _REASONING_TYPE.fullmatch(part_type) or fields.get("thought") is True
    if is_reasoning and not is_tool_output:
        return [Part("reasoning", extract_text(list(payload.values())))]
    if part_type and _TEXT_TYPE.fullmatch(part_type) and not is_tool_output:
        # Exports add timestamps and flags to a text part.
        payload = {
            k: v for k, v in payload.items() if k in _TEXT_KEYS or not _FLAG.fullmatch(str(v))
        }
    if _TEXT_TYPE.fullmatch(part_type) and payload.keys() <= set(_TEXT_KEYS):
        return parse_content(list(payload.values()), is_tool_output=is_tool_output)
    source = fields.get("source")
    if isinstance(source, dict) and source.get("type") in ("text", "content"):
        texts = [source.get("data"), source.get("content")]
        return parse_content([*(payload[key] for key in payload if key != "source"), *texts])
    if _MEDIA_TYPE.fullmatch(part_type) and not (is_tool_output and _MEDIA_KEYS.isdisjoint(fields)):
        raise InputError(f"its content is not text ({part_type[:40]!r}); only text can be read.")
    return [Part("text", json.dumps(content, ensure_ascii=False))]


def identify_part(part: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the type ("" if none) and the fields. Bedrock and Gemini write `{TYPE: fields}`."""
    fields = normalize_fields(part)
    if isinstance(fields.get("type"), str):
        return normalize_key(fields["type"]), fields
    keys = [key for key in fields if key not in _METADATA_KEYS]
    key = keys[0] if len(keys) == 1 else ""
    if (is_standalone_item(key) or _MEDIA_TYPE.fullmatch(key)) and isinstance(fields[key], dict):
        return key, normalize_fields(fields[key])
    return "", fields


def is_standalone_item(part_type: str) -> bool:
    """Whether an item without a role is a call, a result or reasoning, as in OpenAI Responses."""
    return any(p.fullmatch(part_type) for p in (_CALL_TYPE, _RESULT_TYPE, _REASONING_TYPE))


def extract_text(content: Any, *, is_tool_output: bool = False) -> str:
    """Return all of `content` as one text."""
    values = [part.value for part in parse_content(content, is_tool_output=is_tool_output)]
    texts = (v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values)
    return "\n".join(filter(None, texts))


def parse_tool_call(call: Any) -> Any:
    """Return an entry of `tool_calls` in the form that chat templates take."""
    if not isinstance(call, dict):
        return _build_call({"arguments": call})
    if isinstance(call.get("function"), dict):
        return {**call, "function": _decode_arguments(call["function"])}
    if call.keys() <= {"name", "arguments", "id"}:  # transformers' flat form
        return _decode_arguments(call)
    fields = normalize_fields(call)
    custom_call = fields.pop("custom") if isinstance(fields.get("custom"), dict) else {}
    return _build_call(fields | custom_call)


def _is_part_key(key: str) -> bool:
    """Whether an object with only this key is a content part, as in Bedrock and Gemini."""
    return key in ("text", "json", "image") or bool(_RESULT_TYPE.fullmatch(normalize_key(key)))


def _build_call(fields: dict[str, Any]) -> dict[str, Any]:
    fields = dict(fields)
    name, call_id = _pop_first(fields, _NAME_KEYS), _pop_first(fields, _ID_KEYS)
    arguments = _pop_first(fields, _ARGUMENT_KEYS)
    function = _decode_arguments(
        {"name": str(name or fields.get("type", "")), "arguments": arguments or {}}
    )
    extras = {key: item for key, item in fields.items() if key not in _METADATA_KEYS}
    return (
        extras | ({"id": call_id} if call_id else {}) | {"type": "function", "function": function}
    )


def _decode_arguments(function: dict[str, Any]) -> dict[str, Any]:
    """OpenAI's format holds the arguments as JSON text, and chat templates expect the object."""
    if not isinstance(function.get("arguments"), str):
        return function
    try:
        arguments = json.loads(function["arguments"] or "{}", object_pairs_hook=_reject_duplicates)
    except ValueError, RecursionError:  # models do write invalid calls, and logs keep them
        return function
    if not isinstance(arguments, dict):
        return function
    return {**function, "arguments": validate_cell(arguments)}


def _reject_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Decoding would keep only the last value of a repeated key, and hide the text of the rest."""
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("repeated key")
    return fields


def _parse_result(fields: dict[str, Any]) -> dict[str, Any]:
    fields = dict(fields)
    extras = {"name": _pop_first(fields, _NAME_KEYS), "tool_call_id": _pop_first(fields, _ID_KEYS)}
    outputs = [item for key, item in fields.items() if key not in _METADATA_KEYS]
    turn = {"role": "tool", "content": extract_text(outputs, is_tool_output=True)}
    return turn | {key: str(item) for key, item in extras.items() if item}


def _pop_first(fields: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((fields.pop(key) for key in keys if key in fields), None)
