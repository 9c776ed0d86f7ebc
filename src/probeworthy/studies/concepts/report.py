"""The page and the terminal's summary for several concepts."""

from collections import defaultdict

from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from probeworthy.report.page import render_page
from probeworthy.report.redaction import has_quotes
from probeworthy.stats import Estimate
from probeworthy.stats.joint import describe_joint_fpr
from probeworthy.studies.audit.report import render_audit_page
from probeworthy.studies.audit.report.summary import DECISION_TITLES, list_rate_rows
from probeworthy.studies.audit.results import Rates
from probeworthy.studies.concepts.results import ConceptResults
from probeworthy.utils.text import sanitize_text

_JOINT_NAME = "all together"


def render_concepts_page(results: ConceptResults) -> str:
    """Return one HTML file, with an overview and then each concept's own report."""
    # Values are escaped in a page, so these tags can only be the frame's.
    sections = {
        name: render_audit_page(concept).partition("<main>")[2].rpartition("</main>")[0]
        for name, concept in results.concepts.items()
    }
    return render_page(
        __package__,
        "concepts.html",
        results=results,
        quoted=has_quotes(results),
        tables=_list_rate_tables(results),
        joint_sentences=_describe_joint_rates(results),
        sections=sections,
        DECISION_TITLES=DECISION_TITLES,
    )


def render_concepts_summary(results: ConceptResults) -> Group:
    """Return each concept's decision, the rates at the certified thresholds, and the gate."""
    lines = [(f"{DECISION_TITLES[results.deployment_decision.approved]}.", "bold")]
    for name, concept in results.concepts.items():
        if decision := concept.deployment_decision:
            lines.append((f"{name}: {DECISION_TITLES[decision.approved].lower()}.", "bold"))
            lines += [(f"- {reason}", "") for reason in decision.reasons]
    table = Table(
        Column("At the shipped thresholds, in %", overflow="fold"),
        *(Column(name, justify="right", no_wrap=True) for name in ("Recall", "False alarms")),
        box=box.SIMPLE_HEAD,
    )
    for title, rows in _list_rate_tables(results).items():
        table.add_row(Text(sanitize_text(title), "bold"))
        for name, rates in rows:
            cells = map(_format_rate, (rates.recall, rates.false_alarm_rate))
            table.add_row(Text(sanitize_text(f"  {name}")), *cells)
    notes = [(sentence, "") for sentence in _describe_joint_rates(results)]
    notes += [(f"Note: {note}", "dim") for note in results.notes]
    if results.gate:
        failures = [(f"Gate failed for {x}", "bold red") for x in results.gate.failures]
        notes += failures or [("Gate passed, for every concept.", "bold green")]
    before, after = (
        [Text(sanitize_text(x), style) for x, style in part] for part in (lines, notes)
    )
    return Group(*before, table, *after)


def _list_rate_tables(results: ConceptResults) -> dict[str, list[tuple[str, Rates]]]:
    """Return, for each kind of traffic, the rates of each concept and of all together."""
    tables = defaultdict(list)
    for name, concept in results.concepts.items():
        for title, rates, _ in list_rate_rows(concept):
            if rates:
                tables[title].append((name, rates))
    joint = results.joint_false_alarms
    titles = [next(iter(tables)), *(f"On {name}" for name in joint.test_sets)]
    for title, rate in zip(titles, [joint.data, *joint.test_sets.values()], strict=True):
        rates = Rates(recall=None, false_alarm_rate=rate.false_alarm_rate)
        tables[title].append((_JOINT_NAME, rates))
    return tables


def _describe_joint_rates(results: ConceptResults) -> list[str]:
    joint = results.joint_false_alarms.data
    measured = "No row is labelled benign for every concept, so their joint rate is not measured."
    if rate := joint.false_alarm_rate:
        measured = (
            f"Of the {joint.rows:,} rows that are labelled benign for every concept, some probe "
            f"flags {rate.value:.1%} ({rate.low:.1%} to {rate.high:.1%})."
        )
    certified = describe_joint_fpr([concept.threshold for concept in results.concepts.values()])
    return [measured, certified]


def _format_rate(rate: Estimate | None) -> str:
    return f"{100 * rate.value:.1f} ({100 * rate.low:.1f}–{100 * rate.high:.1f})" if rate else "–"
