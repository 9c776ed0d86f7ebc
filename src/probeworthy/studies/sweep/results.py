"""A probe's quality by layer, and its display in a notebook."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from probeworthy.model import ActivationSpec
from probeworthy.report.charts import BLUE, GREY, NOTEBOOK_WIDTH, style_axes
from probeworthy.report.page import render_page
from probeworthy.stats import Estimate


@dataclass(frozen=True)
class LayerQuality:
    """The out-of-fold AUC at one layer, for the true labels and for each permutation of them."""

    spec: ActivationSpec
    auc: Estimate
    shuffled_aucs: list[float]


@dataclass(frozen=True, repr=False)
class LayerSweep:
    """The result of `sweep_layers`, on `row_count` of the data's `total_row_count` rows."""

    layers: list[LayerQuality]
    row_count: int
    total_row_count: int

    @property
    def best(self) -> LayerQuality:
        """The first layer with the highest AUC."""
        return max(self.layers, key=lambda quality: quality.auc.value)

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each layer: its AUC with a 95% interval, and the control's range."""
        return pd.DataFrame(
            {
                "layer": quality.spec.layer,
                "auc": quality.auc.value,
                "auc_low": quality.auc.low,
                "auc_high": quality.auc.high,
                "shuffled_auc": np.mean(quality.shuffled_aucs),
                "shuffled_auc_low": min(quality.shuffled_aucs),
                "shuffled_auc_high": max(quality.shuffled_aucs),
            }
            for quality in self.layers
        )

    def plot_auc(self) -> Figure:
        """Return a chart of the AUC by layer, beside the control."""
        figure, frame = Figure((NOTEBOOK_WIDTH, 3), layout="constrained"), self.to_frame()
        axes = style_axes(figure.add_subplot(), "")
        for column, color, label in (
            ("auc", BLUE, "True labels\n(95% interval)"),
            ("shuffled_auc", GREY, "Shuffled labels\n(range)"),
        ):
            axes.plot(frame["layer"], frame[column], ".-", color=color, label=label)
            limits = frame[f"{column}_low"], frame[f"{column}_high"]
            axes.fill_between(frame["layer"], *limits, color=color, alpha=0.2, linewidth=0)
        axes.set(xlabel="Layer", ylabel="Out-of-fold AUC")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="outside right center", frameon=False, labelspacing=1.2)
        return figure

    def __repr__(self) -> str:
        return f"LayerSweep(best at layer {self.best.spec.layer}, AUC {self.best.auc.value:.3f})"

    def _repr_html_(self) -> str:
        return render_page(__package__, "sweep.html", sweep=self)
