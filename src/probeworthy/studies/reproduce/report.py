"""Our figures beside a paper's, for the terminal."""

from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from probeworthy.studies.reproduce import results as comparison
from probeworthy.utils.text import sanitize_text


def render_comparison_summary(result: comparison.Comparison) -> Group:
    renderables: list[RenderableType] = [
        Text(f"{result.paper}. Ours, with the paper's in brackets.\n")
    ]
    for table in result.tables:
        renderables += _render_table(table)
    renderables += [
        Text(f"Note: {sanitize_text(note)}") for note in (*result.notes, *result.caveats)
    ]
    if result.departures:
        differences = sanitize_text("; ".join(result.departures))
        renderables.append(Text(f"This is not the paper's setting: {differences}.", "bold"))
    return Group(*renderables)


def _render_table(result: comparison.Table) -> Iterator[RenderableType]:
    yield Text.assemble((result.title, "bold"), (f" ({result.published_for})", "dim"))
    columns = list(next(iter(result.rows.values())))
    figures = (Column(name, justify="right") for name in columns)
    table = Table("", *figures, box=box.SIMPLE, show_header=any(columns))
    for name, cells in result.rows.items():
        if any(cell.ours is not None for cell in cells.values()):
            table.add_row(name, *(_format_cell(cell, result.digits) for cell in cells.values()))
    if missing := len(result.rows) - table.row_count:
        yield Text(f"This run has no figure for {missing} of its {len(result.rows)} rows.", "dim")
    yield table if table.row_count else ""


def _format_cell(cell: comparison.Cell, digits: int) -> Text:
    ours = "–" if cell.ours is None else f"{cell.ours:,.{digits}f}"
    published = cell.published if isinstance(cell.published, str) else f"{cell.published:,g}"
    return Text.assemble(ours, (f" ({published})" if published else "", "dim"))
