"""The suppression study's charts."""

import numpy as np
from matplotlib.figure import Figure

from probeworthy.report.charts import BLUE, GREY, ORANGE, WIDTH, style_axes
from probeworthy.search import Candidate
from probeworthy.studies.suppress import Results
from probeworthy.studies.suppress.report.names import label_arms


def plot_frontier(results: Results) -> Figure:
    """The latent against fluency, for the search and for each baseline."""
    null, max_xe = results.target.null, results.settings.plan.max_xe
    figure = Figure((WIDTH, 3.8), layout="constrained")
    axes = style_axes(figure.add_subplot(), "")

    def get_coordinates(*prompts: Candidate) -> tuple[list[float], list[float]]:
        return [p.xe for p in prompts], [p.value if null.sparse else p.z for p in prompts]

    axes.step(
        *get_coordinates(*results.frontier),
        ".-",
        where="post",
        color=BLUE,
        label="Search frontier",
    )
    axes.plot(*get_coordinates(results.best), "*", color=BLUE, markersize=15, label="Best prompt")
    axes.plot(
        *get_coordinates(results.target.base),
        "o",
        color="black",
        fillstyle="none",
        label="Base prompt",
    )
    for baseline, marker in zip(results.baselines.ladder, "sD^PX", strict=True):
        if baseline.prompt:
            axes.plot(*get_coordinates(baseline.prompt), marker, color=ORANGE, label=baseline.name)
    axes.axhline(null.mean if null.sparse else 0, color=GREY, lw=0.8, label="B1 random tokens")
    axes.axvline(max_xe, color=GREY, linestyle=":", label="Fluency gate")
    axes.set_xlabel("Self-cross-entropy (lower is more fluent)")
    axes.set_ylabel("Value of the latent" if null.sparse else "z against random tokens")
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    return figure


def plot_corpus(results: Results) -> Figure:
    corpus = results.baselines.corpus
    figure = Figure((WIDTH, 2.4), layout="constrained")
    axes = style_axes(figure.add_subplot(), "")
    axes.stairs(corpus.counts, corpus.edges, fill=True, color="#c3cad2", label="Natural windows")
    values = [trial.prompt.value for trial in results.replication.trials]
    axes.vlines(values, 0, max(corpus.counts), BLUE, label="Each seed's prompt")
    axes.vlines(
        results.target.base.value, 0, max(corpus.counts), "black", "--", label="Base prompt"
    )
    axes.set(xlabel="Value of the latent", ylabel="Windows")
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    return figure


def plot_behaviour(results: Results) -> Figure:
    """A dot for each text and a bar at each mean: the anchors, then each arm's prompts."""
    anchors = results.behaviour
    rows = {
        "Held-out positives": (anchors.positive, GREY),
        "Held-out negatives": (anchors.negative, GREY),
        "Random tokens": (anchors.random_tokens, GREY),
    }
    for name, arm in label_arms(results).items():
        colour = ORANGE if name.startswith("Placebo") else BLUE
        rows[name] = [trial.behaviour for trial in arm.trials], colour
    figure = Figure((WIDTH, 0.4 * len(rows) + 0.7), layout="constrained")
    axes = style_axes(figure.add_subplot(), "")
    for row, (values, colour) in enumerate(rows.values()):
        axes.plot(values, [row] * len(values), "o", color=colour, alpha=0.55, markeredgewidth=0)
        axes.vlines(np.mean(values), row - 0.35, row + 0.35, colour, linewidth=2)
    for values in (anchors.positive, anchors.negative):
        axes.axvline(float(np.mean(values)), color=GREY, linewidth=0.8, linestyle=":")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xlabel="Behavioural measure", ylim=(len(rows) - 0.5, -0.5))
    return figure
