"""vLLM's scheduler, with prefix-cache hits that end before the first position to read."""

from copy import copy
from typing import Any

from probeworthy.integrations.vllm.config import create_subclass, get_capture


class _SchedulerMixin:
    """A cached block holds keys and values but no activations, so a read must recompute it."""

    kv_cache_manager: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        get_computed_blocks = self.kv_cache_manager.get_computed_blocks

        def get_blocks_before_capture(request: Any, *args: Any, **kwargs: Any) -> Any:
            if capture := get_capture(request):
                # vLLM always recomputes a request's last token.
                request = copy(request)
                request._all_token_ids = request._all_token_ids[: capture["spans"][0][0] + 1]
            return get_computed_blocks(request, *args, **kwargs)

        self.kv_cache_manager.get_computed_blocks = get_blocks_before_capture


def __getattr__(name: str) -> type:
    return create_subclass(_SchedulerMixin, name)
