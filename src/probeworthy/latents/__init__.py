"""Readouts of neurons, SAE features, subspaces, logits and probes."""

from probeworthy.latents.causal import Ablation, run_ablation
from probeworthy.latents.neuron import Neuron
from probeworthy.latents.probe import DetectorLogit, ProbeLogit
from probeworthy.latents.question import LogitGap
from probeworthy.latents.sae import Sae, SaeFeature
from probeworthy.latents.subspace import Subspace
from probeworthy.readouts import Direction, Latent, Readout, Unit, last_states, read_plain

__all__ = [
    "Ablation",
    "DetectorLogit",
    "Direction",
    "Latent",
    "LogitGap",
    "Neuron",
    "ProbeLogit",
    "Readout",
    "Sae",
    "SaeFeature",
    "Subspace",
    "Unit",
    "last_states",
    "read_plain",
    "run_ablation",
]
