"""Probe heads, scoring, calibration and the saved probe."""

__lazy_modules__ = [
    f"{__name__}.{name}"
    for name in ("bulk", "calibration", "classifier", "heads", "probe", "scoring", "storage")
]

from probeworthy.probes.bulk import score_in_chunks
from probeworthy.probes.calibration import Calibration, TrainingRecord
from probeworthy.probes.classifier import Classifier, Detector, apply_head
from probeworthy.probes.heads import ARCHITECTURES, EnsembleHead, Head
from probeworthy.probes.probe import Probe
from probeworthy.probes.scoring import Score, Token, score_examples
from probeworthy.probes.storage import LabelNames

__all__ = [
    "ARCHITECTURES",
    "Calibration",
    "Classifier",
    "Detector",
    "EnsembleHead",
    "Head",
    "LabelNames",
    "Probe",
    "Score",
    "Token",
    "TrainingRecord",
    "apply_head",
    "score_examples",
    "score_in_chunks",
]
