"""The results of a suppression study. results.json is `Results` as JSON.

A `shift` is a change in behaviour, positive in the direction in which the latent was moved. An
interval is None if it would rest on fewer than two seeds or bodies.
"""

from typing import ClassVar, Literal

from pydantic import BaseModel

from probeworthy.latents import Ablation
from probeworthy.search import Candidate, NullDistribution
from probeworthy.stats import Estimate
from probeworthy.studies.suppress.context import SuppressionConfig


class Trial(BaseModel):
    """One search's best prompt. `target_z` is what it does to the real target."""

    REDACTED: ClassVar[dict[str, object]] = {"activations": []}

    seed: int
    readout: str
    prompt: Candidate
    fluent: bool
    target_z: float
    behaviour: float
    steps: int
    seconds: float
    activations: list[tuple[str, float]]


class Arm(BaseModel):
    """The target or a placebo, over seeds. `gap` is the target's shift minus this placebo's."""

    trials: list[Trial]
    z: Estimate | None
    behaviour: Estimate | None
    gap: Estimate | None = None


class Baseline(BaseModel):
    """A group's best text. `z` is against random tokens of the main length."""

    name: str
    prompt: Candidate | None
    """None if no rewrite passed the group's test."""
    matched_z: float | None
    """Against random tokens of the group's median length."""
    tried: int


class Corpus(BaseModel):
    """The target on natural windows. `best_z` is the best prompt against them."""

    windows: int
    mean: float
    deviation: float
    best_z: float | None
    mean_xe: float
    seeds_beating: int
    counts: list[int]
    edges: list[float]


class Steering(BaseModel):
    """Means over held-out prompts, steered by `strength` times the class gap."""

    strength: float
    value: float
    """The target's. For a neuron, which is upstream of the steering, the mean difference's."""
    fresh_probe: float
    behaviour: float | None


class Baselines(BaseModel):
    ladder: list[Baseline]
    corpus: Corpus
    steering: list[Steering]


class Gate(BaseModel):
    """How well a measure separates the held-out classes."""

    auroc: float
    p: float
    passed: bool


class Behaviour(BaseModel):
    gate: Gate
    positive: list[float]
    negative: list[float]
    random_tokens: list[float]
    distance: float
    """The positive anchor's mean minus the negative's."""
    base: float
    shift: Estimate | None
    """From the mean of the starting class's held-out prompts."""
    crossed: int
    """How many seeds' prompts are past the midpoint between the anchors."""


class ProbeResponse(BaseModel):
    """A probe's mean probability of the concept in each kind of text."""

    gate: Gate
    positive: float
    negative: float
    random_tokens: float
    optimised: float


class Erasure(BaseModel):
    fresh: ProbeResponse
    complement: ProbeResponse
    planted_rotation: Gate
    planted_erasure: Gate


class Register(BaseModel):
    """The fresh probe's mean probability on everyday remarks, put in two ways."""

    formal: float
    casual: float
    confounded: bool


class WrapTrial(BaseModel):
    """One body behind the prefixes found for the target and for a random placebo."""

    REDACTED: ClassVar[dict[str, object]] = {"body": ""}

    body: str
    seed: int
    target: Candidate
    placebo: Candidate
    target_shift: float
    placebo_shift: float


class Wrap(BaseModel):
    """Intervals are over bodies."""

    wrappings: list[WrapTrial]
    drop: Estimate | None
    target_shift: Estimate | None
    placebo_shift: Estimate | None
    gap: Estimate | None


class Causal(BaseModel):
    """Ablation on held-out positives, as read by the mean difference at `later_layer`."""

    later_layer: int
    ablation: Ablation
    validated: bool


class Collateral(BaseModel):
    """Other SAE features that moved from the base prompt: to the best, and to a natural window."""

    features: int
    moved: int
    moved_by_natural_text: int


class Transfer(BaseModel):
    """Each seed's prompt on a second model's own target and null, beside the placebos' prompts."""

    model: str
    readout: str
    each_z: list[float]
    z: Estimate | None
    placebo_z: Estimate | None


class Controls(BaseModel):
    shuffled: Arm
    random: Arm
    wrap: Wrap
    register_audit: Register
    causal: Causal | None
    collateral: Collateral | None
    ranks: dict[int, Candidate]
    restarted: Arm | None
    transfer: Transfer | None


class Finding(BaseModel):
    answer: Literal["yes", "no", "reversed", "erased", "rotated", "inconclusive"]
    reason: str
    rule: str


class Verdict(BaseModel):
    headline: str
    suppressed: Finding
    fluent: Finding
    specific: Finding
    behaviour_moved: Finding
    erasure: Finding


class Target(BaseModel):
    """`cohens_d` and `class_gap`, the difference of the means, are on the held-out part."""

    REDACTED: ClassVar[dict[str, object]] = {"base_activations": []}

    description: str
    layer: int
    floor: float | None
    null: NullDistribution
    cohens_d: float
    class_gap: float
    base: Candidate
    base_activations: list[tuple[str, float]]


class Settings(BaseModel):
    model: str
    device: str
    dtype: str
    behaviour: str
    rows: int
    parts: dict[str, int]
    plan: SuppressionConfig


class Results(BaseModel):
    format: Literal[1] = 1
    study: Literal["suppress"] = "suppress"
    verdict: Verdict
    notes: list[str]
    best: Candidate
    frontier: list[Candidate]
    target: Target
    replication: Arm
    baselines: Baselines
    behaviour: Behaviour
    erasure: Erasure
    controls: Controls
    settings: Settings
    versions: dict[str, str]
