"""Steered answers, and their display in a notebook."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd
from matplotlib.figure import Figure
from torch import Tensor

from probeworthy.report.charts import BLUE, GREY, NOTEBOOK_WIDTH, style_axes
from probeworthy.report.page import render_page

Mode = Literal["add", "project_out"]
TARGET = "target"

_MAX_DISPLAYED_PROMPTS = 5
_UNITS = {"add": "Standard deviations added", "project_out": "Fraction projected out"}


@dataclass(frozen=True)
class SteeredAnswer:
    """One prompt's answer at one coefficient, along the target or a placebo."""

    prompt_index: int
    prompt: str
    coefficient: float
    direction: str
    is_placebo: bool
    answer: str
    behaviour: float
    """The behavioural measure of `answer`. A readout gives NaN for a blank one."""
    kl: float
    """KL(unsteered || steered) of the first token's distribution, in nats."""
    changed: bool
    """Whether the tokens differ from the unsteered answer's."""
    token_ids: list[int]


@dataclass(frozen=True, repr=False, eq=False)
class Steering:
    """The result of `steer_generation`."""

    answers: list[SteeredAnswer]
    vectors: dict[str, Tensor]
    """The unit vector of the target and of each placebo, by `SteeredAnswer.direction`."""
    deviation: float
    """The standard deviation of the target's projection on ordinary text."""
    mode: Mode
    direction_description: str
    behaviour_description: str

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each prompt, coefficient and direction."""
        return pd.DataFrame(map(vars, self.answers))

    def compute_means(self) -> pd.DataFrame:
        """Return the means over prompts, indexed by direction and coefficient."""
        groups = self.to_frame().groupby(["direction", "coefficient"], sort=False)
        return groups[["behaviour", "kl", "changed"]].mean()

    def plot_effects(self) -> Figure:
        """Return charts of the mean behaviour and KL divergence against the coefficient."""
        figure, means = Figure((NOTEBOOK_WIDTH, 2.8), layout="constrained"), self.compute_means()
        titles = {"behaviour": "Behaviour of the answers", "kl": "KL at the first token (nats)"}
        for axes, (column, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
            lines = [
                axes.plot(means[column][name], "o-", color=BLUE, zorder=3)[0]
                if name == TARGET
                else axes.plot(means[column][name], ".--", color=GREY, linewidth=1)[0]
                for name in self.vectors
            ]
            style_axes(axes, title).set_xlabel(_UNITS[self.mode])
        figure.legend(lines[:2], ["Target", "Placebos"], loc="outside right center", frameon=False)
        return figure

    def __repr__(self) -> str:
        return f"Steering({len(self.answers):,} answers, along {self.direction_description})"

    def _repr_html_(self) -> str:
        return render_page(
            __package__,
            "steering.html",
            steering=self,
            answers=[row for row in self.answers if row.prompt_index < _MAX_DISPLAYED_PROMPTS],
            unit=_UNITS[self.mode],
        )
