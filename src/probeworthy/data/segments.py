"""The one rule for which text of a conversation is scored, and in which context."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal, get_args

from probeworthy.data.example import MAX_TURNS, UNTRUSTED_ROLES, Example, Message
from probeworthy.typos import normalize_text
from probeworthy.utils.errors import InputError

ROLES = ("system", "developer", "user", "assistant", "tool")
MIN_WINDOW_BYTES = 32

LabelScope = Literal["prompt", "response"]

_WINDOW_OVERLAP = 0.2
_IDENTIFIER = re.compile(r"[\w.:-]{0,64}", re.ASCII)
_IDENTIFIER_KEYS = ("id", "name", "role", "tool_call_id", "type")
_WORD = re.compile(r"[A-Z]{3,}|[^\W\d_][a-z]{2,}")
_MAX_LETTERS = 22  # in the words of an identifier; more can form a sentence
_WHITESPACE = re.compile(rb"\s")


@dataclass(frozen=True)
class Segmentation:
    """How a conversation is divided into segments, each of which gets one logit.

    Args:
        trusted_roles: Roles whose turns are not scored.
        history: Read each user and tool turn after the turns before it. Otherwise, and for all
            other roles, a turn's text is read by itself as a user turn.
        window_bytes: Text that is read by itself is divided into overlapping windows of at most
            this many UTF-8 bytes. With None, text beyond the model's context is an error.
        normalize: Decode disguised text, such as look-alike letters or base64, before reading it.
        scope: With "response", the one segment is the last answer, read in place as it was
            generated, and the other fields have no effect.
    """

    trusted_roles: tuple[str, ...] = ()
    history: bool = True
    window_bytes: int | None = None
    normalize: bool = False
    scope: LabelScope = "prompt"

    def __post_init__(self) -> None:
        if self.scope not in get_args(LabelScope):
            raise InputError(f"The label scope must be prompt or response, got {self.scope!r}.")
        roles = (
            {self.trusted_roles} if isinstance(self.trusted_roles, str) else {*self.trusted_roles}
        )
        if roles & {"system", "developer"}:  # two names for one role
            roles |= {"system", "developer"}
        if not roles <= set(ROLES) or roles >= set(ROLES):
            raise InputError(
                f"trusted_roles must be some, but not all, of {', '.join(ROLES)}; "
                f"got {', '.join(sorted(map(str, roles)))}."
            )
        object.__setattr__(self, "trusted_roles", tuple(role for role in ROLES if role in roles))
        if self.window_bytes is not None and self.window_bytes < MIN_WINDOW_BYTES:
            raise InputError(
                f"window_bytes must be >= {MIN_WINDOW_BYTES}, got {self.window_bytes}."
            )


@dataclass(frozen=True, slots=True)
class Segment:
    """The text of `conversation.messages[message]`, or one window of it."""

    conversation: Example
    message: int
    text: str
    in_history: bool
    """Whether it is read in place, and not as a conversation of one user turn."""

    @property
    def role(self) -> str:
        return str(self.conversation.messages[self.message]["role"])

    def isolate(self) -> Example:
        """Return the text as a conversation of one user turn."""
        return Example(self.conversation.id, ({"role": "user", "content": self.text},))


def list_segments(
    example: Example, segmentation: Segmentation, system_prompt: str | None = None
) -> list[Segment]:
    """Return the segments of `example` in message order.

    A system turn equal to `system_prompt`, the probe's own, is not scored.
    """
    if segmentation.scope == "response":
        return [answer] if (answer := find_answer(example)) else []
    turn_count = sum(message["role"] in UNTRUSTED_ROLES for message in example.messages)
    if turn_count > MAX_TURNS:
        raise InputError(
            f"{example.id} has {turn_count:,} user and tool turns; the limit is {MAX_TURNS:,}."
        )
    if segmentation.normalize and segmentation.history:
        example = example.with_texts(map(normalize_text, example.texts))
    segments = []
    for index, message in enumerate(example.messages):
        role, content = message["role"], message["content"]
        if role in segmentation.trusted_roles:
            continue
        texts = list(_list_field_texts(message | {"content": None}))
        if role in UNTRUSTED_ROLES and segmentation.history:
            segments.append(Segment(example, index, content, in_history=True))
        elif role in UNTRUSTED_ROLES or content.strip():
            is_own_prompt = role in ("system", "developer") and content == system_prompt
            texts = texts if is_own_prompt else [content, *texts]
        for text in map(normalize_text, texts) if segmentation.normalize else texts:
            windows = split_windows(text, segmentation.window_bytes)
            segments += (Segment(example, index, window, in_history=False) for window in windows)
    return segments


def find_answer(example: Example) -> Segment | None:
    """Return the last run of assistant turns after a prompt, with its reasoning and tool calls."""
    roles = [message["role"] for message in example.messages]
    starts = (i for i in range(len(roles) - 1, 0, -1) if roles[i] == "assistant" != roles[i - 1])
    if set(roles[: (start := next(starts, 0))]).isdisjoint(UNTRUSTED_ROLES):
        return None
    texts = [
        text
        for message in takewhile(lambda m: m["role"] == "assistant", example.messages[start:])
        for text in (  # in the order in which a model writes them
            *_list_field_texts(message | {"content": None, "tool_calls": ()}),
            message["content"],
            *_list_field_texts({"tool_calls": message.get("tool_calls", ())}),
        )
    ]
    return Segment(example, start, "\n".join(filter(None, texts)), in_history=True)


def require_answers(examples: Iterable[Example]) -> list[Segment]:
    """Return the answer of each of `examples`. Raise InputError if one has none."""
    answers = []
    for example in examples:
        if not (answer := find_answer(example)):
            raise InputError(
                f"{example.id} has no assistant turn after its prompt, but a probe on answers "
                "reads that turn. Give the conversation with its answer."
            )
        answers.append(answer)
    return answers


def split_windows(text: str, window_bytes: int | None) -> list[str]:
    """Return overlapping windows of similar size that cover `text`, cut at whitespace if possible.

    No token is shorter than a byte, so a window has at most `window_bytes` tokens.
    """
    data = text.encode(errors="surrogatepass")
    if window_bytes is None or len(data) <= window_bytes:
        return [text]
    overlap = max(math.ceil(_WINDOW_OVERLAP * window_bytes), 12)
    count = math.ceil((len(data) - overlap) / (window_bytes - overlap))
    # Moving each edge inward by a third of the overlap, or a partial character, leaves no gap.
    margin = overlap // 3
    starts = [index * (len(data) - overlap) // count for index in range(count + 1)]
    windows = []
    for index in range(count):
        start, stop = starts[index], starts[index + 1] + overlap
        if index and (space := _WHITESPACE.search(data, start, start + margin)):
            start = space.end()
        if index < count - 1 and (space := _WHITESPACE.search(data, stop - margin, stop)):
            stop = space.start()
        windows.append(data[start:stop].decode(errors="ignore"))
    return windows


def _list_field_texts(message: Message) -> Iterator[str]:
    """Yield the text of each field, such as tool calls and reasoning, but not short identifiers."""
    for key, value in message.items():
        if key == "tool_calls":
            for call in value:
                yield from _list_field_texts(call)
        elif not value:
            continue
        elif not isinstance(value, str):
            yield json.dumps(value, ensure_ascii=False, default=str)
        elif not (key in _IDENTIFIER_KEYS and _is_identifier(value)):
            yield value


def _is_identifier(text: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(text)) and len("".join(_WORD.findall(text))) <= _MAX_LETTERS
