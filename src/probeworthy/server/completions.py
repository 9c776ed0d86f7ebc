"""A chat's events, as OpenAI's completion object or as its stream of chunks."""

import json
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from fastapi import Response
from fastapi.responses import JSONResponse, StreamingResponse

from probeworthy.monitor import Reply
from probeworthy.server.errors import ApiError
from probeworthy.server.schemas import StreamingBody
from probeworthy.server.tools import ToolCallParser

STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
DONE_EVENT = "data: [DONE]\n\n"


@dataclass
class Completion:
    """The response to a scored chat.

    Args:
        body: The request.
        receive_event: Returns text deltas, and then the `Reply`.
        model_name: The response's `model`.
        prompt_tokens: The prompt's length.
        report: The field `probeworthy` of a stream's first chunk.
        report_reply: Returns that field for the finished answer.
        parser: Finds the answer's tool calls.
    """

    body: StreamingBody
    receive_event: Callable[[], Awaitable[str | Reply]]
    model_name: str
    prompt_tokens: int
    report: dict[str, Any]
    report_reply: Callable[[Reply], dict[str, Any]]
    parser: ToolCallParser = field(default_factory=ToolCallParser)

    def __post_init__(self) -> None:
        self._common_fields = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": self.model_name,
        }

    async def create_response(self, record_status: Callable[[int], object]) -> Response:
        """Return the response. A stream that fails midway calls `record_status`."""
        if self.body.stream:
            events = self._stream_events(record_status)
            return StreamingResponse(events, 200, STREAM_HEADERS, "text/event-stream")
        while isinstance(reply := await self.receive_event(), str):
            pass
        content = self.parser.add_text(reply.text)
        remainder, calls, finish_reason = self._finish_answer(reply)
        message: dict[str, Any] = {
            "role": "assistant",
            "content": content + remainder,
            "refusal": None,
        }
        if calls:
            message |= {"content": message["content"] or None, "tool_calls": calls}
        return JSONResponse(
            {
                **self._common_fields,
                "object": "chat.completion",
                "choices": [build_choice(finish_reason, message=message)],
                "usage": self._build_usage(reply),
                "probeworthy": self.report_reply(reply),
            }
        )

    async def _stream_events(self, record_status: Callable[[int], object]) -> AsyncIterator[str]:
        first_choice = build_choice(None, delta={"role": "assistant", "content": ""})
        yield self._format_chunk(first_choice, probeworthy=self.report)
        try:
            while isinstance(event := await self.receive_event(), str):
                if content := self.parser.add_text(event):
                    yield self._format_chunk(build_choice(None, delta={"content": content}))
        except ApiError as error:
            record_status(error.status)
            yield format_event(error.to_dict())
            return
        content, calls, finish_reason = self._finish_answer(event)
        if content:
            yield self._format_chunk(build_choice(None, delta={"content": content}))
        for index, call in enumerate(calls):
            delta = {"tool_calls": [{"index": index, **call}]}
            yield self._format_chunk(build_choice(None, delta=delta))
        last_choice = build_choice(finish_reason, delta={})
        yield self._format_chunk(last_choice, probeworthy=self.report_reply(event))
        if self.body.stream_options.include_usage:
            yield self._format_chunk(usage=self._build_usage(event))
        yield DONE_EVENT

    def _finish_answer(self, reply: Reply) -> tuple[str, list[dict[str, Any]], str]:
        """Return the remaining content, the tool calls and the finish reason."""
        content, calls = self.parser.finish()
        if reply.finish_reason == "content_filter":
            return content, [], reply.finish_reason
        is_call = calls and reply.finish_reason == "stop"
        return content, calls, "tool_calls" if is_call else reply.finish_reason

    def _format_chunk(self, *choices: dict[str, Any], **fields: Any) -> str:
        if self.body.stream_options.include_usage:
            fields.setdefault("usage", None)
        return format_event(
            {**self._common_fields, "object": "chat.completion.chunk", "choices": choices, **fields}
        )

    def _build_usage(self, reply: Reply) -> dict[str, int]:
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": len(reply.token_ids),
            "total_tokens": self.prompt_tokens + len(reply.token_ids),
        }


def format_event(data: dict[str, Any]) -> str:
    """Return a server-sent event, in ASCII since some clients split lines at U+2028 and U+0085."""
    return f"data: {json.dumps(data)}\n\n"


def build_choice(finish_reason: str | None, **content: Any) -> dict[str, Any]:
    """Return the only choice of a completion or a chunk."""
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}
