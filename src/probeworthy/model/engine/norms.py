"""PyTorch's fused RMSNorm kernel in place of transformers' sequence of element-wise kernels."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm

from probeworthy.model.engine.scope import Scope


@torch.no_grad()
def find_fusable_norms(module: nn.Module) -> list[nn.Module]:
    """Return the norms in `module` whose output equals that of `rms_norm`, up to rounding."""
    return [child for child in module.modules() if _is_fusable(child)]


def fuse_norms(scope: Scope, norms: list[nn.Module]) -> None:
    """Replace the `forward` of `norms` within `scope`."""
    for norm in norms:
        scope.replace_forward(norm, partial(_run_fused, norm))


def _run_fused(norm: Any, states: Tensor) -> Tensor:
    return rms_norm(states, norm.weight.shape, norm.weight, norm.variance_epsilon)


def _is_fusable(norm: Any) -> bool:
    if not (type(norm).__name__.endswith("RMSNorm") and hasattr(norm, "variance_epsilon")):
        return False
    states = torch.linspace(-1, 3, norm.weight.numel()).to(norm.weight)[None]
    try:
        return torch.allclose(_run_fused(norm, states), norm.forward(states), rtol=0.02, atol=0)
    except TypeError, RuntimeError:  # it takes other arguments or shapes
        return False
