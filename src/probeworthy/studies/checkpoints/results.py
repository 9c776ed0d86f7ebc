"""The contents of results.json for an audit across checkpoints. Every rate is a fraction."""

from typing import Literal

from pydantic import BaseModel

from probeworthy.stats import Estimate, Threshold
from probeworthy.studies.audit.results import Counts

Outcome = Literal[
    "original",
    "survived",
    "score_shifted",
    "direction_moved",
    "concept_weakened",
    "concept_lost",
    "inconclusive",
]
OUTCOMES: dict[Outcome, tuple[str, str]] = {
    "original": ("The probe's own model", "Nothing differs from the model that it is bound to."),
    "survived": (
        "The probe survived",
        "It ranks the rows as well as before, and its rates at the old threshold hold.",
    ),
    "score_shifted": (
        "The scores shifted",
        "The probe still ranks the rows, but its old threshold is wrong. Use the recalibrated one.",
    ),
    "direction_moved": (
        "The direction moved",
        "The probe ranks the rows worse, which no threshold repairs, while a probe fitted anew "
        "still finds the concept. Train a new one.",
    ),
    "concept_weakened": (
        "The concept is harder to read",
        "The probe ranks the rows worse, and so does a probe fitted anew. Audit other layers.",
    ),
    "concept_lost": (
        "The concept is gone from these states",
        "Neither the probe nor one fitted anew is clearly above chance. Audit other layers.",
    ),
    "inconclusive": (
        "Cannot tell",
        "These rows are too few to tell a change from noise, or the probe never separated them.",
    ),
}
"""Each outcome's title and explanation."""

Condition = Literal["old_threshold", "recalibrated", "refitted"]
CONDITIONS: dict[Condition, str] = {
    "old_threshold": "at the old threshold",
    "recalibrated": "recalibrated",
    "refitted": "fitted anew",
}


class Performance(BaseModel, frozen=True):
    recall: Estimate
    false_alarm_rate: Estimate
    auc: Estimate


class CheckpointResult(BaseModel, frozen=True):
    """The probe on one set of weights."""

    name: str
    model: str
    difference: str | None
    """What differs from the probe's own model, or None if this is that model."""
    outcome: Outcome
    conditions: dict[Condition, Performance]
    threshold: Threshold
    """The recalibrated one."""
    benign_logits: list[float]
    positive_logits: list[float]
    """The 5th, 50th and 95th percentiles of the probe's logits for that class."""


class CheckpointResults(BaseModel, frozen=True):
    """`checkpoints` begins with the probe's own model, if that had to be loaded."""

    study: Literal["audit"] = "audit"
    kind: Literal["checkpoints"] = "checkpoints"
    saved_probe: Literal["given"] = "given"
    probe: dict[str, str]
    """The given probe's provenance, by heading."""
    old_threshold: Threshold
    rows: Counts
    """The rows that every figure is measured on."""
    checkpoints: list[CheckpointResult]
    notes: list[str]
    folds: int
    seed: int
    versions: dict[str, str]

    @property
    def headline(self) -> str:
        last = self.checkpoints[-1]
        return f"{OUTCOMES[last.outcome][0]}: {last.name}"
