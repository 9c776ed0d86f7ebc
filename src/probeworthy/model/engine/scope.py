"""Temporary changes to a model and to PyTorch's state, which are undone even on an interrupt.

A `KeyboardInterrupt` can arrive between a change and the `with` block that would undo it, or
inside that block's exit. So a cleanup is registered before its change, is idempotent, and is
attempted twice.
"""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode, _get_current_function_mode

type Action = Callable[[], object]

_LOCK = threading.RLock()
_overrides: dict[Hashable, tuple[set[Scope], Action]] = {}
"""For each overridden setting, the scopes that rely on it and the action that restores it."""


class Scope:
    """The changes made for one call of `run_isolated`."""

    def __init__(self) -> None:
        self._cleanups: list[Action] = []

    def set_item(self, mapping: dict[Any, Any], key: Hashable, value: object) -> None:
        """Add a new `key` to `mapping`."""
        self._cleanups.append(partial(mapping.pop, key, None))
        mapping[key] = value

    def set_flag(self, setter: Callable[[bool], object], current: bool, value: bool) -> None:
        """Change a thread-local flag from `current` to `value`."""
        self._cleanups.append(partial(setter, current))
        setter(value)

    def enter_mode(self, mode: TorchFunctionMode) -> None:
        self._cleanups.append(
            lambda: _get_current_function_mode() is mode and mode.__exit__(None, None, None)
        )
        mode.__enter__()

    def override(self, key: Hashable, is_needed: Action, apply: Action, restore: Action) -> None:
        """Change a setting that all threads see. The last scope that relies on it restores it."""
        with _LOCK:
            if key in _overrides or is_needed():
                self._cleanups.append(partial(self._release, key))
                _overrides.setdefault(key, (set(), restore))[0].add(self)
                apply()

    def replace_forward(self, module: nn.Module, forward: Callable[..., object]) -> None:
        """Override the `forward` of `module`, unless another library has replaced it."""
        self.override(
            (module, "forward"),
            lambda: "forward" not in vars(module),
            partial(vars(module).__setitem__, "forward", forward),
            partial(vars(module).pop, "forward", None),
        )

    def close(self) -> None:
        while self._cleanups:
            self._cleanups[-1]()
            self._cleanups.pop()
        with suppress(RuntimeError):  # this thread owns the lock only after an interrupt
            _LOCK.release()

    def _release(self, key: Hashable) -> None:
        with _LOCK:
            if key in _overrides:
                scopes, restore = _overrides[key]
                scopes.discard(self)
                if not scopes:
                    restore()
                    del _overrides[key]


def run_isolated[Result](
    module: nn.Module, function: Callable[[Scope], Result], *, grad: bool = False
) -> Result:
    """Call `function` with `module` in eval mode, autocast off, and grad mode set to `grad`."""
    scope = Scope()
    try:
        try:
            _isolate(scope, module, grad)
            return function(scope)
        finally:
            scope.close()
    finally:
        scope.close()


def _isolate(scope: Scope, module: nn.Module, grad: bool) -> None:
    scope.set_flag(torch.set_grad_enabled, torch.is_grad_enabled(), grad)
    device_type = next(module.parameters()).device.type
    if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
        scope.set_flag(partial(torch.set_autocast_enabled, device_type), True, False)
    with _LOCK:
        for child in module.modules():
            if child.training or (child, "training") in _overrides:
                set_training = partial(setattr, child, "training")
                actions = partial(set_training, False), partial(set_training, True)
                scope.override((child, "training"), lambda: True, *actions)
    if device_type == "cuda":
        # cuDNN attention builds a plan for each new shape, and sequence lengths rarely repeat.
        cuda = torch.backends.cuda
        actions = partial(cuda.enable_cudnn_sdp, False), partial(cuda.enable_cudnn_sdp, True)
        scope.override("cudnn_sdp", cuda.cudnn_sdp_enabled, *actions)
