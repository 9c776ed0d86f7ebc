"""The default method: linear probes on the turn and on the opening of its answer."""

from collections.abc import Sequence
from dataclasses import replace

from probeworthy.model import ActivationSpec, Fork
from probeworthy.training.methods.augmented import AugmentedMethod
from probeworthy.training.methods.base import Method
from probeworthy.training.methods.linear import LinearMethod
from probeworthy.training.methods.packaged import (
    PilotGate,
    build_packaged_variant,
    drop_conflicting_samples,
    fit_pilot,
)
from probeworthy.training.methods.selection import ModelSelection
from probeworthy.training.task import TrainingTask
from probeworthy.training.variants import CLEAN, PerturbedRows, Variant
from probeworthy.utils import defaults

_DEPTH = 0.65
_PENALTIES = (100, 1000)
_SUFFIX_SPAN = 8  # the default suffix and the header of the answer
_PAIR_WEIGHT = 0.3  # more helps on hard pairs, and costs recall on the task's own sources


def build_hardened_method(
    task: TrainingTask, layers: Sequence[int], fork: Fork | None, packaged_rows: bool
) -> Method:
    """Return a selection among layers, penalties and, if they fit the concept, packaged pairs."""
    fork = fork or Fork("assistant", defaults.SUFFIX)
    fork = replace(fork, role="assistant") if fork.role == "auto" else fork
    specs = [
        (ActivationSpec(layer, span=None), ActivationSpec(layer, span=_SUFFIX_SPAN, fork=fork))
        for layer in layers or [task.model.get_layer_at_depth(_DEPTH)]
    ]
    typos: list[Variant] = list(map(PerturbedRows, task.typos))

    def list_candidates(variants: list[Variant], suffix: str) -> list[Method]:
        return [
            AugmentedMethod(
                LinearMethod(pair, penalty, f"linear({penalty})"), variants, suffix=suffix
            )
            for pair in specs
            for penalty in _PENALTIES
        ]

    candidates, validation = list_candidates(typos, ""), [CLEAN, *typos]
    selection: Method = ModelSelection(candidates, validation, defaults.HARDENED)
    if not packaged_rows:
        return selection
    pairs = replace(build_packaged_variant(task, "pairs"), weight=_PAIR_WEIGHT)
    if pilot := fit_pilot(task, pairs, LinearMethod(specs[0], _PENALTIES[0])):
        candidates = list_candidates([*typos, pairs], "+pairs") + candidates
        with_pairs = ModelSelection(candidates, validation, defaults.HARDENED)
        selection = PilotGate(pilot, with_pairs, selection)
    neutral = [build_packaged_variant(task, "neutral")]
    return AugmentedMethod(
        selection, neutral, sample_filter=drop_conflicting_samples, suffix="", phrase=""
    )
