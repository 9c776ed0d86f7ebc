"""HTTP connections with a timeout on the client, which uvicorn has only between requests."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol


def create_protocol_class(timeout_seconds: float) -> type[H11Protocol]:
    """Return a protocol that drops a client which takes longer to send a request or to read.

    It is based on h11 since httptools discards the body of a request with `Upgrade: h2c`.
    """

    class TimeoutProtocol(H11Protocol):
        _timer: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._update_timer()

        def handle_events(self) -> None:
            super().handle_events()
            self._update_timer()

        def pause_writing(self) -> None:
            super().pause_writing()
            self._update_timer()

        def resume_writing(self) -> None:
            super().resume_writing()
            self._update_timer()

        def _update_timer(self) -> None:
            """Run the timer while waiting for the client. Single bytes do not restart it."""
            is_receiving = self.conn.their_state in (h11.IDLE, h11.SEND_BODY)
            if self.flow.write_paused or (is_receiving and not self.timeout_keep_alive_task):
                self._timer = self._timer or self.loop.call_later(
                    timeout_seconds, self.transport.abort
                )
            elif self._timer:
                self._timer.cancel()
                self._timer = None

    return TimeoutProtocol
