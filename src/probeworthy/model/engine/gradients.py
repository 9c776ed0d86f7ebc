"""Gradients at the embeddings. No prefix is shared, since its gradients would be summed."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from transformers import DynamicCache

from probeworthy.model.engine.batches import run_batch
from probeworthy.model.engine.caches import select_sequence
from probeworthy.model.engine.forward import Forward
from probeworthy.model.engine.request import CachedPrefix, Gradient, Request
from probeworthy.model.engine.scope import Scope, run_isolated
from probeworthy.model.engine.sites import EMBEDDINGS, Edit, States

type Objective = Callable[[int, States], Tensor]
"""Maps a request's index and states to a scalar."""


def run_gradients(
    forward: Forward,
    requests: dict[int, Request],
    objective: Objective,
    edits: Sequence[Edit],
    *,
    return_caches: bool,
) -> list[Gradient]:
    """Run one forward and one backward pass over `requests`, which are keyed by their index."""
    batch, cache = list(requests.values()), DynamicCache() if return_caches else None
    leaves: list[Tensor] = []
    has_inference_tensors = (
        torch.is_inference_mode_enabled() or next(forward.module.parameters()).is_inference()
    )

    def make_leaf(embeddings: Tensor, positions: Tensor) -> Tensor:
        leaves.append(embeddings.detach().requires_grad_())
        return leaves[-1].clone()  # some models scale their embeddings in place

    def run(scope: Scope) -> tuple[list[Tensor], Tensor]:
        if has_inference_tensors:
            scope.enter_mode(_CloneInferenceTensors())
        states = run_batch(forward, batch, [Edit(EMBEDDINGS, make_leaf), *edits], cache, grad=True)
        values = list(map(objective, requests, states, strict=True))
        return values, torch.autograd.grad(values, leaves[0])[0]

    with torch.inference_mode(False):
        values, gradients = run_isolated(forward.module, run, grad=True)
    results = []
    for row, (request, gradient) in enumerate(zip(batch, gradients.chunk(len(batch)), strict=True)):
        start = None
        if cache is not None:
            row_cache = select_sequence(cache, row, request.length)
            start = CachedPrefix(request.tokens, row_cache, tuple(edits))
        results.append(Gradient(values[row].detach(), gradient[: request.length], start))
    return results


class _CloneInferenceTensors(TorchFunctionMode):
    """Clones operands that were created in inference mode, which autograd refuses to save."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        def clone(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(clone, value))
            return value.clone() if isinstance(value, Tensor) and value.is_inference() else value

        if func.__name__ == "__get__":  # a property, such as `shape`
            return func(*args)
        return func(*clone(args), **{name: clone(value) for name, value in (kwargs or {}).items()})
