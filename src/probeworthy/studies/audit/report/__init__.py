"""An audit's results as a page, and for the terminal."""

from typing import NamedTuple

from rich.console import Group

from probeworthy.studies.audit.report.page import render_audit_page
from probeworthy.studies.audit.report.terminal import render_audit_summary
from probeworthy.studies.audit.results import Results

__all__ = ["Report", "render_audit_page", "render_audit_summary", "render_report"]


class Report(NamedTuple):
    """The contents of report.html, and the summary for the terminal."""

    page: str
    summary: Group


def render_report(results: Results) -> Report:
    """Render `results`, which may have been loaded from a results.json."""
    return Report(render_audit_page(results), render_audit_summary(results))
