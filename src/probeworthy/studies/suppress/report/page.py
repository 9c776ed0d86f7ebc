"""report.html"""

from functools import partial

from probeworthy.report.charts import format_token_style
from probeworthy.report.page import render_page
from probeworthy.report.redaction import has_quotes
from probeworthy.studies.suppress import Results
from probeworthy.studies.suppress.report import figures
from probeworthy.studies.suppress.report.names import label_arms, label_findings


def render_suppression_page(results: Results) -> str:
    """One HTML file that needs nothing else."""
    activations = [results.target.base_activations]
    activations += [
        trial.activations for arm in label_arms(results).values() for trial in arm.trials
    ]
    center = results.target.null.mean
    deviations = [abs(value - center) for tokens in activations for _, value in tokens]
    return render_page(
        __package__,
        "suppression.html",
        results=results,
        quoted=has_quotes(results),
        findings=label_findings(results),
        arms=label_arms(results),
        frontier=figures.plot_frontier(results),
        corpus=figures.plot_corpus(results),
        behaviour=figures.plot_behaviour(results),
        tint=partial(format_token_style, center, max(deviations, default=0)),
    )
