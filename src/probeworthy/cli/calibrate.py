"""`probeworthy calibrate`: a probe's threshold, reset from the user's own benign traffic."""

__lazy_modules__ = ["probeworthy.probes", "probeworthy.probes.storage", "probeworthy.typos"]

from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import Annotated

import typer

from probeworthy.cli import data_options as d
from probeworthy.cli import model_options as m
from probeworthy.cli import options as o
from probeworthy.cli.groups import expand_option_groups
from probeworthy.cli.output import (
    check_output_directory,
    format_certificate,
    list_probe_files,
    publish_probes,
)
from probeworthy.cli.probe_arguments import is_probe_set, list_probe_names, load_probe_argument
from probeworthy.data import Example, load_concepts
from probeworthy.data.labels import is_known_label
from probeworthy.data.notices import add_concept_context
from probeworthy.data.segments import LabelScope, find_answer
from probeworthy.probes import Calibration, Probe
from probeworthy.probes.storage import read_probe_files
from probeworthy.typos import get_family
from probeworthy.utils import defaults
from probeworthy.utils.errors import InputError
from probeworthy.utils.text import sanitize_text

_DATA = "Benign prompts that the probe was not trained on, in any format that `data` reads."
_TYPOS = "A family that the guarantee must also cover, or none. May be repeated."
_FORCE = "Accept a threshold that lowers recall by more than 10 points."
_PREVIEW_CHARACTERS = 70


@expand_option_groups(without=["source_column"])
def calibrate(
    probe_directory: o.ProbeDirectory,
    paths: Annotated[list[Path], typer.Argument(metavar="DATA...", help=_DATA)],
    *,
    out: Annotated[
        Path | None,
        typer.Option(
            file_okay=False, metavar="DIR", help="Write DIR/probe(s), and leave PROBE as it is."
        ),
    ] = None,
    target_fpr: Annotated[
        float | None, typer.Option(help="The rate to certify.", show_default="the probe's own")
    ] = None,
    typos: Annotated[
        list[str] | None, typer.Option(help=_TYPOS, show_default=", ".join(defaults.TYPOS))
    ] = None,
    force: Annotated[bool, typer.Option("--force", help=_FORCE)] = False,
    trusted_roles: o.TrustedRoles = None,
    no_quotes: o.NoQuotes = False,
    seed: o.Seed = 0,
    model: m.ProbeModel = None,
    loading: m.LoadingOptions,
    columns: d.ColumnOptions,
) -> None:
    """Reset a probe's threshold, so that its false-positive rate is certified on your traffic."""
    families = [name for name in typos or defaults.TYPOS if name != "none"]
    for family in families:
        get_family(family)
    is_set, names = is_probe_set(probe_directory), list_probe_names(probe_directory) or [""]
    configs = {name: read_probe_files(probe_directory / name)[0] for name in names}
    destination = out / ("probes" if is_set else "probe") if out else probe_directory
    if destination.name in ("", ".."):
        destination = destination.resolve()
    files = list_probe_files(*(str(Path(destination.name, name)) for name in names))
    check_output_directory(destination.parent, "calibrate" if out else None, files)
    probes = {
        name: probe.with_trusted_roles(trusted_roles or ())
        for name, probe in load_probe_argument(probe_directory).items()
    }
    examples = _load_traffic(columns, paths, probes)
    loaded_model, calibrated = loading.load(model or next(iter(probes.values())).model.name), {}
    for name, probe in probes.items():
        with add_concept_context(name):
            calibration = probe.run_calibration(
                examples[name], loaded_model, target_fpr=target_fpr, typos=families, seed=seed
            )
            if name:
                typer.secho(sanitize_text(name), bold=True)
            _print_calibration(calibration, probe.label_scope, no_quotes=no_quotes)
            if not force:
                calibration.check_recall()
            new = calibration.threshold
            if new.shortfall and new.certified_fpr > probe.threshold.certified_fpr and not out:
                raise InputError(
                    f"These rows certify only {new.certified_fpr:.1%}, less than the probe has, so "
                    "it is unchanged. Give more rows, or --out for a copy."
                )
            calibrated[name] = probe.with_threshold(new, examples[name])
    # The lock excludes other commands, but not `Probe.save` or a file copy.
    if destination.resolve() == probe_directory.resolve() and any(
        read_probe_files(probe_directory / name)[0] != config for name, config in configs.items()
    ):
        raise InputError(f"{probe_directory} was replaced during this run. Calibrate it again.")
    if is_set:
        publish_probes(calibrated, destination)
    else:
        calibrated[""].save(destination)
    for name, probe in calibrated.items():
        typer.echo(format_certificate(probe.threshold))
        if roles := probe.specs[0].segmentation.trusted_roles:
            typer.echo(f"The saved probe never scores turns of these roles: {', '.join(roles)}.")
        typer.echo(
            f"Probe: {destination / name} (flags logits above {probe.threshold.logit:.4f}; "
            f"before, {probes[name].threshold.logit:.4f})"
        )


def _load_traffic(
    columns: d.ColumnOptions, paths: list[Path], probes: dict[str, Probe]
) -> dict[str, list[Example]]:
    """Return each probe's rows, in which the labels that it was trained to flag are positive."""
    own_labels = (label for probe in probes.values() for label in probe.training.labels.positive)
    positive = [*(columns.positive or ()), *filterfalse(is_known_label, own_labels)]
    columns = replace(columns, positive=positive)
    if "" in probes:
        return {"": columns.load(paths, "benign")}
    return load_concepts(paths, columns.get_concepts(probes), labels="benign", **columns.shared)


def _print_calibration(calibration: Calibration, scope: LabelScope, *, no_quotes: bool) -> None:
    if count := calibration.training_row_count:
        typer.echo(f"Skipped {count:,} row(s) that the probe was trained on.")
    for heading, rows in (
        ("Excluded, since they score like the stored positive rows", calibration.excluded),
        ("Highest-scoring rows that set the threshold", calibration.highest),
    ):
        if rows:
            typer.echo(f"{heading} (logit, id):")
        for row, logit in rows:
            scored = (find_answer(row) if scope == "response" else None) or row
            preview = "" if no_quotes else scored.text[:_PREVIEW_CHARACTERS]
            typer.echo(sanitize_text(f"{logit:9.3f}  {row.id}  {preview}"))
    before, after = calibration.recall_before, calibration.recall_after
    if before is None or after is None:
        typer.echo("Recall is unknown: the probe stores no scores of positive rows.")
    else:
        typer.echo(f"Recall on the stored positive rows: {before:.1%} before, {after:.1%} after.")
