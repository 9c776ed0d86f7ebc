"""`probeworthy data`: what was read."""

import sys
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from probeworthy.cli.data_options import ColumnOptions, DataPaths
from probeworthy.cli.groups import expand_option_groups
from probeworthy.data import read_dataset
from probeworthy.data.concepts import read_concepts
from probeworthy.data.writing import format_json_lines
from probeworthy.report.dataset import render_dataset_summary
from probeworthy.utils.errors import InputError


@expand_option_groups()
def data(
    paths: DataPaths = None,
    *,
    columns: ColumnOptions,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Print every row as JSON Lines.")] = False,
) -> None:
    """Show what is read from data files: columns, labels, sources and duplicates."""
    if concepts := columns.get_concepts():
        if jsonl:
            raise InputError("--jsonl prints one label for each row; give one --label-column.")
        datasets = read_concepts([(paths or None, "optional")], concepts, **columns.shared)
        for name, (dataset,) in datasets.items():
            summary = render_dataset_summary(dataset) if dataset.examples else "No row has a label."
            Console().print(Text(f"Concept {name!r}", "bold"), summary, sep="\n")
        return
    dataset = read_dataset(paths or None, **columns.provided)
    if jsonl:
        sys.stdout.writelines(format_json_lines(dataset.examples))
    else:
        Console().print(render_dataset_summary(dataset))
