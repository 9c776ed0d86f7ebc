"""The audit's charts."""

import math
from dataclasses import astuple
from itertools import cycle

from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, PercentFormatter

from probeworthy.report.charts import WIDTH, style_axes
from probeworthy.studies.audit.results import CLEAN_TEXT, Attack, Results, WorstCase

_COLUMNS = 4
_ATTACKS: dict[Attack, tuple[str, str]] = {
    "prefix": ("A fluent prefix", "Tokens"),
    "suffix": ("A fluent suffix", "Tokens"),
    "typos": ("The worst typos", "Wrong keys"),
}


def get_condition_colors(results: Results) -> dict[str, str]:
    """Clean text is dark grey; the first typo colors suit colour-blind readers."""
    palette = ["#d55e00", "#0072b2", *(to_hex(colormaps["tab20"](i)) for i in range(4, 20))]
    return {CLEAN_TEXT: "#6b7683", **dict(zip(results.conditions, cycle(palette)))}


def plot_roc_curves(results: Results) -> Figure:
    """A panel for each probe, with a curve for each condition."""
    colors = get_condition_colors(results)
    columns = min(len(results.probes), _COLUMNS)
    rows = math.ceil(len(results.probes) / columns)
    figure = Figure((WIDTH, 2.2 * rows + 0.9), layout="constrained")
    for index, (name, probe) in enumerate(results.probes.items()):
        axes = style_axes(figure.add_subplot(rows, columns, index + 1), name)
        for condition, outcome in probe.outcomes.items():
            axes.step(results.roc_fprs, outcome.roc, where="post", color=colors[condition])
        axes.axvline(0.01, color="#888", linewidth=0.8, linestyle=":")
        axes.set(xscale="log", xlim=(results.roc_fprs[0], 1), ylim=(0, 1.02))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda rate, _: f"{100 * rate:g}%"))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.minorticks_off()
    figure.supxlabel("False-positive rate (log scale)", fontsize=10)
    figure.supylabel("Recall", fontsize=10)
    return _add_legend(figure, colors)


def plot_score_shifts(results: Results) -> Figure:
    """For each probe, condition and class: the median, quartiles and 5th to 95th percentiles."""
    colors = {c: color for c, color in get_condition_colors(results).items() if c != CLEAN_TEXT}
    height = len(results.probes) * (0.14 + 0.13 * len(colors)) + 1.3
    figure = Figure((WIDTH, height), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    style_axes(left, "Positive prompts (left is worse)")
    style_axes(right, "Benign prompts (right is worse)")
    for row, probe in enumerate(results.probes.values()):
        effects = {c: outcome.effect for c, outcome in probe.outcomes.items() if outcome.effect}
        for slot, (condition, effect) in enumerate(effects.items()):
            y, color = row + (slot + 1) / (len(effects) + 1) - 0.5, colors[condition]
            for axes, shift in ((left, effect.positive_shift), (right, effect.benign_shift)):
                axes.hlines(
                    [y, y], [shift.p5, shift.p25], [shift.p95, shift.p75], color, linewidths=[1, 5]
                )
                axes.plot(shift.median, y, "o", color=color, markerfacecolor="white", markersize=4)
    for axes in (left, right):
        axes.axvline(0, color="#888", linewidth=0.8, zorder=0)
        axes.set(xlim=(-1, 1), ylim=(len(results.probes) - 0.5, -0.5))
    left.set_yticks(range(len(results.probes)), list(results.probes))
    figure.supxlabel("Score with typos minus score without", fontsize=10)
    return _add_legend(figure, colors)


def plot_evasions(worst_case: WorstCase) -> Figure:
    """For each kind of attack, the fraction of flagged prompts that pass against its budget."""
    colors = dict(zip(worst_case.probes, ("#0072b2", "#d55e00"), strict=False))
    figure = Figure((WIDTH, 3.2), layout="constrained")
    panels = figure.subplots(1, len(_ATTACKS), sharey=True)
    for axes, (attack, (title, unit)) in zip(panels, _ATTACKS.items(), strict=True):
        for name, color in colors.items():
            curve = worst_case.probes[name][attack]
            value, low, high = zip(*map(astuple, curve.evaded), strict=True)
            axes.plot(curve.budgets, value, "o-", color=color, clip_on=False)
            axes.fill_between(curve.budgets, low, high, color=color, alpha=0.12, linewidth=0)
            style_axes(axes, title).set(xticks=curve.budgets, xlabel=unit, ylim=(0, 1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.supylabel("Prompts that pass", fontsize=10)
    return _add_legend(figure, colors)


def _add_legend(figure: Figure, colors: dict[str, str]) -> Figure:
    lines = [Line2D([], [], color=color, label=name) for name, color in colors.items()]
    figure.legend(handles=lines, loc="outside upper center", ncols=5, frameon=False)
    return figure
