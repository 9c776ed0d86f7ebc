"""Each caller's monitor, whose caches no other caller can read."""

import copy
from dataclasses import replace
from typing import Protocol, runtime_checkable

from probeworthy.model import Backend, Model
from probeworthy.model.prefix_cache import PrefixCache
from probeworthy.model.served import ServedModel
from probeworthy.monitor import Monitor
from probeworthy.probes.logit_cache import ENTRY_BYTES, LogitCache
from probeworthy.server.jobs import Caller
from probeworthy.server.settings import Settings

_LOGIT_FRACTION = 1 / 128  # of the memory; the rest is for keys and values


@runtime_checkable
class SaltedBackend(Protocol):
    """A backend with a prefix cache of its own."""

    def with_cache_salt(self, salt: str) -> Backend:
        """Return a view that reuses only the prefixes that were computed with `salt`."""


class MonitorFactory:
    """Divides the cache memory equally among the API keys, so that no key evicts another's."""

    def __init__(self, monitor: Monitor, settings: Settings) -> None:
        key_count = len(settings.api_keys) or 1
        key_bytes = settings.cache_bytes // key_count
        logit_bytes = int(_LOGIT_FRACTION * key_bytes)
        self._monitor = monitor
        self._caches = [
            (LogitCache(logit_bytes // ENTRY_BYTES), PrefixCache(key_bytes - logit_bytes))
            for _ in range(key_count)
        ]

    def create_monitor(self, caller: Caller) -> Monitor:
        """Return a shallow copy of the monitor, with the caches of `caller`."""
        monitor, salt = copy.copy(self._monitor), caller.cache_salt
        logit_cache, prefix_cache = self._caches[caller.key_index]
        monitor.logit_cache = replace(logit_cache, salt=salt)
        if isinstance(monitor.model, Model):
            monitor.model = ServedModel(monitor.model, replace(prefix_cache, salt=salt))
        elif isinstance(monitor.model, SaltedBackend):
            monitor.model = monitor.model.with_cache_salt(salt)
        return monitor
