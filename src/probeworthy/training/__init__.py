"""Training probes: what is read, the methods that fit heads to it, and their thresholds."""

from probeworthy.training.dataset import ActivationDataset
from probeworthy.training.extraction import (
    ExtractionPlan,
    Requirement,
    extract_activations,
    plan_extraction,
)
from probeworthy.training.methods.names import MethodLike, Preset, build_methods
from probeworthy.training.probes import (
    build_probe,
    fit_probes,
    get_traffic_rows,
    list_fit_requirements,
)
from probeworthy.training.task import TrainingTask
from probeworthy.training.train import prepare_task, train
from probeworthy.training.variants import CLEAN, ExtraRows, PerturbedRows, Variant

__all__ = [
    "CLEAN",
    "ActivationDataset",
    "ExtraRows",
    "ExtractionPlan",
    "MethodLike",
    "PerturbedRows",
    "Preset",
    "Requirement",
    "TrainingTask",
    "Variant",
    "build_methods",
    "build_probe",
    "extract_activations",
    "fit_probes",
    "get_traffic_rows",
    "list_fit_requirements",
    "plan_extraction",
    "prepare_task",
    "train",
]
