"""`probeworthy reproduce`: a paper's experiment, beside the paper's figures."""

__lazy_modules__ = [
    "probeworthy.studies.reproduce.recipe",
    "probeworthy.studies.reproduce.report",
    "probeworthy.studies.reproduce.running",
]

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from probeworthy.cli import data_options as d
from probeworthy.cli import model_options as m
from probeworthy.cli import options as o
from probeworthy.cli.groups import expand_option_groups
from probeworthy.cli.output import check_output_directory
from probeworthy.studies.reproduce.recipe import get_recipe, load_recipes
from probeworthy.studies.reproduce.report import render_comparison_summary
from probeworthy.studies.reproduce.running import reproduce as run_recipe
from probeworthy.utils.errors import InputError

_scale, _data = map(o.make_option_factory, ("Scaling down", "Data"))
_SET = "Change one of the recipe's settings. May be repeated."


@expand_option_groups()
def reproduce(
    name: Annotated[
        str | None, typer.Argument(help="A recipe. Without one, all are listed.")
    ] = None,
    *,
    out: Annotated[
        Path | None,
        typer.Option(file_okay=False, metavar="DIR", show_default=str(o.OUT / "reproduce/NAME")),
    ] = None,
    no_quotes: o.NoQuotes = False,
    model: Annotated[str | None, _scale("A model in place of the paper's.")] = None,
    size: Annotated[float, _scale("A fraction of the paper's rows, steps and seeds.")] = 1,
    changes: Annotated[list[str] | None, _scale(_SET, "--set", metavar="KEY=VALUE")] = None,
    data: Annotated[list[Path] | None, _data("Data in place of the paper's; repeatable.")] = None,
    sources: Annotated[Path | None, _data("A directory of local copies of its sources.")] = None,
    skip: Annotated[list[str] | None, _data("A source to leave out; repeatable.")] = None,
    ignore_columns: d.IgnoreColumns = None,
    judge: o.Judge = None,
    judge_url: o.JudgeUrl = None,
    loading: m.LoadingOptions,
) -> None:
    """Run one of the papers' experiments, and print its figures beside the published ones."""
    if name is None:
        table = Table("Recipe", "Paper", "Covers", box=None)
        for recipe_name, recipe in load_recipes().items():
            table.add_row(recipe_name, recipe.paper, recipe.about)
        Console().print(table)
        return
    get_recipe(name)
    settings, out = dict(map(_parse_setting, changes or ())), out or o.OUT / "reproduce" / name
    check_output_directory(out)

    comparison = run_recipe(
        name,
        out,
        model=model,
        size=size,
        changes=settings,
        data=data or None,
        ignore_columns=ignore_columns or (),
        sources=sources,
        skip=skip or (),
        judge=loading.create_judge(judge, judge_url),
        quotes=not no_quotes,
        **asdict(loading),
    )
    Console().print(render_comparison_summary(comparison))
    for report in comparison.reports:
        typer.echo(f"Report: {report}")


def _parse_setting(text: str) -> tuple[str, Any]:
    """A number or a list is written as JSON, and anything else is a string."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, not {text!r}.")
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value
