"""States that record what was read, so that a direction made from them reads the same."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from probeworthy.model.chat.rendering import Rendering
from probeworthy.model.spec import ActivationSpec


class SpecTensor(Tensor):
    """A tensor with `.spec` and `.rendering`, which its slices, means and differences inherit.

    A result of operands with different specs is a plain tensor.
    """

    spec: ActivationSpec
    rendering: Rendering

    @classmethod
    def wrap(cls, values: Tensor, spec: ActivationSpec, rendering: Rendering) -> Self:
        tensor = values.as_subclass(cls)
        tensor.spec, tensor.rendering = spec, rendering
        return tensor

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
            operands = (x for arg in args for x in (arg if type(arg) in (list, tuple) else [arg]))
            origins = [(x.spec, x.rendering) for x in operands if isinstance(x, cls)]
            if not origins or any(origin != origins[0] for origin in origins):
                return result

            def wrap_result(value: Any) -> Any:
                is_states = type(value) is Tensor and value.is_floating_point() and value.ndim
                return cls.wrap(value, *origins[0]) if is_states else value

            return tuple(map(wrap_result, result)) if type(result) is tuple else wrap_result(result)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Serialise as a plain tensor, so that `torch.load` needs nothing from this package."""
        return self.as_subclass(Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()
