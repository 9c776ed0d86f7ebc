"""Forward hooks that last for one scope and act only on the thread that registered them.

They go directly into a module's hook dictionaries. `register_forward_hook` returns its handle only
after the hook is active, so an interrupt could leave the hook behind.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from probeworthy.model.engine.request import Indices
from probeworthy.model.engine.scope import Scope
from probeworthy.model.engine.transfers import to_device

type Transform = Callable[[Tensor], Tensor]


@dataclass(eq=False)
class _ThreadLocalHook:
    function: Callable[..., Any]
    thread_id: int = field(default_factory=threading.get_ident)

    def __call__(self, module: nn.Module, *arguments: Any) -> Any:
        return self.function(*arguments) if threading.get_ident() == self.thread_id else None


def register_input_hook(scope: Scope, module: nn.Module, transform: Transform) -> None:
    """Apply `transform` to the first argument of `module`."""
    hook = _ThreadLocalHook(lambda args: (transform(args[0]), *args[1:]))
    scope.set_item(module._forward_pre_hooks, hook, hook)


def register_output_hook(scope: Scope, module: nn.Module, transform: Transform) -> None:
    """Apply `transform` to the first output of `module`."""
    hook = _ThreadLocalHook(
        lambda _, out: transform(out) if isinstance(out, Tensor) else (transform(out[0]), *out[1:])
    )
    scope.set_item(module._forward_hooks, hook, hook)


def truncate_inputs(scope: Scope, block: nn.Module, length: int, new_length: int) -> None:
    """Truncate every input of `block` from `length` tokens to the first `new_length`."""

    def truncate(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(truncate, value))
        if isinstance(value, Tensor):
            # Masks are [batch, heads, queries, keys], and all else is [batch, tokens, ...].
            for axis in {2: [1], 3: [1], 4: [2, 3]}.get(value.ndim, []):
                value = value.narrow(axis, 0, new_length) if value.shape[axis] == length else value
        return value

    hook = _ThreadLocalHook(
        lambda args, kwargs: (truncate(args), {k: truncate(v) for k, v in kwargs.items()})
    )
    scope.set_item(block._forward_pre_hooks_with_kwargs, hook, True)
    scope.set_item(block._forward_pre_hooks, hook, hook)


def restrict_to_rows(scope: Scope, module: nn.Module, rows: Indices, fill_value: float) -> None:
    """Run a token-wise `module` on `rows` of its flattened input. The rest get `fill_value`."""
    shapes = []

    def gather(values: Tensor) -> Tensor:
        shapes.append(values.shape)
        selected = values.flatten(0, -2)[to_device(rows, values.device)]
        return selected.view(*[1] * (values.ndim - 2), *selected.shape)

    def scatter(values: Tensor) -> Tensor:
        shape, selected = shapes.pop(), values.flatten(0, -2)
        output = selected.new_full((shape[:-1].numel(), selected.shape[-1]), fill_value)
        return output.index_copy(0, to_device(rows, selected.device), selected).view(shape)

    register_input_hook(scope, module, gather)
    register_output_hook(scope, module, scatter)


def list_user_hooks(module: nn.Module) -> list[int]:
    """Return the ids of forward hooks from outside this package and transformers."""
    return [
        hook_id
        for child in module.modules()
        for hook_id, hook in (*child._forward_pre_hooks.items(), *child._forward_hooks.items())
        if not str(getattr(hook, "__module__", "")).startswith((__name__, "transformers."))
    ]
