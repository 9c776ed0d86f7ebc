"""The methods that names such as "hardened" and "attention+augment+fork" stand for."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from probeworthy.model import ActivationSpec, Fork
from probeworthy.probes.heads import Linear
from probeworthy.probes.heads.attention_ensemble import AttentionEnsemble
from probeworthy.probes.heads.registry import get_architecture
from probeworthy.probes.heads.streaming import StreamingHead
from probeworthy.training.fitting.config import DEFAULT_NETWORK, PAPER_LINEAR, PAPER_NETWORK
from probeworthy.training.methods.attention_ensemble import AttentionEnsembleMethod
from probeworthy.training.methods.augmented import AugmentedMethod
from probeworthy.training.methods.base import Method
from probeworthy.training.methods.hardened import build_hardened_method
from probeworthy.training.methods.linear import LinearMethod
from probeworthy.training.methods.network import NetworkMethod
from probeworthy.training.methods.streaming import build_streaming_method
from probeworthy.training.task import TrainingTask
from probeworthy.utils.defaults import HARDENED
from probeworthy.utils.errors import InputError

Preset = Literal["default", "paper"]
type MethodLike = str | Method

_STREAMING_NAMES = {"linear": "stream_linear", "mlp": "stream_mlp"}


def build_methods(
    task: TrainingTask,
    heads: MethodLike | Sequence[MethodLike],
    layer: int | Sequence[int] | None = None,
    *,
    fork: Fork | None = None,
    preset: Preset = "default",
    packaged_rows: bool = True,
) -> dict[str, Method]:
    """Return methods by name. In a sweep a name ends in its layer, but `hardened` selects one.

    Args:
        task: The rows and the model.
        heads: Names, or `Method` objects, which are taken as they are.
        layer: One or more blocks to read.
        fork: The suffix for `hardened` and `+fork`, in place of their own.
        preset: The training settings of the papers' heads.
        packaged_rows: Whether `hardened` may train on packaged rows.
    """
    if preset not in get_args(Preset):
        raise InputError(f"There is no preset {preset!r}. Choose from {get_args(Preset)}.")
    provided = [] if layer is None else list(dict.fromkeys(np.ravel(layer).tolist()))
    layers = [task.model.default_layer] if layer is None else provided
    heads = [heads] if isinstance(heads, str | Method) else heads
    heads = [head.replace(" ", "").lower() if isinstance(head, str) else head for head in heads]
    if not heads or not layers:
        raise InputError("Name at least one head and one layer.")
    task.model.check([], [ActivationSpec(index).layer for index in layers])
    is_response = task.segmentation.scope == "response"
    if fork and is_response:
        raise InputError("A probe on answers reads the answer's own tokens, so it takes no fork.")
    if fork and not any(isinstance(h, str) and (h == HARDENED or "+fork" in h) for h in heads):
        raise InputError("A fork was described, but no head reads it: add +fork to a head.")
    entries: dict[str, MethodLike] = {}
    for head in heads:
        if not isinstance(head, str):
            if entries.setdefault(head.name, head) is not head:
                raise InputError(f"Two methods have the name {head.name!r}; give each its own.")
        elif head == HARDENED:
            entries[HARDENED] = HARDENED  # built last, since that reads the model
        else:
            for index in layers:
                method = _build_named_method(task, head, index, fork, preset)
                entries[f"{method.name}@{index}" if layers[1:] else method.name] = method
    if is_response and entries.get(HARDENED) == HARDENED:
        entries[HARDENED] = build_streaming_method(task, provided, packaged_rows)
    return {
        name: build_hardened_method(task, provided, fork, packaged_rows)
        if isinstance(entry, str)
        else entry
        for name, entry in entries.items()
    }


def _build_named_method(
    task: TrainingTask, name: str, layer: int, fork: Fork | None, preset: Preset
) -> Method:
    base, *modifiers = name.split("+")
    is_response = task.segmentation.scope == "response"
    architecture = get_architecture(_STREAMING_NAMES.get(base, base) if is_response else base)
    if issubclass(architecture.head, StreamingHead) != is_response or (
        is_response and "fork" in modifiers
    ):
        raise InputError(
            f"The head {name!r} cannot score a {task.segmentation.scope}. With --label-scope "
            f"response, and only then, a head is a streaming one: {HARDENED}, linear or mlp."
        )
    is_paper = preset == "paper"
    is_ensemble = architecture.head is AttentionEnsemble
    if not set(modifiers) <= (set() if is_ensemble else {"augment", "fork"}):
        raise InputError(
            f"There is no head {name!r}. All but {HARDENED} and committee take +augment, +fork or "
            "both."
        )
    fork = (fork or Fork()) if "fork" in modifiers else None
    spec = ActivationSpec(layer, span=architecture.tokens, fork=fork)
    if is_ensemble:
        return AttentionEnsembleMethod(spec, task.typos)
    base += "+fork" if fork else ""
    description = architecture.description + (", behind the forked suffix" if fork else "")
    method: Method
    if architecture.head is not Linear:
        config = PAPER_NETWORK if is_paper else DEFAULT_NETWORK
        method = NetworkMethod(architecture.head, spec, config, base, description)
    elif is_paper:
        method = NetworkMethod(Linear, spec, PAPER_LINEAR, base, description)
    else:
        method = LinearMethod([spec], name=base, description=description)
    return AugmentedMethod(method, keep_clean=not is_paper) if "augment" in modifiers else method
