"""`probeworthy compare`: what a new version of a probe gains and loses."""

__lazy_modules__ = ["probeworthy.studies.compare.api"]

from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from probeworthy.cli import data_options as d
from probeworthy.cli import model_options as m
from probeworthy.cli import options as o
from probeworthy.cli.groups import expand_option_groups
from probeworthy.cli.output import STUDY_FILES, check_output_directory, publish_study
from probeworthy.cli.probe_arguments import is_probe_set, list_probe_names, load_probe_argument
from probeworthy.data.concepts import load_concepts
from probeworthy.data.notices import add_concept_context, format_values
from probeworthy.studies.compare.api import compare as compare_probes
from probeworthy.utils.errors import InputError
from probeworthy.utils.text import sanitize_text

_NEW_MODEL = o.make_option_factory("Model")("Likewise for NEW, if it has another model than OLD.")


@expand_option_groups()
def compare(
    old: Annotated[
        Path, typer.Argument(metavar="OLD", help="The probe in use, or a directory of probes.")
    ],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The candidate, likewise.")],
    paths: Annotated[list[Path], typer.Argument(metavar="DATA...", help="Labelled rows.")],
    *,
    out: o.Out = o.OUT / "compare",
    no_quotes: o.NoQuotes = False,
    model: m.ProbeModel = None,
    new_model: Annotated[str | None, _NEW_MODEL] = None,
    loading: m.LoadingOptions,
    columns: d.ColumnOptions,
) -> None:
    """Compare two probes row by row and by source. Exit with 1 if NEW is significantly worse."""
    if is_probe_set(old) != is_probe_set(new):
        raise InputError("OLD and NEW must both be a probe, or both a directory of probes.")
    if names := list_probe_names(old):
        concepts = columns.get_concepts(names)
        examples = load_concepts(paths, concepts, labels="optional", **columns.shared)
    else:
        examples = {"": columns.load(paths)}
    files = [str(Path(name, file)) for name in examples for file in (*STUDY_FILES, "rows.csv")]
    check_output_directory(out, "compare", files)
    old_probes, new_probes = load_probe_argument(old), load_probe_argument(new)
    if missing := [name for name in old_probes if name not in new_probes]:
        raise InputError(f"{new} has no probe {format_values(missing)}, which {old} has.")
    if added := [name for name in new_probes if name not in old_probes]:
        typer.echo(f"Not compared, since {old} lacks it: {format_values(added)}.", err=True)
    load_model, studies = cache(loading.load), {}
    for name, old_probe in old_probes.items():
        new_name = new_probes[name].model.name
        new_name = new_model or (new_name if new_name != old_probe.model.name else "")
        with add_concept_context(name):
            studies[name] = compare_probes(
                old_probe,
                new_probes[name],
                examples[name],
                load_model(model or old_probe.model.name),
                load_model(new_name) if new_name else None,
            )
    for name, study in studies.items():
        if name:
            typer.secho(sanitize_text(name), bold=True)
        publish_study(study, out / name, no_quotes=no_quotes)
        typer.echo(f"Rows:   {out / name / 'rows.csv'}")
    if any(study.results.regression for study in studies.values()):
        raise typer.Exit(1)
