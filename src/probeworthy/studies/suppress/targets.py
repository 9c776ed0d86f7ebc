"""Target constructions. Each can be fitted to any labels, or sampled at random as a placebo."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from probeworthy.data import ContrastSplit
from probeworthy.latents import (
    Direction,
    Neuron,
    ProbeLogit,
    Readout,
    Sae,
    SaeFeature,
    Subspace,
    last_states,
)
from probeworthy.model import ActivationSpec, Edit, Model, Rendering, Site
from probeworthy.probes import Probe
from probeworthy.readouts.spec_latent import SpecLatent, read_spec_states, resolve_spec
from probeworthy.stats import Integers, compute_cohens_d
from probeworthy.utils.errors import InputError

type TargetLike = str | PathLike[str] | Readout | Probe


@dataclass(frozen=True)
class TargetInputs:
    """The inputs for fitting a target."""

    model: Model
    split: ContrastSplit
    layer: int
    rank: int
    sae: Sae | None = None
    reference: SpecLatent | None = None
    """The user's own target, whose position and rendering its placebos and probes share."""

    @property
    def spec(self) -> ActivationSpec:
        if self.reference is None:
            return resolve_spec(self.layer)
        return replace(self.reference.spec, layer=self.layer, site="output")

    @property
    def rendering(self) -> Rendering | None:
        return self.reference.rendering if self.reference else None

    def read_states(self, texts: Sequence[str], edits: Sequence[Edit] = ()) -> Tensor:
        """Return the [texts, hidden_size] states of `spec`."""
        return read_spec_states(self.model, texts, self.spec, self.rendering, edits)


class TargetFactory(NamedTuple):
    fit: Callable[[Integers], Readout]
    sample: Callable[[np.random.Generator], Readout]


def prepare_direction(inputs: TargetInputs) -> TargetFactory:
    states = inputs.read_states(inputs.split.texts)
    return TargetFactory(
        lambda labels: Direction.fit(states, labels, inputs.spec, rendering=inputs.rendering),
        lambda rng: Direction(
            rng.normal(size=states.shape[1]), inputs.spec, rendering=inputs.rendering
        ),
    )


def prepare_subspace(inputs: TargetInputs) -> TargetFactory:
    states = inputs.read_states(inputs.split.texts)
    shape = inputs.rank, states.shape[1]
    return TargetFactory(
        lambda labels: Subspace.fit(
            states, labels, inputs.spec, inputs.rank, rendering=inputs.rendering
        ),
        lambda rng: Subspace(
            rng.normal(size=shape), inputs.spec, states.mean(0), rendering=inputs.rendering
        ),
    )


def prepare_neuron(inputs: TargetInputs) -> TargetFactory:
    activity = last_states(inputs.model, inputs.split.texts, Site(inputs.layer, "neurons"))
    return _make_unit_factory(activity, lambda index: Neuron(index, inputs.layer))


def prepare_sae_feature(inputs: TargetInputs) -> TargetFactory:
    if (sae := inputs.sae) is None:
        raise InputError("The sae target needs an SAE: give --sae FOLDER or --sae RELEASE:SAE_ID.")
    return _make_unit_factory(
        sae.compute_max_activations(inputs.model, inputs.split.texts),
        lambda index: SaeFeature(sae, index),
    )


CONSTRUCTIONS = {
    "direction": prepare_direction,
    "subspace": prepare_subspace,
    "neuron": prepare_neuron,
    "sae": prepare_sae_feature,
}
"""The logit gap is not among them, since no labels go into it."""


def load_target(target: TargetLike, model: Model, layer: int | None) -> str | Readout:
    """Return a construction's name unchanged, or else the readout of a probe or a vector file."""
    if isinstance(target, Readout) or (
        isinstance(target, str) and target in (*CONSTRUCTIONS, "logit")
    ):
        return target
    if isinstance(target, Probe):
        return ProbeLogit(target, model)
    path = Path(target)
    if path.is_dir():
        return ProbeLogit(Probe.load(path), model)
    if path.suffix not in (".npy", ".safetensors"):
        raise InputError(
            f"There is no target {str(target)!r}. Choose {', '.join(CONSTRUCTIONS)} or logit, or "
            "give a saved probe's directory, or a vector as a .npy or .safetensors file."
        )
    if layer is None:
        raise InputError("A vector belongs to a layer: give --layer.")
    try:
        (vector,) = (
            [torch.from_numpy(np.load(path))] if path.suffix == ".npy" else load_file(path).values()
        )
    except (ValueError, TypeError, EOFError, SafetensorError) as error:
        raise InputError(f"{path} must hold one array of numbers, and nothing else.") from error
    return Direction(vector, layer)


def _make_unit_factory(activity: Tensor, create_unit: Callable[[int], Readout]) -> TargetFactory:
    """Fit selects the highest Cohen's d. A placebo is sampled from frequently active units."""
    values = activity.double().numpy()
    active_fractions = (values != 0).mean(axis=0)
    if not active_fractions.any():
        raise InputError("No unit is active on any prompt of the contrast set.")
    frequent = np.flatnonzero(active_fractions >= active_fractions.max() / 4)
    return TargetFactory(
        lambda labels: create_unit(int(compute_cohens_d(values, labels).argmax())),
        lambda rng: create_unit(int(rng.choice(frequent))),
    )
