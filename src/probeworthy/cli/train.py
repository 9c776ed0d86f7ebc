"""`probeworthy train`: a probe for each concept, without an audit."""

__lazy_modules__ = ["probeworthy.training", "probeworthy.training.concepts"]

from typing import Annotated

import typer

from probeworthy.cli import data_options as d
from probeworthy.cli import model_options as m
from probeworthy.cli import options as o
from probeworthy.cli.datasets import load_datasets
from probeworthy.cli.groups import expand_option_groups
from probeworthy.cli.output import (
    check_output_directory,
    format_certificate,
    list_probe_files,
    publish_probes,
)
from probeworthy.cli.training_options import BenignData, TrainingOptions
from probeworthy.training import train as train_probe
from probeworthy.training.concepts import train_concepts
from probeworthy.utils import defaults

_TYPOS = "A family that hardened trains on and the threshold covers, or none. May be repeated."


@expand_option_groups()
def train(
    paths: d.DataPaths = None,
    *,
    out: o.Out = o.OUT,
    head: Annotated[str, typer.Option(help=f"The probe. {o.HEAD_HELP}")] = defaults.HARDENED,
    typos: Annotated[
        list[str] | None, typer.Option(help=_TYPOS, show_default=", ".join(defaults.TYPOS))
    ] = None,
    benign_data: BenignData = None,
    training: TrainingOptions,
    model: m.ModelName = defaults.MODEL,
    layer: m.Layer = None,
    rendering_options: m.RenderingOptions,
    cluster_options: m.ClusterOptions,
    columns: d.ColumnOptions,
) -> None:
    """Train a probe for each concept and set its threshold, without testing it."""
    concepts = columns.get_concepts()
    keywords = load_datasets(
        columns, concepts, paths, benign_data, label_scope=training.label_scope
    )
    check_output_directory(out, "train", ["probes"] if concepts else list_probe_files())
    keywords |= {"head": head, "layer": layer, "typos": typos or defaults.TYPOS}
    keywords |= {"rendering": rendering_options.build_rendering(), **training.build_keywords()}
    with cluster_options.open(model) as loaded_model:
        if concepts:
            by_name = train_concepts(model=loaded_model, **keywords)
            publish_probes(by_name, out / "probes")
            probes = {out / "probes" / name: probe for name, probe in by_name.items()}
        else:
            probes = {out / "probe": train_probe(model=loaded_model, **keywords)}
            probes[out / "probe"].save(out / "probe")
    for directory, probe in probes.items():
        typer.echo(format_certificate(probe.threshold), err=True)
        typer.echo(f"Probe: {directory} ({probe.label})")
