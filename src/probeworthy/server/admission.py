"""Middleware that authorizes, admits and counts each request, and cancels it on disconnect."""

import asyncio
import time
from threading import Event

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from probeworthy.server.access import authorize_request, read_body
from probeworthy.server.errors import ApiError, create_shutdown_error, to_api_error
from probeworthy.server.jobs import Caller
from probeworthy.server.metrics import Metrics
from probeworthy.server.settings import Settings

_CLIENT_CLOSED_REQUEST = 499  # nginx's status code


class AdmissionMiddleware:
    """Sets `body`, `caller` and `record_status` in the `request.state` of a POST."""

    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics, paths: set[str]) -> None:
        self._app, self._settings, self._metrics, self._paths = app, settings, metrics, paths
        self._admitted_count = 0
        metrics.queue_size.set_function(lambda: self._admitted_count)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, start_time, status = Request(scope, receive), time.perf_counter(), None
        path = "/v1/models" if scope["path"].startswith("/v1/models/") else scope["path"]
        route = path if path in self._paths else "other"

        def record_status(new_status: int) -> None:
            """A stream calls this if it fails after its status line was sent."""
            nonlocal status
            status = new_status

        async def send_and_record(message: Message) -> None:
            if "status" in message:
                record_status(message["status"])
            await send(message)

        request.state.record_status = record_status
        try:
            key_index = authorize_request(request, self._settings)
            if request.method == "POST" and route != "other":
                await self._admit_request(request, key_index, send_and_record)
            else:
                await self._app(scope, receive, send_and_record)
        except ClientDisconnect:
            record_status(_CLIENT_CLOSED_REQUEST)
        except (Exception, asyncio.CancelledError) as error:  # uvicorn cancels tasks at shutdown
            api_error = (
                to_api_error(error) if isinstance(error, Exception) else create_shutdown_error()
            )
            if status is None:
                await api_error.to_response()(scope, receive, send_and_record)
            record_status(api_error.status)
        self._metrics.requests.labels(route, status).inc()
        self._metrics.request_seconds.labels(route).observe(time.perf_counter() - start_time)

    async def _admit_request(self, request: Request, key_index: int, send: Send) -> None:
        # A request joins the queue only after its upload, so that slow clients cannot fill it.
        request.state.body = await read_body(request, self._settings)
        if self._admitted_count >= self._settings.max_queue:
            message = f"The queue is full, with {self._admitted_count:,} requests; retry shortly."
            raise ApiError(429, "queue_full", message)
        self._admitted_count += 1
        request.state.caller = Caller(Event(), key_index)
        try:
            await self._run_until_disconnect(request, send)
        finally:
            request.state.caller.closed.set()
            self._admitted_count -= 1

    async def _run_until_disconnect(self, request: Request, send: Send) -> None:
        is_complete = False

        async def send_and_track(message: Message) -> None:
            nonlocal is_complete
            is_complete = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        def on_disconnect(_: object) -> None:
            if not is_complete:  # a complete response is also reported as a disconnect
                handler.cancel()

        # The body has been read, so the next message is the disconnect. The handler gets none.
        receive_nothing: Receive = asyncio.Queue[Message]().get
        handler = asyncio.ensure_future(self._app(request.scope, receive_nothing, send_and_track))
        disconnect = asyncio.ensure_future(request.receive())
        disconnect.add_done_callback(on_disconnect)
        try:
            await handler
        except asyncio.CancelledError:
            if disconnect.done():
                raise ClientDisconnect from None
            raise
        finally:
            disconnect.cancel()
