"""`probeworthy import`: linear weights from another library, as a saved probe."""

__lazy_modules__ = [
    "probeworthy.probes",
    "probeworthy.probes.importing",
    "probeworthy.probes.positions",
]

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from probeworthy.cli import model_options as m
from probeworthy.cli import options as o
from probeworthy.cli.groups import expand_option_groups
from probeworthy.cli.output import check_output_directory, list_probe_files
from probeworthy.probes import Probe
from probeworthy.probes.importing import read_arrays
from probeworthy.probes.positions import describe_spec
from probeworthy.utils.errors import InputError

_make_option = o.make_option_factory("What the weights read")
_WEIGHTS = "A .json, .npz or .safetensors file: weight, and any bias, mean, scale and threshold."
_POSITION = "Where the tokens end. generation_prompt is add_generation_prompt=True."
_REFERENCE = (
    "A .json or .npz file with at least 4 `texts`, and your own `states` or `logits` of them. "
    "The layer, position and pooling that reproduce them are found."
)


@expand_option_groups()
def import_probe(
    weights: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help=_WEIGHTS)],
    *,
    out: o.Out = o.OUT,
    layer: Annotated[
        int | None, _make_option("The block to read, from 0: the index in hidden_states, minus 1.")
    ] = None,
    position: Annotated[
        Literal["end_of_turn", "generation_prompt", "end_of_template", "end_of_text"] | None,
        _make_option(_POSITION),
    ] = None,
    pooling: Annotated[
        Literal["last", "mean"] | None,
        _make_option("The last of those tokens, or their mean.", show_default="last"),
    ] = None,
    reference: Annotated[Path | None, _make_option(_REFERENCE, exists=True, dir_okay=False)] = None,
    model: m.ModelName,
    rendering_options: m.RenderingOptions,
    loading: m.LoadingOptions,
) -> None:
    """Save another library's linear classifier as a probe that reads what it was fitted on."""
    if not reference and (layer is None or position is None):
        raise InputError("Say what the weights read: give --reference, or --layer and --position.")
    check_output_directory(out, "import", list_probe_files())
    rendering, arrays = rendering_options.build_rendering(), _read_reference(reference)
    probe = Probe.from_linear(
        read_arrays(weights),
        loading.load(model),
        layer=layer,
        position=position,
        pooling=pooling,
        rendering=rendering,
        **arrays,
    )
    probe.save(out / "probe")
    typer.echo(f"Reads: {describe_spec(probe.spec)}")
    typer.echo(f"Probe: {out / 'probe'} (test it with `probeworthy audit DATA --probe`)")


def _read_reference(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    arrays = read_arrays(path)
    if not isinstance(arrays, dict) or set(arrays) not in (
        {"texts", "states"},
        {"texts", "logits"},
    ):
        raise InputError(f"{path} must hold `texts`, and either `states` or `logits`.")
    return arrays
