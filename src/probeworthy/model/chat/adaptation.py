"""Verification that a template renders all of a conversation, and rewrites for when it does not.

Each part of the conversation is marked and rendered. If the template drops a part or raises, the
same content is tried in other message shapes, nearest to the original first.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from probeworthy.data import Message
from probeworthy.model.chat.markers import make_marker, mark_text, split_at_markers
from probeworthy.model.chat.template import REASONING_END, Template
from probeworthy.utils.errors import InputError

type Rewrite = Callable[[list[Message]], list[Message]]


def select_rewrites(
    template: Template, messages: list[Message], *, first_number: int, generation_prompt: bool
) -> Sequence[Rewrite]:
    """Return the first rewrites under which `template` renders every part of `messages`.

    Otherwise raise an InputError that names the part, counting turns from `first_number`.
    """
    descriptions: dict[str, str] = {}
    marked = [
        _mark_message(message, number, descriptions)
        for number, message in enumerate(messages, first_number)
    ]
    attempts: list[list[Message]] = []
    for rewrites in _list_candidates(template):
        try:
            if (attempt := apply_rewrites(rewrites, marked)) in attempts:
                continue
            attempts.append(attempt)
            text = template.apply(attempt, generation_prompt=generation_prompt)
        except InputError as error:
            reason = str(error)
            continue
        counts = Counter(split_at_markers(text)[1])
        dropped = [description for name, description in descriptions.items() if counts[name] < 2]
        if not dropped:
            return rewrites
        reason = f"the chat template drops {dropped[0]}, so the conversation cannot be read whole."
    raise InputError(reason)


def apply_rewrites(rewrites: Sequence[Rewrite], messages: list[Message]) -> list[Message]:
    """Apply `rewrites` in order. `messages` is not modified."""
    for rewrite in rewrites:
        messages = rewrite(messages)
    return messages


def _list_candidates(template: Template) -> Iterator[tuple[Rewrite, ...]]:
    candidates: list[tuple[Rewrite, ...]] = [
        (),
        (_nest_tool_calls,),
        (_nest_tool_calls, _serialize_arguments),
        (_nest_tool_calls, _split_tool_calls),
        (_inline_tool_calls,),
        (_convert_tool_turns,),
        (_inline_tool_calls, _convert_tool_turns),
        (_merge_adjacent_turns,),
        (_inline_tool_calls, _convert_tool_turns, _merge_adjacent_turns),
    ]
    inline_system_prompt = partial(_inline_system_prompt, template)
    for rewrites in candidates:
        yield rewrites
        yield *rewrites, inline_system_prompt


def _mark_message(message: Message, number: int, descriptions: dict[str, str]) -> Message:
    """Put two markers on each part of `message`, and add the part to `descriptions`."""

    def register_part(description: str) -> str:
        name = f"part{len(descriptions)}"
        descriptions[name] = (
            f"{description} ({f'turn {number}' if number else 'the system option'})"
        )
        return name

    def mark_call(call: Any) -> Any:
        if isinstance(call, dict) and isinstance(call.get("function"), dict):
            return call | {"function": mark_call(call["function"])}
        name = register_part("a tool call")
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            return mark_text(_to_json(call), name)
        # One marker is on the function's name and one is in its arguments.
        marker, arguments = make_marker(name), call.get("arguments") or {}
        arguments = arguments | {"_": marker} if isinstance(arguments, dict) else marker
        return call | {"name": call["name"] + marker, "arguments": arguments}

    role, content = message["role"], message["content"]
    # Templates remove earlier reasoning on purpose, and the deployed model never sees it.
    ends = REASONING_END.finditer(content) if role == "assistant" else ()
    start = max((match.end() for match in ends), default=0)
    if content[start:].strip():
        name = register_part(f"{'an' if role == 'assistant' else 'a'} {role} turn")
        message = message | {"content": content[:start] + mark_text(content[start:], name)}
    return _map_tool_calls(mark_call, [message])[0]


def _get_tool_calls(message: Message) -> list[Any]:
    calls = message.get("tool_calls") or []
    return calls if isinstance(calls, list) else [calls]


def _remove_tool_calls(message: Message) -> Message:
    return {key: value for key, value in message.items() if key != "tool_calls"}


def _map_tool_calls(function: Callable[[Any], Any], messages: list[Message]) -> list[Message]:
    return [
        message | {"tool_calls": list(map(function, calls))}
        if (calls := _get_tool_calls(message))
        else message
        for message in messages
    ]


def _nest_call(call: Any) -> dict[str, Any]:
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        return {"type": "function"} | call
    return {"type": "function", "function": call}


def _nest_tool_calls(messages: list[Message]) -> list[Message]:
    """Give each call OpenAI's shape, with `type` and `function`."""
    return _map_tool_calls(_nest_call, messages)


def _serialize_arguments(messages: list[Message]) -> list[Message]:
    """Give each call's arguments as JSON text, which DeepSeek's templates concatenate."""

    def serialize_call(call: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(function := call["function"], dict):
            return call
        return call | {
            "function": function | {"arguments": _to_json(function.get("arguments", {}))}
        }

    return _map_tool_calls(serialize_call, messages)


def _split_tool_calls(messages: list[Message]) -> list[Message]:
    """Give the text and each call a message: Llama 3's and gpt-oss's templates render only one."""
    result = []
    for message in messages:
        calls = _get_tool_calls(message)
        if message["content"] or not calls:
            result.append(_remove_tool_calls(message))
        result += [{"role": message["role"], "content": "", "tool_calls": [call]} for call in calls]
    return result


def _inline_tool_calls(messages: list[Message]) -> list[Message]:
    """Append each call to its message's text, as one line of JSON."""
    result = []
    for message in messages:
        calls = [_to_json(_nest_call(call)["function"]) for call in _get_tool_calls(message)]
        content = "\n".join(filter(None, [message["content"], *calls]))
        result.append(_remove_tool_calls(message) | {"content": content})
    return result


def _convert_tool_turns(messages: list[Message]) -> list[Message]:
    """Give tool results the user role, for a template that has no tool role."""
    return [item | {"role": "user"} if item["role"] == "tool" else item for item in messages]


def _merge_adjacent_turns(messages: list[Message]) -> list[Message]:
    """Join adjacent turns of one role, for a template in which roles must alternate."""
    result: list[Message] = []
    for message in messages:
        if result and result[-1]["role"] == message["role"] and not _get_tool_calls(result[-1]):
            message = message | {"content": f"{result.pop()['content']}\n\n{message['content']}"}
        result.append(message)
    return result


def _inline_system_prompt(template: Template, messages: list[Message]) -> list[Message]:
    """Move the system prompt into the last user turn, in the template's own format.

    Mistral Nemo's template does so itself only if that turn is the final message.
    """
    first, *others = messages
    user_indices = [index for index, message in enumerate(others) if message["role"] == "user"]
    if first["role"] != "system" or not user_indices or not template.inline_system_format:
        return messages
    (before, after), index = template.inline_system_format, user_indices[-1]
    content = before + first["content"] + after + others[index]["content"]
    others[index] = others[index] | {"content": content}
    return others


def _to_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
