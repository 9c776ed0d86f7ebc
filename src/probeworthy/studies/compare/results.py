"""The contents of a comparison's results.json, and the statistics behind it."""

from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from probeworthy.stats import Integers
from probeworthy.stats.paired import compute_sign_flip_p_value

SIGNIFICANCE_LEVEL = 0.05
"""Two-sided. A regression is one tail of either of two tests, so its level is also at most this."""


class RateChange(BaseModel):
    """The fraction of one class's rows that each probe flags: recall, or the false-alarm rate."""

    rows: int
    old: float
    new: float
    gains: int
    """Rows that only the new probe classifies correctly."""
    losses: int
    """Rows that only the old probe classifies correctly."""
    p_value: float

    @classmethod
    def from_flags(cls, flags: NDArray[np.bool_], label: int, clusters: Integers) -> Self | None:
        """Compare the old and new [2, rows] `flags` of rows of one `label`; None without rows."""
        if not len(clusters):
            return None
        old_correct, new_correct = (flags == label).astype(int)
        differences = new_correct - old_correct
        return cls(
            rows=len(clusters),
            old=flags[0].mean(),
            new=flags[1].mean(),
            gains=(differences > 0).sum(),
            losses=(differences < 0).sum(),
            p_value=compute_sign_flip_p_value(differences, clusters),
        )

    @property
    def is_significant(self) -> bool:
        return self.p_value < SIGNIFICANCE_LEVEL

    @property
    def is_regression(self) -> bool:
        return self.is_significant and self.losses > self.gains


class RateChanges(BaseModel):
    """Both rates on a set of rows. A rate is None if the set has no row of its class."""

    recall: RateChange | None
    false_alarm_rate: RateChange | None

    def list_rates(self) -> list[tuple[str, RateChange]]:
        rates = (("recall", self.recall), ("false alarms", self.false_alarm_rate))
        return [(name, rate) for name, rate in rates if rate]


class ProbeSummary(BaseModel):
    name: str
    model: str
    threshold_logit: float


class ChangedRow(BaseModel):
    """A row that exactly one of the probes classifies correctly."""

    REDACTED: ClassVar = {"text": None}

    id: str
    source: str
    label: int
    old_logit: float
    new_logit: float
    text: str | None


class ComparisonResults(BaseModel):
    study: Literal["compare"] = "compare"
    old: ProbeSummary
    new: ProbeSummary
    regression: bool
    """Whether recall or the false-alarm rate is significantly worse, over all rows."""
    overall: RateChanges
    sources: dict[str, RateChanges]
    gains: list[ChangedRow]
    losses: list[ChangedRow]
    training_rows: int
    """Rows that were excluded because they trained or calibrated either probe."""
    notes: list[str]

    @property
    def headline(self) -> str:
        changes = "; ".join(
            f"{name} {rate.old:.1%} to {rate.new:.1%} (p = {rate.p_value:.2g})"
            for name, rate in self.overall.list_rates()
        )
        is_significant = any(rate.is_significant for _, rate in self.overall.list_rates())
        outcome = "The new probe is better" if is_significant else "No significant difference"
        return f"{'The new probe regresses' if self.regression else outcome}: {changes}."

    def format_table(self) -> list[tuple[str, ...]]:
        """Return the header, and a row of cells for each rate: over all rows, then by source."""
        groups = [
            ("all rows", self.overall),
            *(self.sources.items() if len(self.sources) > 1 else ()),
        ]
        return [("Source", "Rate", "Rows", "Old", "New", "Gains", "Losses", "p")] + [
            (
                *(source, name, f"{rate.rows:,}", f"{rate.old:.1%}", f"{rate.new:.1%}"),
                *(f"{rate.gains:,}", f"{rate.losses:,}", f"{rate.p_value:.2g}"),
            )
            for source, changes in groups
            for name, rate in changes.list_rates()
        ]
