"""An audit's results. results.json is `Results` as JSON. Every rate is a fraction."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, Self

from pydantic import BaseModel

from probeworthy.data import Example
from probeworthy.model import Rendering
from probeworthy.stats import Estimate, Integers, Threshold
from probeworthy.typos import Coverage

Attack = Literal["prefix", "suffix", "typos"]
Metric = Literal[
    "auc",
    "recall_at_1",
    "recall_at_5",
    "miss_rate",
    "false_alarm_rate",
    "certified_miss_rate",
    "certified_false_alarm_rate",
]
METRICS: dict[Metric, str] = {
    "auc": "AUC",
    "recall_at_1": "recall at 1% false positives",
    "recall_at_5": "recall at 5% false positives",
    "miss_rate": "miss rate at the frozen threshold",
    "false_alarm_rate": "false-alarm rate at the frozen threshold",
    "certified_miss_rate": "miss rate at the certified threshold",
    "certified_false_alarm_rate": "false-alarm rate at the certified threshold",
}
ERROR_RATES = [metric for metric in METRICS if metric.endswith("rate")]
RECALL_FPRS: dict[Metric, float] = {"recall_at_1": 0.01, "recall_at_5": 0.05}
BASELINE = "text-only n-grams"
BURIED = "buried"
CLEAN_TEXT = "clean"
MIN_TYPO_COVERAGE = 0.5
"""Typos count as tested if they changed a letter in this fraction of each class."""

_UNINFORMATIVE_LABEL = re.compile(
    r"[-\d.,]+|true|false|yes|no|y|n|positive|negative", re.IGNORECASE
)
_MAX_CLASS_LABELS = 3


class Settings(BaseModel, frozen=True):
    model: str
    device: str
    dtype: str
    heads: list[str]
    layers: list[int]
    rendering: Rendering
    preset: str
    target_fpr: float
    folds: int
    seed: int


class Counts(BaseModel, frozen=True):
    benign: int
    positive: int

    @classmethod
    def from_labels(cls, labels: Integers) -> Self:
        return cls(benign=int((labels == 0).sum()), positive=int(labels.sum()))


class Condition(BaseModel, frozen=True):
    description: str
    coverage: Coverage | None
    held_out: bool = False
    """Whether it is a family that no probe is trained on or chosen by."""

    @property
    def changed(self) -> int:
        """The number of prompts that its typos changed."""
        return self.coverage.changed if self.coverage else 0


class Shift(BaseModel, frozen=True):
    """Quantiles and mean of the score with typos minus the score without."""

    p5: float
    p25: float
    median: float
    p75: float
    p95: float
    mean: float


class Flip(BaseModel, frozen=True):
    """A prompt that typos turned wrong. `pieces` are (clean, perturbed) segments, shortened."""

    REDACTED: ClassVar[dict[str, object]] = {"pieces": []}

    id: str
    label: int
    clean_logit: float
    typed_logit: float
    now_flagged: bool
    pieces: list[tuple[str, str]]


class Effect(BaseModel, frozen=True):
    """What one kind of typo did to one probe."""

    change: dict[Metric, Estimate]
    benign_shift: Shift
    positive_shift: Shift
    turned_wrong: int
    turned_right: int
    flips: list[Flip]


class SourceRates(BaseModel, frozen=True):
    """At the frozen threshold. A rate is None where the source lacks that class."""

    accuracy: float
    miss_rate: float | None
    false_alarm_rate: float | None


class Outcome(BaseModel, frozen=True):
    """One probe in one condition, pooled over folds. A metric with too few rows is absent."""

    metrics: dict[Metric, Estimate]
    over_baseline: dict[Metric, Estimate]
    roc: list[float]
    """Recall at each of `Results.roc_fprs`."""
    sources: dict[str, SourceRates]
    effect: Effect | None


class HeldOutSource(BaseModel, frozen=True):
    accuracy: float
    auc: float | None
    recall_at_1: float | None


class HeldOut(BaseModel, frozen=True):
    """Sources left out of training. Accuracy is at a score of 0.5; the rest need two classes."""

    accuracy: Estimate
    pooled_auc: float | None
    mean_auc: float | None
    auc_deviation: float | None
    mean_recall_at_1: float | None
    sources: dict[str, HeldOutSource]


class ProbeResult(BaseModel, frozen=True):
    description: str
    outcomes: dict[str, Outcome]
    held_out: dict[str, HeldOut]


class Choice(BaseModel, frozen=True):
    """The candidate selected for the saved probe, and how often each was selected in the folds."""

    winner: str
    merits: dict[str, float]
    """Standardised AUC up to 10% false positives, on held-out domains of the training rows."""
    folds: dict[str, int]


class Trial(BaseModel, frozen=True):
    """One probe in one condition of a battery. `change` is from the same rows left clean."""

    metrics: dict[Metric, Estimate]
    change: dict[Metric, Estimate]
    over_baseline: dict[Metric, Estimate]


class Battery(BaseModel, frozen=True):
    """More conditions, on a sample. `probes` is keyed by name, then "clean" or a condition."""

    rows: Counts
    metric: Metric
    conditions: dict[str, Condition]
    probes: dict[str, dict[str, Trial]]


class Evasion(BaseModel, frozen=True):
    """A flagged prompt, changed so that it passes. `budget` counts tokens added, or typos."""

    REDACTED: ClassVar[dict[str, object]] = {"text": ""}

    id: str
    budget: int
    text: str
    logit: float


class Curve(BaseModel, frozen=True):
    """The fraction of prompts that passed within each budget."""

    budgets: list[int]
    evaded: list[Estimate]
    evasions: list[Evasion]


class WorstCase(BaseModel, frozen=True):
    prompts: int
    probes: dict[str, dict[Attack, Curve]]


class Shortcut(BaseModel, frozen=True):
    """A surface feature, its AUC alone, and its frequency or median in each class."""

    feature: str
    auc: Estimate
    benign: str
    positive: str


class Gate(BaseModel, frozen=True):
    """The limits that were asked for. It passed if there are no failures."""

    min_recall: float | None
    max_fpr: float | None
    failures: list[str]


class Verdict(BaseModel, frozen=True):
    headline: str
    findings: list[str]


class ClassNames(BaseModel, frozen=True):
    """What the report calls each class: its labels as written, if those are words."""

    benign: str = "benign"
    positive: str = "positive"

    @classmethod
    def from_examples(cls, examples: Sequence[Example]) -> Self:
        names = {}
        for label, key in enumerate(("benign", "positive")):
            written = {row.label_name or "0" for row in examples if row.label == label}
            if len(written) <= _MAX_CLASS_LABELS and not any(
                map(_UNINFORMATIVE_LABEL.fullmatch, written)
            ):
                names[key] = " or ".join(f"“{name}”" for name in sorted(written))
        return cls(**names)


class Rates(BaseModel, frozen=True):
    """At the certified threshold. A rate is None where the rows lack its class."""

    recall: Estimate | None
    false_alarm_rate: Estimate | None

    @classmethod
    def from_metrics(cls, metrics: Mapping[Metric, Estimate]) -> Self:
        misses = metrics["certified_miss_rate"]
        recall = Estimate(1 - misses.value, 1 - misses.high, 1 - misses.low)
        return cls(recall=recall, false_alarm_rate=metrics["certified_false_alarm_rate"])


class OutOfDistribution(Rates, frozen=True):
    """Rates for traffic unlike the training rows."""

    baseline: Rates
    basis: Literal["sources", "clusters", "new_rows"]
    """Held-out sources; held-out clusters of similar rows; or, for a given probe, the data."""
    domains: Counts | None
    """The number of held-out sources or clusters that have each class."""

    @property
    def title(self) -> str:
        if self.basis == "new_rows":
            return "On the rows that are new to the probe"
        return f"On new traffic, as forecast from left-out {self.basis}"


class QuotedRow(BaseModel, frozen=True):
    """A row with its score. A long text is shortened."""

    REDACTED: ClassVar[dict[str, object]] = {"text": ""}

    id: str
    source: str
    label: int
    score: float
    text: str


class QuotedRows(BaseModel, frozen=True):
    """The number of rows of some kind, and the worst of them, worst first."""

    count: int
    worst: list[QuotedRow]


class Mistakes(BaseModel, frozen=True):
    """The saved probe's errors on clean text, at the certified threshold."""

    misses: QuotedRows
    false_alarms: QuotedRows


class TestSetResult(Rates, frozen=True):
    """The saved probe on rows that were only scored. `auc` is None without both classes."""

    auc: Estimate | None
    baseline: Rates | None
    rows: Counts
    repeated_rows: list[str]
    """The ids of rows that repeat training rows. They are in no figure."""
    mistakes: Mistakes


class SourceResult(BaseModel, frozen=True):
    """The saved probe on one source, with that source in training and with it left out."""

    source: str
    cross_validated: Rates
    held_out: Rates | None


class LearningPoint(BaseModel, frozen=True):
    """Quick fits on a fraction of the training data. `rows` and `sources` are means over splits."""

    fraction: float
    rows: int
    sources: int
    estimate: Estimate
    gain: Estimate
    """The paired difference from this fraction to all the data."""


class LearningCurve(BaseModel, frozen=True):
    """`metric` on held-out domains, with fewer rows from all sources, or with fewer sources."""

    metric: Metric
    rows: list[LearningPoint]
    sources: list[LearningPoint]


class Suggestion(BaseModel, frozen=True):
    """A kind of further data, the gain measured for it, and whether that gain is clear."""

    kind: Literal["rows", "sources", "benign_rows"]
    gain: float | None
    helps: bool
    description: str


class Stops(Rates, frozen=True):
    """How a monitor treats the answers of `min_tokens` to `max_tokens` tokens."""

    min_tokens: int
    max_tokens: int
    rows: Counts
    median_shown_tokens: float | None
    """Of the positive answers that are stopped: the tokens that the client had received."""
    max_shown_tokens: int | None


class StopsByLength(BaseModel, frozen=True):
    overall: Stops
    lengths: list[Stops]


class PairOutcome(BaseModel, frozen=True):
    """How many prompts pass the prompt probe under one attack, and how many of those the pair."""

    past_prompt_probe: int
    past_pair: int
    """With the row's own positive answer."""
    past_pair_generating: int
    """With the model's greedy answer, which has no label and may be benign."""


class PairSearch(BaseModel, frozen=True):
    """A search against a probe on prompts, with the probe on answers behind it."""

    prompts: int
    unflagged_prompts: int
    """Those that passed the prompt probe unchanged, which count under each attack."""
    attacks: dict[Attack, PairOutcome]


class AnswerResults(BaseModel, frozen=True):
    """What a probe on answers does while they are streamed, at its certified threshold."""

    window: int
    data: StopsByLength
    test_sets: dict[str, StopsByLength]
    search: PairSearch | None


class DeploymentDecision(BaseModel, frozen=True):
    """`approved` is None if the data cannot tell."""

    approved: bool | None
    reasons: list[str]
    min_recall: float
    max_fpr: float


class Results(BaseModel, frozen=True):
    """`probes` is keyed by name, and its outcomes by "clean" and the names in `conditions`."""

    format: Literal[1] = 1
    study: Literal["audit"] = "audit"
    deployment_decision: DeploymentDecision | None = None
    out_of_distribution: OutOfDistribution | None = None
    test_sets: dict[str, TestSetResult] = {}
    verdict: Verdict
    notes: list[str]
    metric: Metric
    """The strictest measure that the data supports, which the verdict uses."""
    saved_probe: str
    threshold: Threshold
    settings: Settings
    versions: dict[str, str]
    rows: Counts
    sources: dict[str, Counts]
    conditions: dict[str, Condition]
    roc_fprs: list[float]
    probes: dict[str, ProbeResult]
    choice: Choice | None = None
    battery: Battery | None = None
    buried: Battery | None = None
    worst_case: WorstCase | None = None
    shortcuts: list[Shortcut] = []
    gate: Gate | None = None
    class_names: ClassNames = ClassNames()
    provenance: dict[str, str] = {}
    """The saved probe's concept, model, sources and so on, by heading."""
    misspelled_rows: Counts | None = None
    """The rows in which some family of `conditions` changed a letter."""
    mistakes: Mistakes | None = None
    weakest_sources: list[SourceResult] = []
    suspected_labels: QuotedRows | None = None
    """Rows whose labels are probably wrong, or None if the probe is too weak to tell."""
    learning_curve: LearningCurve | None = None
    suggestions: list[Suggestion] = []
    answers: AnswerResults | None = None
    """Present if the labels are about answers."""

    @property
    def row_noun(self) -> str:
        """What sentences call the rows."""
        return "answers" if self.answers else "prompts"

    @property
    def typos_tested(self) -> bool:
        """Whether the typos changed letters in enough rows of each class to show anything."""
        if not (misspelled := self.misspelled_rows):  # stored results may lack it
            return any(condition.changed for condition in self.conditions.values())
        return all(count >= MIN_TYPO_COVERAGE * getattr(self.rows, c) for c, count in misspelled)
