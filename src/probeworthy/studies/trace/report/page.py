"""report.html, and the heat map of one pair."""

from matplotlib import colormaps
from matplotlib.colors import to_hex

from probeworthy.report.page import render_page
from probeworthy.report.redaction import has_quotes
from probeworthy.studies.trace import HeatMap, Results
from probeworthy.studies.trace.report import figures
from probeworthy.studies.trace.report.names import NAMES


def render_trace_page(results: Results) -> str:
    """One HTML file that needs nothing else."""
    return render_page(
        __package__,
        "trace.html",
        results=results,
        quoted=has_quotes(results),
        figures=figures,
        names=NAMES,
        heat=_get_heat_colour,
    )


def render_pair_page(heat_map: HeatMap) -> str:
    return render_page(__package__, "pair.html", grid=heat_map, heat=_get_heat_colour)


def _get_heat_colour(degrees: float) -> str:
    """On a square-root scale up to a right angle, so that a faded shift still shows."""
    return to_hex(colormaps["magma_r"](min(degrees / 90, 1.0) ** 0.5))
