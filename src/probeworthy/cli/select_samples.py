"""`probeworthy select-samples`: the rows of unlabelled traffic that are most worth labelling."""

__lazy_modules__ = ["probeworthy.studies.select_samples.api"]

from pathlib import Path
from typing import Annotated

import typer

from probeworthy.cli import data_options as d
from probeworthy.cli import model_options as m
from probeworthy.cli import options as o
from probeworthy.cli.groups import expand_option_groups
from probeworthy.cli.output import check_output_directory
from probeworthy.cli.probe_arguments import load_probe_argument
from probeworthy.studies.select_samples.api import select_samples as select_rows
from probeworthy.utils.errors import InputError

_DEFAULT_NAME = "samples.csv"
_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".parquet")
_OUT = f"A file ({', '.join(_SUFFIXES)}), or a directory for {_DEFAULT_NAME}."


@expand_option_groups(without=["label_columns", "positive"])
def select_samples(
    probe_directory: o.ProbeDirectory,
    paths: Annotated[list[Path], typer.Argument(metavar="DATA...", help="Unlabelled traffic.")],
    *,
    sample_count: Annotated[int, typer.Option(min=1, metavar="N", help="Rows to select.")] = 100,
    out: Annotated[Path, typer.Option(metavar="PATH", help=_OUT)] = o.OUT / _DEFAULT_NAME,
    seed: o.Seed = 0,
    model: m.ProbeModel = None,
    loading: m.LoadingOptions,
    columns: d.ColumnOptions,
) -> None:
    """Write the rows most worth labelling: near the threshold, and unlike each other."""
    path = out / _DEFAULT_NAME if out.is_dir() or not out.suffix else out
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path} has no known extension; end it with {', '.join(_SUFFIXES)}.")
    examples = columns.load(paths, "ignored")
    check_output_directory(path.parent, outputs=[path.name])
    probes = load_probe_argument(probe_directory)
    loaded_model = loading.load(model or next(iter(probes.values())).model.name)
    selection = select_rows(
        probes.get("", probes), examples, loaded_model, sample_count=sample_count, seed=seed
    )
    selection.save(path)
    typer.echo(
        f"Selected {len(selection.examples):,} of {len(examples):,} rows. Skipped "
        f"{selection.training_row_count:,} that the probe was trained on, and "
        f"{selection.duplicate_count:,} duplicate(s)."
    )
    typer.echo(f"Samples: {path} (fill in its label column, then give it to `audit` as DATA)")
