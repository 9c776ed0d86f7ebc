"""The results of an audit of several concepts. results.json is `ConceptResults` as JSON."""

from typing import Literal

from pydantic import BaseModel

from probeworthy.stats import Estimate
from probeworthy.studies.audit.results import DeploymentDecision, Gate, Results


class JointRate(BaseModel, frozen=True):
    """Of the rows that are labelled benign for every concept, the fraction that any probe flags."""

    rows: int
    false_alarm_rate: Estimate | None


class JointFalseAlarms(BaseModel, frozen=True):
    """The false alarms of all the probes together."""

    certified_rate: float
    """A 95% upper bound, from the probes' certificates."""
    data: JointRate
    """With out-of-fold scores, unless the probes were given."""
    test_sets: dict[str, JointRate]


class ConceptResults(BaseModel, frozen=True):
    """`concepts` has each concept's results by name, as an audit of it alone would."""

    format: Literal[1] = 1
    study: Literal["audit"] = "audit"
    deployment_decision: DeploymentDecision
    """Approved if every concept is, and rejected if any is."""
    gate: Gate | None
    """The failures of all concepts."""
    joint_false_alarms: JointFalseAlarms
    concepts: dict[str, Results]
    notes: list[str]
