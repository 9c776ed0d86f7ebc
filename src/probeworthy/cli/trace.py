"""`probeworthy trace`: how far one typo turns the state, and how fast that fades."""

__lazy_modules__ = ["probeworthy.studies.trace.api"]

from typing import Annotated

import typer

from probeworthy.cli import data_options as d
from probeworthy.cli import model_options as m
from probeworthy.cli import options as o
from probeworthy.cli.groups import expand_option_groups
from probeworthy.cli.output import check_output_directory, publish_study
from probeworthy.data import LONG_PROMPTS
from probeworthy.studies.trace.api import trace as run_trace
from probeworthy.studies.trace.api import trace_pair
from probeworthy.utils import defaults
from probeworthy.utils.errors import InputError

_behaviour = o.make_option_factory("Behaviour")
_LAYERS = "A block to read, from 0. May be repeated."
_PAIR = "Only draw a heat map of these two texts, as DIR/pair.html."


@expand_option_groups(without=["source_column", "group_column"])
def trace(
    paths: d.DataPaths = None,
    *,
    out: o.Out = o.OUT / "trace",
    no_quotes: o.NoQuotes = False,
    prompts: Annotated[
        int, typer.Option(min=2, help="The maximum number to trace.")
    ] = defaults.TRACE_PROMPTS,
    pair: Annotated[tuple[str, str] | None, typer.Option(help=_PAIR, metavar="CLEAN TYPED")] = None,
    seed: o.Seed = 0,
    judge: o.Judge = None,
    judge_url: o.JudgeUrl = None,
    judged: Annotated[int, _behaviour("Prompts to answer.", min=2)] = defaults.JUDGE_PROMPTS,
    answer_tokens: Annotated[int, _behaviour("Their length.", min=1)] = defaults.ANSWER_TOKENS,
    model: m.ModelName = defaults.SMALL_MODEL,
    layers: Annotated[
        list[int] | None,
        o.make_option_factory("Model")(_LAYERS, "--layer", show_default="four depths"),
    ] = None,
    rendering_options: m.RenderingOptions,
    loading: m.LoadingOptions,
    columns: d.ColumnOptions,
) -> None:
    """Measure how far one typo turns the model's state, and how fast that fades."""
    if pair and (paths or judge or layers or no_quotes):
        raise InputError(
            "--pair shows two texts at every layer: leave out DATA, --judge, --layer and "
            "--no-quotes."
        )
    examples = columns.load(paths or LONG_PROMPTS, "optional" if judge else "ignored")
    check_output_directory(out, "trace")

    rendering = rendering_options.build_rendering()
    loaded_judge = loading.create_judge(judge, judge_url)
    loaded_model = loading.load(model)
    if pair:
        trace_pair(*pair, loaded_model, rendering=rendering).save(out / "pair.html")
        typer.echo(f"Heat map: {out / 'pair.html'}")
        return
    study = run_trace(
        examples,
        loaded_model,
        layer=layers or None,
        prompts=prompts,
        rendering=rendering,
        judge=loaded_judge,
        judged=judged,
        answer_tokens=answer_tokens,
        seed=seed,
    )
    publish_study(study, out, no_quotes=no_quotes)
