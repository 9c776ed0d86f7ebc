"""Find out whether an activation probe can be trusted, fix it, and ship it."""

# torch takes seconds to import, so each module loads on first use.
__lazy_modules__ = [
    "probeworthy.data.segments",
    "probeworthy.data",
    "probeworthy.latents",
    "probeworthy.model",
    "probeworthy.monitor",
    "probeworthy.probes",
    "probeworthy.search",
    "probeworthy.studies.audit.api",
    "probeworthy.studies.checkpoints.api",
    "probeworthy.studies.compare.api",
    "probeworthy.studies.highlight.api",
    "probeworthy.studies.concepts.api",
    "probeworthy.studies.select_samples.api",
    "probeworthy.studies.steer.api",
    "probeworthy.studies.suppress.api",
    "probeworthy.studies.sweep.api",
    "probeworthy.studies.trace.api",
    "probeworthy.training",
    "probeworthy.training.concepts",
    "probeworthy.typos",
    "probeworthy.utils.cluster",
    "probeworthy.utils.errors",
]

from probeworthy.data import Example, load_concepts, load_data
from probeworthy.data.segments import Segmentation
from probeworthy.latents import Direction, LogitGap, Neuron, Sae, SaeFeature, Subspace
from probeworthy.model import (
    Activations,
    ActivationSpec,
    Fork,
    Model,
    Rendering,
    export_activations,
    load_model,
)
from probeworthy.monitor import Monitor
from probeworthy.probes import Probe, Score
from probeworthy.search import minimize
from probeworthy.studies.audit.api import Audit, audit
from probeworthy.studies.checkpoints.api import CheckpointAudit, audit_checkpoints
from probeworthy.studies.compare.api import ProbeComparison, compare
from probeworthy.studies.concepts.api import ConceptAudit, audit_concepts
from probeworthy.studies.highlight.api import highlight_tokens
from probeworthy.studies.select_samples.api import SampleSelection, select_samples
from probeworthy.studies.steer.api import steer_generation
from probeworthy.studies.suppress.api import Suppression, suppress
from probeworthy.studies.sweep.api import sweep_layers
from probeworthy.studies.trace.api import EndpointJudge, Trace, trace, trace_pair
from probeworthy.training import train
from probeworthy.training.concepts import train_concepts
from probeworthy.typos import perturb
from probeworthy.utils.cluster import local_cluster
from probeworthy.utils.errors import InputError

__all__ = [
    "ActivationSpec",
    "Activations",
    "Audit",
    "CheckpointAudit",
    "ConceptAudit",
    "Direction",
    "EndpointJudge",
    "Example",
    "Fork",
    "InputError",
    "LogitGap",
    "Model",
    "Monitor",
    "Neuron",
    "Probe",
    "ProbeComparison",
    "Rendering",
    "Sae",
    "SaeFeature",
    "SampleSelection",
    "Score",
    "Segmentation",
    "Subspace",
    "Suppression",
    "Trace",
    "audit",
    "audit_checkpoints",
    "audit_concepts",
    "compare",
    "export_activations",
    "highlight_tokens",
    "load_concepts",
    "load_data",
    "load_model",
    "local_cluster",
    "minimize",
    "perturb",
    "select_samples",
    "steer_generation",
    "suppress",
    "sweep_layers",
    "trace",
    "trace_pair",
    "train",
    "train_concepts",
]
