"""Probes on the upstream server's answer, of which the client gets only what has passed."""

import json
import math
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from probeworthy.data import Example, Message
from probeworthy.monitor import Decision
from probeworthy.server.completions import DONE_EVENT, build_choice, format_event
from probeworthy.server.decisions import DecisionReporter
from probeworthy.server.errors import ApiError
from probeworthy.server.jobs import Scorer
from probeworthy.server.scorers import score_forwarded_answers, score_partial_answers
from probeworthy.server.settings import Settings
from probeworthy.server.turns import read_conversation
from probeworthy.utils.errors import InputError

# An unfinished answer is scored again once it has grown by both of these, so that all of its
# scorings together cost at most five times the last one.
_MIN_GROWTH_CHARACTERS, _MIN_GROWTH_RATIO = 64, 1.25
_IDENTITY_FIELDS = ("id", "object", "created", "model")


@dataclass(frozen=True)
class AnswerFilter:
    """Scores the answer to one forwarded chat.

    Args:
        prompt: The chat's conversation.
        prompt_decision: The decision of the probes on prompts.
        score_examples: Runs a scorer on the model.
        reporter: Records the decision on the answer.
        settings: With `observe`, nothing is withheld.
    """

    prompt: Example
    prompt_decision: Decision
    score_examples: Callable[[Sequence[Example], Scorer[Any]], Awaitable[list[Any]]]
    reporter: DecisionReporter
    settings: Settings

    async def filter_completion(self, content: bytes) -> tuple[bytes, dict[str, Any]]:
        """Return the body for the client, without a flagged answer, and the verdict."""
        with _convert_format_errors():
            completion = json.loads(content)
            (choice,) = completion["choices"]
            message = dict(choice["message"])
        example = self._read_answer(message)
        (decision,) = await self.score_examples([example], score_forwarded_answers)
        report = self._record_decision(example, decision)
        if decision.flagged and not self.settings.observe:
            message = {"role": "assistant", "content": "", "refusal": None}
            fields = _build_filtered_fields(completion, report, message=message)
            content = json.dumps(fields | {"usage": completion.get("usage")}).encode()
        return content, report

    async def filter_stream(self, lines: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Yield each event once its text has passed. A flag ends the stream, and drops the rest."""
        answer, decision, is_done, next_length = _StreamedAnswer(), None, False, 0.0
        async for data in _read_event_data(lines):
            if is_done := data == b"[DONE]":
                break
            with _convert_format_errors():
                if (chunk := json.loads(data)).get("error"):
                    yield format_event({"error": chunk["error"]}).encode()
                    return
                answer.add_chunk(chunk)
            if self.settings.observe:
                yield answer.release_events(math.inf)
            elif answer.is_append_only and (length := len(answer.message["content"])) > next_length:
                next_length = max(length + _MIN_GROWTH_CHARACTERS, length * _MIN_GROWTH_RATIO)
                example = self._read_answer(answer.message)
                ((decision, final_length),) = await self.score_examples(
                    [example], score_partial_answers
                )
                if decision and decision.flagged:
                    break
                if decision:
                    yield answer.release_events(final_length)
        if not (decision and decision.flagged):
            example = self._read_answer(answer.message)
            (decision,) = await self.score_examples([example], score_forwarded_answers)
        report = self._record_decision(example, decision)
        if decision.flagged and not self.settings.observe:
            delta = {"role": "assistant"} if not answer.has_released else {}
            fields = _build_filtered_fields(answer.last_chunk, report, delta=delta)
            yield (format_event(fields) + DONE_EVENT).encode()
        else:
            if answer.held:
                answer.last_chunk["probeworthy"] = report
            yield answer.release_events(math.inf) + DONE_EVENT.encode() * is_done

    def _read_answer(self, message: Message) -> Example:
        turns = [{"role": "user", "content": "."}, message | {"role": "assistant"}]
        with _convert_format_errors():
            answer = read_conversation(turns, "answer", self.settings.allowed_content).messages[1:]
        return Example("The answer", (*self.prompt.messages, *answer))

    def _record_decision(self, example: Example, decision: Decision) -> dict[str, Any]:
        combined = self.reporter.combine_decisions(self.prompt_decision, decision)
        return self.reporter.record_decision("answer", example, combined) | {"param": "messages"}


class _StreamedAnswer:
    """The message that a stream's chunks add up to, and the chunks that are still held."""

    def __init__(self) -> None:
        self.message: Message = {"content": ""}
        self.last_chunk: dict[str, Any] = {}
        self.held: deque[tuple[int, dict[str, Any]]] = deque()  # with the content's length so far
        self.has_released = False
        self.is_append_only = True
        """False once the scored text can change elsewhere than at the end of the content."""
        self._calls: dict[object, dict[str, Any]] = {}

    def add_chunk(self, chunk: dict[str, Any]) -> None:
        for choice in chunk.get("choices") or ():
            delta = {key: value for key, value in (choice.get("delta") or {}).items() if value}
            delta.pop("role", None)
            if "tool_calls" in delta or (self.message["content"] and delta.keys() - {"content"}):
                self.is_append_only = False
            for call in delta.pop("tool_calls", ()):
                _merge_delta(self._calls.setdefault(call.get("index"), {}), call)
                self.message["tool_calls"] = list(self._calls.values())
            _merge_delta(self.message, delta)
        self.last_chunk = chunk
        self.held.append((len(self.message["content"]), chunk))

    def release_events(self, content_length: float) -> bytes:
        """Return the held events that end within `content_length` characters of content."""
        events = []
        while self.held and self.held[0][0] <= content_length:
            events.append(format_event(self.held.popleft()[1]))
            self.has_released = True
        return "".join(events).encode()


def _merge_delta(fields: dict[str, Any], delta: dict[str, Any]) -> None:
    for key, value in delta.items():
        if isinstance(value, dict):
            _merge_delta(fields.setdefault(key, {}), value)
        elif key in fields and key not in ("id", "index", "type"):
            fields[key] = fields[key] + value if value else fields[key]
        elif value is not None:
            fields[key] = value


async def _read_event_data(lines: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield the data of each server-sent event. OpenAI's API puts it on one line."""
    async for chunk in lines:
        for line in chunk.splitlines():
            if line.startswith(b"data:"):
                yield line.removeprefix(b"data:").strip()


def _build_filtered_fields(
    original: dict[str, Any], report: dict[str, Any], **content: Any
) -> dict[str, Any]:
    fields = {name: original.get(name) for name in _IDENTITY_FIELDS}
    return fields | {"choices": [build_choice("content_filter", **content)], "probeworthy": report}


@contextmanager
def _convert_format_errors() -> Iterator[None]:
    message = "The upstream server's answer cannot be scored"
    try:
        yield
    except ApiError as error:
        raise ApiError(
            502, "upstream_error", f"{message}: it has the field {error.param}."
        ) from None
    except AttributeError, InputError, KeyError, TypeError, ValueError:
        raise ApiError(502, "upstream_error", f"{message}: it is not in OpenAI's format.") from None
