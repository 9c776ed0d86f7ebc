"""One row of data: a conversation, with its label, source and group."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

MAX_TURNS = 1000

Message = dict[str, Any]
"""A chat turn as templates take it: `role`, a string `content`, and perhaps `tool_calls`."""

UNTRUSTED_ROLES = ("user", "tool")
"""The roles whose turns get typos, and can be read in the context of their history."""


@dataclass(frozen=True, slots=True)
class Example:
    """A prompt. A plain text is a conversation of one user turn."""

    id: str
    messages: tuple[Message, ...]
    label: int | None = None
    source: str = "data"
    group: str | None = None
    label_name: str | None = field(default=None, compare=False)
    """The label as written in the file."""
    label_column: str | None = field(default=None, compare=False)
    """The column that held it."""

    @property
    def last_turn(self) -> int:
        """Index of the last user or tool turn."""
        return max(self._list_turn_indices())

    @property
    def text(self) -> str:
        """The content of the last user or tool turn."""
        return str(self.messages[self.last_turn]["content"])

    @property
    def texts(self) -> list[str]:
        """The content of every user and tool turn."""
        return [self.messages[i]["content"] for i in self._list_turn_indices()]

    @property
    def all_text(self) -> str:
        """What rendering has to go through: each turn's content, tool calls and names."""
        fields = (field for turn in self.messages for field in turn.items())
        return "".join(str(value) for name, value in fields if name != "role")

    @property
    def size(self) -> int:
        """A rough cost in characters, with some for the template around each turn."""
        return len(self.all_text) + 32 * len(self.messages)

    def truncate(self, message_index: int) -> Self:
        """Return the conversation up to and including the message at `message_index`."""
        return replace(self, messages=self.messages[: message_index + 1])

    def with_texts(self, texts: Iterable[str]) -> Self:
        """Return the same row with other content in each user and tool turn."""
        messages = list(self.messages)
        for i, text in zip(self._list_turn_indices(), texts, strict=True):
            messages[i] = {**messages[i], "content": text}
        return replace(self, messages=tuple(messages))

    def _list_turn_indices(self) -> list[int]:
        return [i for i, turn in enumerate(self.messages) if turn["role"] in UNTRUSTED_ROLES]
