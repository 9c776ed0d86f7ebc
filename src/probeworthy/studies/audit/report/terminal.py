"""The decision and the main figures, for the terminal."""

from collections.abc import Iterator

from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from probeworthy.stats import Estimate
from probeworthy.studies.audit.report.summary import (
    DECISION_TITLES,
    SUGGESTION_TITLES,
    format_metric,
    list_rate_rows,
)
from probeworthy.studies.audit.results import CLEAN_TEXT, METRICS, Rates, Results
from probeworthy.utils.text import sanitize_text

_DECISION_STYLES = {True: "bold green", False: "bold red", None: "bold yellow"}
_UNTESTED = Rates(recall=None, false_alarm_rate=None)


def render_audit_summary(results: Results) -> Group:
    """Return the decision, the rates at the certified threshold, the findings and the gate."""
    return Group(
        *_render_decision(results),
        _render_rates(results),
        *(_render_line(line) for line in _list_next_steps(results)),
        Text(),
        _render_line(results.verdict.headline, "bold"),
        *(_render_line(f"- {finding}") for finding in results.verdict.findings),
        _render_probes(results),
        *(_render_line(f"Note: {note}", "dim") for note in results.notes),
        *_render_gate(results),
    )


def _render_line(line: str, style: str = "") -> Text:
    return Text(sanitize_text(line), style)


def _render_decision(results: Results) -> Iterator[Text]:
    if decision := results.deployment_decision:
        yield Text(f"{DECISION_TITLES[decision.approved]}.", _DECISION_STYLES[decision.approved])
        yield from (_render_line(f"- {reason}") for reason in decision.reasons)


def _render_rates(results: Results) -> Table:
    table = Table(
        Column("At the shipped threshold, in %", overflow="fold"),
        *(Column(name, justify="right", no_wrap=True) for name in ("Recall", "False alarms")),
        Column("Text baseline", justify="right", no_wrap=True),
        box=box.SIMPLE_HEAD,
    )
    for title, probe, baseline in list_rate_rows(results):
        probe, baseline = probe or _UNTESTED, baseline or _UNTESTED
        values = (baseline.recall, baseline.false_alarm_rate)
        table.add_row(
            _render_line(title),
            _format_estimate(probe.recall, 0),
            _format_estimate(probe.false_alarm_rate, 1),
            " / ".join(f"{100 * x.value:.{i}f}" if x else "–" for i, x in enumerate(values)),
        )
    return table


def _format_estimate(rate: Estimate | None, digits: int) -> str:
    if not rate:
        return "not tested"
    value, low, high = (f"{100 * x:.{digits}f}" for x in (rate.value, rate.low, rate.high))
    return f"{value} ({low}–{high})"


def _list_next_steps(results: Results) -> Iterator[str]:
    if mistakes := results.mistakes:
        suspected = results.suspected_labels
        labels = f", and {suspected.count:,} doubtful labels" if suspected else ""
        yield (
            f"The report and rows.csv have {mistakes.misses.count:,} misses and "
            f"{mistakes.false_alarms.count:,} false alarms{labels}."
        )
    if best := next((suggestion for suggestion in results.suggestions if suggestion.helps), None):
        yield f"{SUGGESTION_TITLES[best.kind]} would help most. {best.description}"


def _render_probes(results: Results) -> Table:
    metric = results.metric
    table = Table(
        Column("Probe", overflow="fold"),
        *(Column(header, justify="right") for header in ("Clean", "Worst")),
        Column("Under", overflow="fold"),
        box=box.SIMPLE_HEAD,
        caption=f"Each probe's {METRICS[metric]}.",
        caption_justify="left",
    )
    families = [name for name, condition in results.conditions.items() if condition.changed]
    for name, probe in results.probes.items():
        values = {c: outcome.metrics[metric].value for c, outcome in probe.outcomes.items()}
        worst = min(families, key=values.__getitem__, default=None)
        table.add_row(
            _render_line(name),
            format_metric(values[CLEAN_TEXT], metric),
            format_metric(values[worst], metric) if worst else "–",
            _render_line(worst or "not tested"),
        )
    return table


def _render_gate(results: Results) -> list[Text]:
    if not results.gate:
        return []
    failures = [_render_line(f"Gate failed under {x}", "bold red") for x in results.gate.failures]
    scope = ", ".join(["clean text", *results.conditions, *results.test_sets])
    return failures or [_render_line(f"Gate passed, on {scope}.", "bold green")]
