"""Cooperative preemption: a long computation calls back into the scheduler that started it."""

from collections.abc import Callable
from contextvars import ContextVar

yield_callback: ContextVar[Callable[[], object] | None] = ContextVar("yield_callback", default=None)
"""Called between short steps. It may block while other threads run, or raise to cancel."""


def yield_control() -> None:
    """Call this context's `yield_callback`, if it has one."""
    if callback := yield_callback.get():
        callback()
