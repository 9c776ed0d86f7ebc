"""HTTP over a monitor. `server.lifecycle` needs torch and the `serve` extra; these names do not."""

from probeworthy.server.categories import OpenAICategory
from probeworthy.server.listener import open_listener
from probeworthy.server.settings import (
    API_KEY_VARIABLE,
    DEFAULT_CONTEXT_LENGTH,
    MIB,
    UPSTREAM_KEY_VARIABLE,
    Settings,
)

__all__ = [
    "API_KEY_VARIABLE",
    "DEFAULT_CONTEXT_LENGTH",
    "MIB",
    "UPSTREAM_KEY_VARIABLE",
    "OpenAICategory",
    "Settings",
    "open_listener",
]
