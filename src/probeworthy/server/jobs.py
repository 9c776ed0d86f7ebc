"""Jobs that the event loop sends to the model's threads, and the events that they return."""

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple

from probeworthy.data import Example
from probeworthy.monitor import Decision, Monitor
from probeworthy.server.errors import to_api_error
from probeworthy.server.schemas import ChatBody

# Size class n holds jobs of up to `_SHORT_CHARACTERS * _SIZE_CLASS_RATIO**n` characters.
_SHORT_CHARACTERS, _SIZE_CLASS_RATIO = 512, 4
_CHARACTERS_PER_ANSWER_TOKEN = 2  # an answer of the default length is short

type Scorer[Result] = Callable[[Monitor, list[Example]], list[Result]]
"""Returns a result for each example."""


@dataclass(frozen=True)
class Caller:
    """The origin of a request. Different callers share no batch and no cache entry.

    Args:
        closed: Set when the request completes or disconnects.
        key_index: The index of the API key, or 0 without keys.
        user: The end user, if the key belongs to a gateway that names one.
    """

    closed: Event
    key_index: int
    user: str = ""

    @property
    def cache_salt(self) -> str:
        return f"{self.key_index}:{self.user}"


class QueueKey(NamedTuple):
    """Jobs wait only behind those with the same key."""

    size_class: int
    is_chat: bool


class Job:
    """Created on the event loop. `size` estimates its cost, in characters."""

    def __init__(self, caller: Caller, size: int) -> None:
        self.caller, self.size = caller, size
        size_class = math.ceil(math.log(max(size / _SHORT_CHARACTERS, 1), _SIZE_CLASS_RATIO))
        self.queue_key = QueueKey(size_class, isinstance(self, ChatJob))
        self._loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[Any] = asyncio.Queue()
        self._is_finished = False

    @property
    def is_active(self) -> bool:
        """Whether a client still waits for events."""
        return not (self._is_finished or self.caller.closed.is_set())

    def send_event(self, event: object) -> bool:
        """Send `event` from any thread, and return whether the job is no longer active."""
        if self.is_active:
            with suppress(RuntimeError):  # the event loop is closed
                self._loop.call_soon_threadsafe(self._events.put_nowait, event)
        return not self.is_active

    def finish(self, result: object) -> None:
        """Send the last event, which is an exception if the job failed."""
        if self.is_active:
            self.send_event(to_api_error(result) if isinstance(result, Exception) else result)
            self._is_finished = True

    async def receive_event(self) -> Any:
        """Return the next event, or raise it if it is an exception."""
        event = await self._events.get()
        if isinstance(event, Exception):
            raise event
        return event


class ScoreJob(Job):
    """Its only event is the result of `scorer`."""

    def __init__(self, caller: Caller, examples: Sequence[Example], scorer: Scorer[Any]) -> None:
        super().__init__(caller, sum(example.size for example in examples))
        self.examples, self.scorer = examples, scorer


class ChatJob(Job):
    """Its events are a `ChatStart`, strings, and the `Reply`.

    A chat that offers tools has been scored already, and has a `decision`.
    """

    def __init__(
        self, caller: Caller, body: ChatBody, example: Example, decision: Decision | None
    ) -> None:
        answer_size = _CHARACTERS_PER_ANSWER_TOKEN * (body.token_limit or 0)
        tools_size = len(str(body.offered_tools))
        super().__init__(caller, max(example.size + tools_size, answer_size))
        self.body, self.example, self.decision = body, example, decision


@dataclass(frozen=True)
class ChatStart:
    """The first event of a chat that could be read."""

    decision: Decision
    prompt_tokens: int
