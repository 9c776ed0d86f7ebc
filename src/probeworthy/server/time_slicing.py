"""A lock on the model, which a long computation hands to waiting threads between its steps."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Condition

MAX_SLICE_SECONDS = 0.5
# A holder is not preempted for this fraction of its last wait, so that it progresses under load.
MIN_SLICE_FRACTION = 0.25


@dataclass(eq=False)
class _Ticket:
    priority: int
    request_time: float = 0


class TimeSlicedLock:
    """A first-in, first-out lock whose holder rejoins the queue when its time slice ends.

    A slice ends after `MAX_SLICE_SECONDS`, or sooner if a lower `priority` value is waiting.
    """

    def __init__(self) -> None:
        self._condition = Condition()
        self._queue: deque[_Ticket] = deque()  # the holder is first
        self._slice_start = 0.0

    @contextmanager
    def acquire(self, priority: int) -> Iterator[Callable[[], None]]:
        """Hold the lock, and yield the function that the holder's threads call between steps."""
        ticket = _Ticket(priority)
        with self._condition:
            self._enqueue_ticket(ticket)
        try:
            self._wait_for_slice(ticket)
            yield partial(self._yield_slice, ticket)
        finally:
            with self._condition:
                self._dequeue_ticket(ticket)

    def _yield_slice(self, ticket: _Ticket) -> None:
        with self._condition:
            if self._queue[0] is ticket and len(self._queue) > 1:
                waited_seconds = min(self._slice_start - ticket.request_time, MAX_SLICE_SECONDS)
                is_preempted = any(other.priority < ticket.priority for other in self._queue)
                limit = MIN_SLICE_FRACTION * waited_seconds if is_preempted else MAX_SLICE_SECONDS
                if time.monotonic() - self._slice_start >= limit:
                    self._dequeue_ticket(ticket)
                    self._enqueue_ticket(ticket)
        self._wait_for_slice(ticket)

    def _wait_for_slice(self, ticket: _Ticket) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self._queue[0] is ticket)

    def _enqueue_ticket(self, ticket: _Ticket) -> None:
        ticket.request_time = time.monotonic()
        if not self._queue:
            self._slice_start = ticket.request_time
        self._queue.append(ticket)

    def _dequeue_ticket(self, ticket: _Ticket) -> None:
        if self._queue[0] is ticket:
            self._slice_start = time.monotonic()
        self._queue.remove(ticket)
        self._condition.notify_all()
