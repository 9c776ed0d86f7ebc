"""`probeworthy typos`: a perturbed copy."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from probeworthy.cli.data_options import ColumnOptions, DataPaths
from probeworthy.cli.groups import expand_option_groups
from probeworthy.cli.options import Seed
from probeworthy.data.writing import format_json_lines, reject_output_over_input, write_data
from probeworthy.typos import FAMILIES, coverage, describe_family, get_family, perturb

_FAMILY_HELP = "\n\n".join(["The kind of typo.", *(f"{n}: {describe_family(n)}" for n in FAMILIES)])
_OUT_HELP = "A .jsonl, .json, .csv, .tsv or .parquet file. Default: JSON Lines on stdout."
_ESCAPE_HELP = "In CSV and TSV, put an apostrophe before cells that start with =, +, - or @."
_ESCAPED = (
    "Each now starts with an apostrophe, which probeworthy takes off on reading. "
    "For other programs, use --no-escape-formulas or another format."
)


@expand_option_groups()
def typos(
    paths: DataPaths = None,
    *,
    family: Annotated[str, typer.Option(metavar="NAME", help=_FAMILY_HELP)] = "bundle",
    seed: Seed = 0,
    out: Annotated[Path | None, typer.Option(dir_okay=False, help=_OUT_HELP)] = None,
    escape_formulas: Annotated[bool, typer.Option(help=_ESCAPE_HELP)] = True,
    columns: ColumnOptions,
) -> None:
    """Write a copy of the data with typos in it."""
    make_edits = get_family(family)
    reject_output_over_input([out] if out else [], paths or None)
    examples = columns.load(paths)
    perturbed = [[perturb(text, make_edits, seed=seed) for text in row.texts] for row in examples]
    copies = [
        row.with_texts(turn.text for turn in turns)
        for row, turns in zip(examples, perturbed, strict=True)
    ]
    if out is None:
        sys.stdout.writelines(format_json_lines(copies))
    elif formula_count := write_data(copies, out, escape=escape_formulas):
        outcome = _ESCAPED if escape_formulas else f"Import {out} there as text."
        typer.echo(
            f"Warning: {formula_count:,} row(s) have a cell that starts with =, +, - or @, which a "
            f"spreadsheet may run as a formula. {outcome}",
            err=True,
        )
    counts = coverage(perturbed)
    typer.echo(
        f"{family}: changed {counts.changed:,} of {counts.rows:,} row(s); "
        f"{counts.mean_edits:.2f} edits a row on average, {counts.max_edits:,} at most.",
        err=True,
    )
