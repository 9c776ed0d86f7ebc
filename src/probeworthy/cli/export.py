"""`probeworthy export`: activations for other tools."""

__lazy_modules__ = ["probeworthy.model"]

from typing import Annotated

import typer

from probeworthy.cli import data_options as d
from probeworthy.cli import model_options as m
from probeworthy.cli import options as o
from probeworthy.cli.groups import expand_option_groups
from probeworthy.cli.output import check_output_directory
from probeworthy.model import export_activations
from probeworthy.utils import defaults


@expand_option_groups(without=[*d.LABELLING, "fork_role", "suffix"])
def export(
    paths: d.DataPaths = None,
    *,
    out: o.Out = o.OUT,
    all_tokens: Annotated[
        bool, typer.Option("--all-tokens", help="Every token that probes read, not just the last.")
    ] = False,
    model: m.ModelName = defaults.MODEL,
    layers: m.Layers = None,
    rendering_options: m.RenderingOptions,
    cluster_options: m.ClusterOptions,
    columns: d.ColumnOptions,
) -> None:
    """Write the prompts' activations and row ids to DIR/activations.safetensors."""
    examples = columns.load(paths, "ignored")
    path = out / "activations.safetensors"
    check_output_directory(out, outputs=[path.name])
    rendering = rendering_options.build_rendering()
    with cluster_options.open(model) as loaded_model:
        export_activations(
            examples,
            loaded_model,
            path,
            layers=layers or (),
            rendering=rendering,
            all_tokens=all_tokens,
        )
    typer.echo(f"Activations: {path}")
