"""Forwarding requests to another OpenAI-compatible server."""

import json
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import httpx
from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from probeworthy.server.answer_filter import AnswerFilter
from probeworthy.server.completions import STREAM_HEADERS, format_event
from probeworthy.server.errors import ApiError

DECISION_HEADER = "X-Probeworthy-Decision"

_TIMEOUT = httpx.Timeout(600, connect=10)  # the openai client also waits 600 seconds for a read
_FORWARDED_HEADERS = (
    "content-type",
    "retry-after",
    "x-ratelimit-",
    "x-request-id",
    "x-should-retry",
)


class Upstream:
    """A client of the upstream server. No header of the original request reaches it."""

    def __init__(self, base_url: str, api_key: str | None) -> None:
        self._api_key = api_key
        self.client = httpx.AsyncClient(
            base_url=base_url,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else None,
            timeout=_TIMEOUT,
            limits=httpx.Limits(max_connections=None),  # --max-queue bounds them
        )

    async def fetch_models(self) -> Response:
        """Return the upstream server's response to `GET /models`."""
        with _convert_errors():
            return await self._read_response(await self.client.get("models"), {})

    def forward_chat(
        self,
        fields: dict[str, Any],
        headers: dict[str, str],
        record_status: Callable[[int], object],
        answer_filter: AnswerFilter | None,
    ) -> Response:
        """Return a response that sends `fields` upstream and relays the reply, adding `headers`.

        The upstream connection closes when the response is cancelled. A stream that fails midway
        calls `record_status`. A successful reply passes through `answer_filter`, if there is one.
        """

        async def relay_reply(scope: Scope, receive: Receive, send: Send) -> None:
            with _convert_errors():
                async with self.client.stream("POST", "chat/completions", json=fields) as reply:
                    response = await self._read_response(
                        reply, headers, record_status, answer_filter
                    )
                    await response(scope, receive, send)

        return _DeferredResponse(relay_reply)

    async def _read_response(
        self,
        reply: httpx.Response,
        headers: dict[str, str],
        record_status: Callable[[int], object] | None = None,
        answer_filter: AnswerFilter | None = None,
    ) -> Response:
        headers = headers | {
            name: value
            for name, value in reply.headers.items()
            if name.startswith(_FORWARDED_HEADERS)
        }
        is_stream = headers.get("content-type", "").startswith("text/event-stream")
        if record_status and is_stream and reply.is_success:
            lines = self._stream_lines(reply)
            lines = answer_filter.filter_stream(lines) if answer_filter else lines
            lines = _append_error_event(lines, record_status)
            return StreamingResponse(lines, reply.status_code, headers | STREAM_HEADERS)
        content = self._redact_key(await reply.aread(), reply)
        if answer_filter and reply.is_success:
            content, report = await answer_filter.filter_completion(content)
            headers[DECISION_HEADER] = json.dumps(report)
        return Response(content, reply.status_code, headers)

    async def _stream_lines(self, reply: httpx.Response) -> AsyncIterator[bytes]:
        """Yield whole lines, so that neither the API key nor a final error event is split."""
        buffered = b""
        with _convert_errors():
            async for chunk in reply.aiter_bytes():
                lines, newline, buffered = (buffered + chunk).rpartition(b"\n")
                yield self._redact_key(lines + newline, reply)
        yield self._redact_key(buffered, reply)

    def _redact_key(self, content: bytes, reply: httpx.Response) -> bytes:
        """Some servers quote the key in an error. An answer is unchanged: the key may be a word."""
        if self._api_key and (not reply.is_success or b'"error"' in content):
            return content.replace(self._api_key.encode(), b"[redacted]")
        return content


class _DeferredResponse(Response):
    """A response that an ASGI callable produces, so that its resources have one scope."""

    def __init__(self, app: ASGIApp) -> None:
        super().__init__()
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


async def _append_error_event(
    lines: AsyncIterator[bytes], record_status: Callable[[int], object]
) -> AsyncIterator[bytes]:
    try:
        async for chunk in lines:
            yield chunk
    except ApiError as error:
        record_status(error.status)
        yield f"\n{format_event(error.to_dict())}".encode()


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        # The exception's message may quote a header, so only its type is reported.
        message = f"The request to the upstream server failed with {type(error).__name__}."
        logging.getLogger(__name__).error(message)
        status = 504 if isinstance(error, httpx.TimeoutException) else 502
        raise ApiError(status, "upstream_error", message) from None
