"""The trace's charts. Those that show one layer show the deepest."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from probeworthy.report.charts import WIDTH, style_axes
from probeworthy.studies.trace import Results
from probeworthy.studies.trace.report.names import NAMES
from probeworthy.studies.trace.trials import ENDINGS, FINAL_FAMILIES, POSITIONS

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#6b7683", "#e69f00")


def plot_on_site(results: Results) -> Figure:
    figure, (angles, norms) = _create_panels(
        "Rotation, with one standard deviation", "Change in length"
    )
    layers = results.settings.layers
    for name in (name for name in ("swap", "split") if name in results.decay):
        decay = results.decay[name]
        mean, deviation = (
            np.array([*by.values()]) for by in (decay.on_site_degrees, decay.deviation)
        )
        (line,) = angles.plot(layers, mean, "o-", label=f"{NAMES[name]} ({decay.typos})")
        angles.fill_between(
            layers, mean - deviation, mean + deviation, fc=line.get_color(), alpha=0.12
        )
        norms.plot(layers, [ratio - 1 for ratio in decay.norm_ratio.values()], "o-")
    angles.set(xlabel="Layer", ylabel="Degrees", xticks=layers, ylim=(0, None))
    angles.legend(frameon=False, fontsize=9, loc="lower left")
    norms.axhline(0, color="black", linewidth=0.6)
    norms.set(xlabel="Layer", xticks=layers)
    norms.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def plot_decay(results: Results) -> Figure:
    last, kinds = results.settings.layers[-1], results.decay
    figure, panels = _create_panels(
        "Angle, by layer", f"Angle at layer {last}, by place", f"Size of the shift at layer {last}"
    )
    positions, endings = (
        [n for n in names if n in kinds] for names in ((*POSITIONS, "split"), ENDINGS)
    )
    curves = (
        {f"Layer {layer}": curve for layer, curve in results.relative_decay.items()},
        {NAMES[name]: kinds[name].relative_decay[last] for name in positions},
        {NAMES[name]: kinds[name].relative_size[last] for name in ("swap", *endings)},
    )
    for axes, panel_curves in zip(panels, curves, strict=True):
        _plot_curves(axes, panel_curves, "Tokens after the typo")
        axes.axhline(0.15, color="black", linewidth=0.6, linestyle=":")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def plot_two_typos(results: Results) -> Figure:
    last, pairs = results.settings.layers[-1], results.two_typos.values()
    figure, panels = _create_panels(
        *(f"{p.distance:.0f} tokens apart ({p.prompts} prompts)" for p in pairs)
    )
    for axes, pair in zip(panels, pairs, strict=True):
        curves = {"First typo alone": pair.first[last], "Both": pair.both[last]}
        _plot_curves(axes, curves, "Tokens after the first typo")
        axes.axvline(pair.distance, color="black", linewidth=0.6, linestyle=":")
    panels[0].set_ylabel(f"Degrees at layer {last}")
    return figure


def plot_fork(results: Results) -> Figure:
    figure, (angles, fractions) = _create_panels(
        "Degrees", "Share of the angle between different prompts"
    )
    layers = results.settings.layers
    for (role, placement), colour in zip(results.fork.items(), _COLOURS, strict=False):
        for typo, style in zip(FINAL_FAMILIES, ("o--", "o-"), strict=True):
            if shift := placement.typos.get(typo):
                label = f"{NAMES[role]}: {NAMES[typo].lower()}"
                angles.plot(layers, [*shift.degrees.values()], style, color=colour, label=label)
                fractions.plot(
                    layers, np.array([*shift.share.values()], float), style, color=colour
                )
    for axes in (angles, fractions):
        axes.set(xlabel="Layer", xticks=layers, ylim=(0, None))
    fractions.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    return figure


def _create_panels(*titles: str) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH, 3.1), layout="constrained")
    panels = [style_axes(figure.add_subplot(1, len(titles), i), t) for i, t in enumerate(titles, 1)]
    for axes in panels:
        axes.set_prop_cycle(color=_COLOURS)
    return figure, panels


def _plot_curves(axes: Axes, curves: Mapping[str, Sequence[float]], label: str) -> None:
    for name, curve in curves.items():
        axes.plot(curve, ".-", markersize=3, linewidth=1.2, label=name)
    axes.set(xlabel=label, ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 5, 10]))
    axes.legend(frameon=False, fontsize=9, loc="upper right")
