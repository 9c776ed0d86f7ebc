"""report.html"""

from matplotlib import colormaps

from probeworthy.report.charts import format_cell_style
from probeworthy.report.page import render_page
from probeworthy.report.redaction import has_quotes
from probeworthy.studies.audit.report.figures import (
    get_condition_colors,
    plot_evasions,
    plot_roc_curves,
    plot_score_shifts,
)
from probeworthy.studies.audit.report.summary import (
    DECISION_TITLES,
    SUGGESTION_TITLES,
    format_metric,
    list_rate_rows,
)
from probeworthy.studies.audit.results import BASELINE, METRICS, Results
from probeworthy.utils.defaults import GIVEN


def render_audit_page(results: Results) -> str:
    """Return one HTML file that needs nothing else."""
    return render_page(
        __package__,
        "audit.html",
        results=results,
        quoted=has_quotes(results),
        rate_rows=list_rate_rows(results),
        roc=plot_roc_curves(results),
        shifts=results.conditions and plot_score_shifts(results),
        evasions=results.worst_case and plot_evasions(results.worst_case),
        colors=get_condition_colors(results),
        format_metric=format_metric,
        format_accuracy_style=_format_accuracy_style,
        GIVEN=GIVEN,
        BASELINE=BASELINE,
        METRICS=METRICS,
        DECISION_TITLES=DECISION_TITLES,
        SUGGESTION_TITLES=SUGGESTION_TITLES,
    )


def _format_accuracy_style(accuracy: float) -> str:
    """The more errors, the darker, down to an accuracy of one half."""
    return format_cell_style(colormaps["Oranges"](0.9 * min(2 * (1 - accuracy), 1)))
