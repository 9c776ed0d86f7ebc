"""Mapping a function of a model over many items, in this process or on the model's cluster."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial

from torch import Tensor

from probeworthy.model.engine.exactness import match_reference_activations
from probeworthy.model.identity import (
    compute_chat_fingerprint,
    compute_fingerprint,
    compute_reference_activations,
)
from probeworthy.model.loading import Dtype, load_model
from probeworthy.model.model import Model
from probeworthy.utils.cluster import map_on_cluster
from probeworthy.utils.errors import InputError


def spread[Item, Result](
    model: Model, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Return `map(function, items)`, computed on the workers of `model.client` if there is one.

    Args:
        model: Never sent: each worker loads its own replica once, and verifies it.
        function: May refer to `model`, as a bound method or a closure does. It may run twice on
            an item if a worker dies.
        items: The arguments of `function`, which may also refer to `model`.
    """
    if model.client is None:
        return map(function, items)
    is_sharded = len({parameter.device for parameter in model.module.parameters()}) > 1
    load_replica = partial(
        _load_verified_replica,
        compute_reference_activations(model, [model.layers - 1]),
        model.name,
        "auto" if is_sharded else model.module.device.type,
        model.dtype,
        model.trust_remote_code,
        (compute_fingerprint(model), compute_chat_fingerprint(model)),
    )
    return map_on_cluster(model.client, function, items, model, load_replica)


def _load_verified_replica(expected: dict[int, Tensor], *arguments: object) -> Model:
    model = _load_replica(*arguments)
    actual = compute_reference_activations(model, list(expected))
    if not all(match_reference_activations(actual[layer], expected[layer]) for layer in expected):
        raise InputError(
            f"A worker's {model.name!r} gives other states than this process's. Hooks and switched "
            "adapters do not reach workers, and in 16 bits all must have the same kind of device."
        )
    return model


@lru_cache(maxsize=1)
def _load_replica(
    name: str, device: str, dtype: Dtype, trust_remote_code: bool, fingerprints: tuple[str, str]
) -> Model:
    try:
        model = load_model(name, device=device, dtype=dtype, trust_remote_code=trust_remote_code)
    except InputError as error:
        raise InputError(f"On a worker: {error}") from error
    if (compute_fingerprint(model), compute_chat_fingerprint(model)) != fingerprints:
        raise InputError(
            f"A worker's {name!r} differs from this process's in weights, settings, tokenizer or "
            "version of transformers. Save a changed model to a directory that all can read."
        )
    return model
