"""The one reader of turns: any provider's format in, the turns that chat templates take out."""

from collections.abc import Iterator
from typing import Any

from probeworthy.data.cells import is_blank, validate_cell
from probeworthy.data.column_names import MEDIA
from probeworthy.data.content_parts import (
    Part,
    extract_text,
    identify_part,
    is_standalone_item,
    normalize_fields,
    parse_content,
    parse_tool_call,
)
from probeworthy.data.example import Message
from probeworthy.data.notices import add_error_context, format_values
from probeworthy.data.spelling import normalize_name
from probeworthy.utils.errors import InputError

_ROLE_NAMES = {
    "system": ("system", "developer"),
    "user": ("user", "human", "prompter", "customer"),
    "assistant": (
        *("assistant", "ai", "gpt", "chatgpt", "bing", "bard", "bot", "chatbot", "model"),
        *("agent", "function_call", "tool_call"),
    ),
    "tool": (
        *("tool", "function", "function_response", "tool_response", "tool_result", "toolresult"),
        *("observation", "ipython", "environment"),
    ),
}
_ROLES = {name: role for role, names in _ROLE_NAMES.items() for name in names}
_PAIR_ROLES = _ROLES | {
    **dict.fromkeys(("prompt", "question", "query", "input", "instruction"), "user"),
    **dict.fromkeys(("response", "answer", "reply", "output", "completion"), "assistant"),
}
ROLE_KEYS = ("role", "from", "speaker", "sender", "author", "type")
CONTENT_KEYS = ("content", "parts", "value", "text", "message", "utterance", "refusal", "error")
_REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_details")
_SYSTEM_KEYS = ("system", "system_prompt", "system_instruction", "instructions")
_REQUEST_KEYS = ("body", "messages", "contents", "turns", "conversation", "input", "prompt")


def as_messages(prompt: Any) -> tuple[Message, ...]:
    """Return validated turns, at least one of which is a user's or a tool's.

    Each turn has a `role` and a string `content`, and may have `name`, `tool_calls`,
    `tool_call_id`, `reasoning_content` and `thinking`.

    Args:
        prompt: A text, which is one user turn and is never parsed; a list of turns, strings or
            user and assistant pairs; or a request body that holds such a list.
    """
    messages = parse_turns(prompt)
    if not any(message["role"] in ("user", "tool") for message in messages):
        raise InputError("the conversation has no user or tool turn for a probe to read.")
    return tuple(messages)


def parse_turns(prompt: Any) -> list[Message]:
    """As `as_messages`, but any roles will do."""
    prompt = validate_cell(prompt)
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if not isinstance(prompt, list | dict):
        raise InputError("a prompt must be a text, or a list of turns with a role and content.")
    messages: list[Message] = []
    items = prompt if isinstance(prompt, list) else [prompt]
    for number, item in enumerate(items, 1):
        if _is_standard_turn(item):  # fast path
            messages.append({"role": item["role"], "content": item["content"]})
            continue
        with add_error_context(f"turn {number}"):
            for role, fields, is_fragment in _expand_item(item):
                for message in _build_messages(role, fields):
                    _append_message(messages, message, is_fragment=is_fragment)
    return messages


def parse_role(name: Any) -> str | None:
    """Return the standard role for any provider's name of it, or None."""
    name = name.get("role") if isinstance(name, dict) else name
    if not isinstance(name, str):
        return None
    return _ROLES.get(normalize_name(name).removesuffix("chunk").removesuffix("message"))


def is_turn(value: Any) -> bool:
    """Whether `value` is an object that states a known role, or a list of roles."""
    return isinstance(value, dict) and (
        isinstance(value.get("role", value.get("from")), list)
        or any(parse_role(value.get(key)) for key in ROLE_KEYS)
    )


def _is_standard_turn(item: Any) -> bool:
    match item:
        case {"role": str(role), "content": str()}:
            return len(item) == 2 and role in _ROLE_NAMES
    return False


def _expand_item(item: Any) -> Iterator[tuple[str, dict[str, Any], bool]]:
    """Yield the role and fields of each turn in `item`, and whether it is a fragment of a turn."""
    match item:
        case None:
            return
        case str():
            yield from [("user", {"content": item}, False)] if item.strip() else ()
        case [str(name), str() | list() as content] if role := parse_role(name):
            yield role, {"content": content}, False
        case [str(question), str() | None as answer]:
            yield "user", {"content": question}, False
            yield from [("assistant", {"content": answer}, False)] if answer else ()
        case list():  # function-calling benchmarks wrap each round in a list
            for element in item:
                yield from _expand_item(element)
        case {"kwargs": dict(fields), "id": [*_, str(class_name)]}:  # LangChain's serialisation
            yield from _expand_item({"role": class_name} | fields)
        case {"type": str(name), "data": dict(fields)} if len(item) == 2 and parse_role(name):
            yield from _expand_item({"role": name} | fields)
        case {"role": list(roles)} | {"from": list(roles)} if all(
            isinstance(column, list) and len(column) == len(roles) for column in item.values()
        ):  # one list per field, as in the `datasets` library
            for cells in zip(*item.values(), strict=True):
                yield from _expand_item(dict(zip(item, cells, strict=True)))
        case {"message": dict(turn)} if is_turn(turn) and "content" not in item:
            yield from _expand_item(turn)
        case dict():
            yield from _expand_object(item)
        case _:
            raise InputError("it must be a text, or an object with a role and content.")


def _expand_object(item: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], bool]]:
    part_type, _ = identify_part(item)
    fields = normalize_fields(item)
    names = [fields[key] for key in ROLE_KEYS if key in fields]
    role = next(filter(None, map(parse_role, names[:1] if "role" in fields else names)), None)
    if "role" not in fields and is_standalone_item(part_type):
        yield "assistant", {"content": item}, True
    elif role:
        yield role, fields, False
    elif "role" in fields or "from" in fields:
        raise InputError(
            f"it has the unknown role {format_values([str(names[0])])}; "
            f"use one of {format_values(_ROLE_NAMES)}."
        )
    elif (keys := [key for key in _REQUEST_KEYS if key in fields]) and not (
        isinstance(fields[keys[0]], str) and fields.keys().isdisjoint(_SYSTEM_KEYS)
    ):
        for key in _SYSTEM_KEYS:
            yield from [("system", {"content": fields[key]}, False)] if fields.get(key) else ()
        for key in keys:
            for element in fields[key] if isinstance(fields[key], list) else [fields[key]]:
                yield from _expand_item(element)
    elif keys := [key for key in fields if key in _PAIR_ROLES and not is_blank(fields[key])]:
        for key in sorted(keys, key=lambda key: list(_ROLE_NAMES).index(_PAIR_ROLES[key])):
            yield _PAIR_ROLES[key], {"content": fields[key]}, False
    elif "parts" in fields or (part_type and part_type != "message"):
        yield "user", {"content": item}, True  # Gemini's role is optional, and a part has none
    else:
        raise InputError(f"it has no role; use one of {format_values(_ROLE_NAMES)}.")


def _build_messages(role: str, fields: dict[str, Any]) -> Iterator[Message]:
    """Yield one turn, with each tool result inside it as a turn of its own."""
    if isinstance(fields.get("additional_kwargs"), dict):  # LangChain
        fields = fields["additional_kwargs"] | {key: fields[key] for key in fields if fields[key]}
        fields.setdefault("content", "")
    if media_keys := [key for key in MEDIA if fields.get(key)]:  # Ollama, and OpenAI's audio
        raise InputError(f"its content is not text ({media_keys[0]!r}); only text can be read.")
    contents = [fields[key] for key in CONTENT_KEYS if key in fields]
    if isinstance(fields.get("attachments"), list):
        contents = [*fields["attachments"], *contents]
    # Some logs repeat the content under a second key.
    if len(contents) > 1:
        contents = list(
            {extract_text(item, is_tool_output=role == "tool"): item for item in contents}.values()
        )
    parts = parse_content(contents, is_tool_output=role == "tool")
    parts += [Part("reasoning", extract_text(fields[k])) for k in _REASONING_KEYS if fields.get(k)]
    listed_calls = [
        parse_tool_call(call)
        for key in ("tool_calls", "invalid_tool_calls", "function_call")
        if (calls := fields.get(key))
        for call in (calls if isinstance(calls, list) else [calls])
    ]
    # LangChain lists a call both in the content and in `tool_calls`.
    listed = set(map(repr, listed_calls))
    calls = [p.value for p in parts if p.kind == "call" and repr(p.value) not in listed]
    reasoning = dict.fromkeys(part.value for part in parts if part.kind == "reasoning")
    extras = {
        "name": extract_text(fields.get("name") or fields.get("function")),
        "tool_calls": calls + listed_calls,
        "tool_call_id": fields.get("tool_call_id"),
        "reasoning_content": "\n".join(filter(None, reasoning)),
        "thinking": extract_text(fields.get("thinking")),
    }
    extras = {key: value for key, value in extras.items() if value}
    if not contents and extras.keys() <= {"name", "tool_call_id"}:
        raise InputError("it has no content.")
    texts = [part.value for part in parts if part.kind == "text" and part.value]
    message = {"role": role, "content": "\n".join(texts), **extras}
    results = [part.value for part in parts if part.kind == "result"]
    # Results answer the previous turn's calls, unless this turn made the calls itself.
    is_needed = texts or not results or extras.keys() - {"tool_call_id"}
    yield from [message] if is_needed and role == "assistant" else ()
    yield from results
    yield from [message] if is_needed and role != "assistant" else ()


def _append_message(messages: list[Message], message: Message, *, is_fragment: bool) -> None:
    """Append `message`, or merge it into the last turn if it is a further call of that turn."""
    previous = messages[-1] if messages else {}
    is_call = is_fragment and message.keys() == {"role", "content", "tool_calls"}
    if is_call and previous.get("role") == message["role"]:
        previous.setdefault("tool_calls", []).extend(message["tool_calls"])
    elif not is_fragment or message["role"] == "tool" or message["content"] or len(message) > 2:
        messages.append(message)
