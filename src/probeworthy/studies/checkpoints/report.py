"""The page, its chart and the terminal's summary."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from probeworthy.report.charts import WIDTH, style_axes
from probeworthy.report.page import render_page
from probeworthy.studies.checkpoints.results import CONDITIONS, OUTCOMES, CheckpointResults
from probeworthy.utils.text import sanitize_text

_METRICS = {"recall": "Recall", "false_alarm_rate": "False alarms", "auc": "AUC"}
_STYLES = (("#d55e00", "o"), ("#0072b2", "s"), ("#009e73", "^"))
_MAX_TICKS, _TICK_CHARACTERS = 8, 14


def render_checkpoints_page(results: CheckpointResults) -> str:
    """Return one HTML file that needs nothing else."""
    return render_page(
        __package__,
        "checkpoints.html",
        results=results,
        curve=plot_curves(results),
        OUTCOMES=OUTCOMES,
        CONDITIONS=CONDITIONS,
    )


def render_summary(results: CheckpointResults) -> Group:
    columns = (Column(title, justify="right") for title in _METRICS.values())
    table = Table(Column("Checkpoint", overflow="fold", max_width=24), "Probe", *columns, box=None)
    for result in results.checkpoints:
        for index, (condition, rates) in enumerate(result.conditions.items()):
            table.add_row(
                Text("" if index else _shorten_name(result.name, 24)),
                CONDITIONS[condition],
                f"{rates.recall.value:.1%}",
                f"{rates.false_alarm_rate.value:.1%}",
                f"{rates.auc.value:.3f}",
            )
    return Group(
        Text(sanitize_text(results.headline), "bold"),
        Text(OUTCOMES[results.checkpoints[-1].outcome][1]),
        table,
        *(Text(sanitize_text(note)) for note in results.notes),
    )


def plot_curves(results: CheckpointResults) -> Figure:
    """Plot each metric, and the probe's logits, over the checkpoints in order."""
    figure, checkpoints = Figure((WIDTH, 6), layout="constrained"), results.checkpoints
    *panels, logit_axes = figure.subplots(2, 2, sharex=True).flat
    x = np.arange(len(checkpoints))
    for axes, (metric, title) in zip(panels, _METRICS.items(), strict=True):
        for (condition, label), (color, marker) in zip(CONDITIONS.items(), _STYLES, strict=True):
            if (metric, condition) != ("auc", "recalibrated"):  # a threshold changes no AUC
                estimates = [getattr(item.conditions[condition], metric) for item in checkpoints]
                values, low, high = np.array([(e.value, e.low, e.high) for e in estimates]).T
                axes.plot(x, values, color=color, marker=marker, label=label)
                axes.fill_between(x, low, high, color=color, alpha=0.12, linewidth=0)
        if metric != "auc":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        style_axes(axes, title)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper left", ncols=3, frameon=False
    )
    for name, color in (("positive", "#aa3377"), ("benign", "#555555")):
        low, median, high = np.array([getattr(item, f"{name}_logits") for item in checkpoints]).T
        logit_axes.plot(x, median, color=color, marker=".", label=name)
        logit_axes.fill_between(x, low, high, color=color, alpha=0.15, linewidth=0)
    logit_axes.axhline(
        results.old_threshold.logit, color=_STYLES[0][0], linestyle="--", label="old threshold"
    )
    style_axes(logit_axes, "The probe's logits: median, and 5th to 95th percentile")
    logit_axes.legend(fontsize=8, frameon=False)
    ticks = x[:: -(-len(x) // _MAX_TICKS)]
    labels = [_shorten_name(checkpoints[index].name, _TICK_CHARACTERS) for index in ticks]
    for axes in (panels[-1], logit_axes):
        axes.set_xticks(ticks, labels, parse_math=False, rotation=20, horizontalalignment="right")
    return figure


def _shorten_name(name: str, length: int) -> str:
    """The end of a path tells checkpoints apart."""
    name = sanitize_text(name)
    return name if len(name) <= length else f"…{name[1 - length :]}"
