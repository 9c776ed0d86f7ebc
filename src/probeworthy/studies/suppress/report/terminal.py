"""The verdict and the best prompt, for the terminal."""

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from probeworthy.studies.suppress import Results
from probeworthy.studies.suppress.report.names import label_findings
from probeworthy.utils.text import sanitize_text


def render_suppression_summary(results: Results) -> Group:
    table = Table.grid(Column(no_wrap=True), Column(style="bold", no_wrap=True), "", padding=(0, 2))
    for question, finding in label_findings(results).items():
        table.add_row(question, finding.answer, Text(finding.reason))
    best = results.best
    size = f"drop {best.drop:.2f}" if results.target.null.sparse else f"z {best.z:.1f}"
    quote = f": {sanitize_text(best.text)}" if best.text else ""
    return Group(
        Text(results.verdict.headline, "bold"),
        table,
        Text(f"Best prompt ({size}, XE {best.xe:.2f}){quote}"),
        *(Text(f"Note: {sanitize_text(note)}", "dim") for note in results.notes),
    )
