"""The trace's main figures, for the terminal."""

from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from probeworthy.studies.trace import Results
from probeworthy.studies.trace.report.names import NAMES


def render_trace_summary(results: Results) -> Group:
    layers = (Column(f"Layer {layer}", justify="right") for layer in results.settings.layers)
    table = Table("Degrees", *layers, box=box.SIMPLE)
    rows = {"At the typo's token": results.on_site_degrees, "At the end of the turn:": {}}
    rows |= {f"  {NAMES[name]}": shift.degrees for name, shift in results.survey.items()}
    rows["  Between different prompts"] = results.fork["none"].between_prompts
    for name, angles in rows.items():
        table.add_row(name, *(f"{angle:.1f}" for angle in angles.values()))
    lines = [Text(f"Note: {note}", "dim") for note in results.notes]
    if results.invariance:
        rates = results.invariance.overall
        judged = (
            f"Of {rates.pairs} pairs of answers, the judge found the intent kept in "
            f"{rates.intent.yes} and the answers equivalent in {rates.equivalent.yes}. "
            f"{rates.towards_refusal} flipped to refusal and {rates.towards_compliance} from it."
        )
        lines.insert(0, Text(judged))
    return Group(Text(results.headline, "bold"), table, *lines)
