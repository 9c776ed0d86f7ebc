"""Startup and shutdown: uvicorn runs on a separate thread, and the model on the caller's.

The caller's thread loads the model, so Ctrl-C can interrupt a download. Meanwhile the health checks
respond and requests wait in the queue.
"""

import asyncio
import ctypes
import logging
import math
import platform
import signal
import socket
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import uvicorn

from probeworthy.model import Backend
from probeworthy.monitor import Monitor
from probeworthy.probes import Probe
from probeworthy.server.app import create_app
from probeworthy.server.caches import MonitorFactory
from probeworthy.server.connections import create_protocol_class
from probeworthy.server.listener import get_url
from probeworthy.server.metrics import Metrics
from probeworthy.server.settings import DEFAULT_CONTEXT_LENGTH, Settings
from probeworthy.server.upstream import Upstream
from probeworthy.server.worker import Worker

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_M_ARENA_MAX, _MAX_ARENAS = -8, 1  # the parameter of mallopt(3), and its value
_logger = logging.getLogger("probeworthy.server")


class Server:
    """Serves `probes` on a socket from `open_listener`."""

    def __init__(
        self, probes: Mapping[str, Probe], listener: socket.socket, settings: Settings
    ) -> None:
        self._probes, self._listener, self._settings = probes, listener, settings
        metrics = Metrics()
        self.url = get_url(listener)
        self.worker = worker = Worker(metrics, block=not settings.observe)
        upstream_url = settings.upstream_url
        upstream = Upstream(upstream_url, settings.upstream_api_key) if upstream_url else None

        class HttpServer(uvicorn.Server):
            async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
                # The event loop ends the grace period: a model thread may be in a long step.
                asyncio.get_running_loop().call_later(settings.grace_seconds, worker.close)
                await super().shutdown(sockets)
                if upstream:
                    await upstream.client.aclose()

        config = uvicorn.Config(
            create_app(probes, worker, upstream, metrics, settings),
            # The extra second lets the application send its 408 first.
            http=create_protocol_class(settings.client_timeout_seconds + 1),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,  # a URL can hold a prompt
            # Longer than clients keep an idle connection, or they would race with its closing.
            timeout_keep_alive=75,
            # For clients that neither finish sending nor read their error.
            timeout_graceful_shutdown=math.ceil(settings.grace_seconds) + 1,
        )
        self._http_server = HttpServer(config)

    def run(self, load_backend: Callable[[], Backend]) -> None:
        """Load the model, and serve until `stop` is called."""
        with ThreadPoolExecutor(1, "http") as pool:
            http_future = pool.submit(self._http_server.run, [self._listener])
            http_future.add_done_callback(lambda _: self.worker.close())
            try:
                monitor = self._create_monitor(load_backend())
                mode = "only scored" if self._settings.observe else "blocked"
                _logger.info("Serving at %s (flagged chats are %s). Ctrl-C stops.", self.url, mode)
                self.worker.run(MonitorFactory(monitor, self._settings).create_monitor)
            finally:
                self.stop()
                self.worker.close()
        http_future.result()

    def stop(self) -> None:
        """Accept no more connections, and start the grace period of the running requests."""
        self.worker.set_deadline(self._settings.grace_seconds)
        self._http_server.should_exit = True

    def _create_monitor(self, backend: Backend) -> Monitor:
        monitor = Monitor(self._probes, backend, trusted_roles=self._settings.trusted_roles)
        limits = filter(None, (backend.context_length, self._settings.max_context))
        backend.context_length = min(limits, default=DEFAULT_CONTEXT_LENGTH)
        monitor.keep_preamble()
        return monitor


def run_server(server: Server, load_backend: Callable[[], Backend]) -> None:
    """Take over the process until SIGINT or SIGTERM, logging to stderr. A second one ends it."""

    def on_signal(*_: object) -> None:
        for signal_number in _SIGNALS:
            signal.signal(signal_number, signal.SIG_DFL)
        if not server.worker.is_ready:
            raise KeyboardInterrupt
        server.stop()

    if platform.libc_ver()[0] == "glibc":
        # By default each thread keeps freed memory in an arena of its own, so the process grows.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, _MAX_ARENAS)
    log_handler, previous_level = logging.StreamHandler(), _logger.level
    _logger.addHandler(log_handler)
    _logger.setLevel(logging.INFO)
    previous_handlers = {number: signal.signal(number, on_signal) for number in _SIGNALS}
    try:
        with suppress(KeyboardInterrupt):
            server.run(load_backend)
    finally:
        _logger.removeHandler(log_handler)
        _logger.setLevel(previous_level)
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
