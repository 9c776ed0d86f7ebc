"""NumPy's BLAS for float32 linear layers, on CPUs where it is faster than PyTorch's.

PyTorch's x86 builds use MKL, which takes a slower path on AMD processors. The two libraries have
separate thread pools that would compete, so NumPy's is used only in a single-threaded pass.
"""

import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn
from torch.nn.functional import linear

from probeworthy.model.engine.scope import Scope

_MIN_WEIGHTS = 2**16
_MIN_ROWS = 32
_MIN_SPEEDUP = 1.15  # above the timing noise, so that a machine always makes the same choice


def find_large_linears(module: nn.Module) -> list[nn.Linear]:
    """Return the plain linear layers in `module` that are large enough to gain."""
    layers = (child for child in module.modules() if type(child) is nn.Linear)
    return [layer for layer in layers if layer.weight.numel() >= _MIN_WEIGHTS]


def use_numpy_products(scope: Scope, layers: list[nn.Linear]) -> None:
    """Replace the `forward` of `layers` within `scope`, if that is faster for this thread."""
    if not (layers and _is_eligible(layers[0].weight)):
        return
    for library in _find_blas_libraries():
        set_threads = library.set_num_threads
        actions = partial(set_threads, 1), partial(set_threads, library.num_threads)
        scope.override(library.filepath, lambda: True, *actions)
    for layer in layers if is_numpy_faster() else ():
        scope.replace_forward(layer, partial(_run_layer, layer))


@cache
def is_numpy_faster() -> bool:
    """Time both libraries on one product, which takes a few hundredths of a second."""
    inputs, weight = (torch.ones(n, 768, dtype=torch.float32, device="cpu") for n in (256, 1024))

    def measure_seconds(multiply: Callable[[Tensor, Tensor], Tensor]) -> float:
        start_time = time.thread_time()
        multiply(inputs, weight)
        return time.thread_time() - start_time

    trials = [(measure_seconds(linear), measure_seconds(_multiply)) for _ in range(5)]
    torch_seconds, numpy_seconds = map(min, zip(*trials, strict=True))
    return bool(torch_seconds > _MIN_SPEEDUP * numpy_seconds)


@cache
def _find_blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(internal_api="openblas").lib_controllers)


def _is_eligible(weight: Tensor) -> bool:
    is_float32 = weight.is_cpu and weight.dtype == torch.float32
    return is_float32 and not torch.is_grad_enabled() and torch.get_num_threads() == 1


def _run_layer(layer: nn.Linear, inputs: Tensor) -> Tensor:
    """Other threads see this `forward` too, so it checks the conditions again."""
    if inputs.shape[:-1].numel() < _MIN_ROWS or not _is_eligible(layer.weight):
        return linear(inputs, layer.weight, layer.bias)
    outputs = _multiply(inputs.flatten(0, -2), layer.weight).view(*inputs.shape[:-1], -1)
    return outputs if layer.bias is None else outputs.add_(layer.bias)


def _multiply(inputs: Tensor, weight: Tensor) -> Tensor:
    with np.errstate(all="ignore"):  # the caller checks for non-finite states
        return torch.from_numpy(inputs.detach().numpy() @ weight.detach().numpy().T)
