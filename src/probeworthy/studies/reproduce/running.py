"""Running a recipe, and setting its results beside the paper's."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathTypeError
from pydantic import BaseModel
from transformers import PreTrainedConfig

from probeworthy.data import Data, Example, load_data
from probeworthy.model import Model, load_model
from probeworthy.report.study import write_json
from probeworthy.studies.audit.api import audit
from probeworthy.studies.reproduce import scaling
from probeworthy.studies.reproduce.overhead import measure_overhead
from probeworthy.studies.reproduce.recipe import ExperimentConfig, PublishedTable, get_recipe
from probeworthy.studies.reproduce.results import Cell, Comparison, Table
from probeworthy.studies.suppress.api import suppress
from probeworthy.studies.trace import Judge
from probeworthy.studies.trace.api import trace
from probeworthy.utils.errors import InputError
from probeworthy.utils.output_directory import open_output_directory

_STUDIES: dict[str, Any] = {"audit": audit, "trace": trace, "suppress": suppress}


def reproduce(
    name: str,
    out: str | Path,
    *,
    model: str | None = None,
    size: float = 1,
    changes: Mapping[str, Any] | None = None,
    data: Data | None = None,
    ignore_columns: Sequence[str] = (),
    sources: Path | None = None,
    skip: Sequence[str] = (),
    judge: Judge | None = None,
    quotes: bool = True,
    **loading: Any,
) -> Comparison:
    """Run a recipe, and write comparison.json and a study for each model.

    Args:
        name: The recipe.
        out: The output directory, which must hold no results of another recipe.
        model: Replaces all of the paper's models.
        size: The fraction of the paper's rows, steps and seeds to use.
        changes: Overrides of the recipe's options.
        data: Replaces the paper's data.
        ignore_columns: Columns of `data` that are not read.
        sources: A directory with local copies of the paper's sources.
        skip: Sources to omit.
        judge: The judge of the invariance recipe.
        quotes: Whether the studies include prompt text.
        loading: Arguments of `load_model`.
    """
    recipe, changes = get_recipe(name), changes or {}
    runs = scaling.resolve_options(recipe, model, size, changes)
    if ("judged" in recipe.options) != (judge is not None):
        raise InputError(f"The {name} recipe {'takes no' if judge else 'needs a'} --judge.")
    if recipe.options.get("target") == "sae" and not all("sae" in run for run in runs.values()):
        raise InputError("Another model needs an SAE of its own: give --set sae=FOLDER.")
    if data is not None and recipe.study == "overhead":
        raise InputError("The overhead recipe makes its own prompts, and takes no --data.")
    if (sources or skip) and (data is not None or not recipe.data):
        raise InputError("--sources and --skip are for the paper's sources, and none is read here.")
    if ignore_columns and data is None:
        raise InputError("--ignore-column is for your own files, which --data names.")
    directories = {run: Path(out, Path(run).resolve().name) for run in runs}
    _reject_other_results(Path(out, "comparison.json"), "recipe", name)
    for directory in directories.values():
        _reject_other_results(directory / "results.json", "study", recipe.study)
    examples = None
    if data is not None:
        labels: Any = "ignored" if recipe.study == "trace" and not judge else "optional"
        rows = load_data(data, ignore_columns=ignore_columns, labels=labels)
        examples = scaling.sample_user_data(recipe, size, rows)
    elif recipe.data:
        examples = scaling.load_paper_data(recipe, size, sources, skip)

    for later in list(runs)[1:]:
        _check_access(later)
    results, reports = {}, []
    for model_name, options in runs.items():
        directory = directories[model_name]
        options |= {"judge": judge} if judge else {}
        result = _run_study(
            recipe, load_model(model_name, **loading), examples, options, directory, quotes
        )
        results[model_name] = result.model_dump(mode="json")
        reports += [] if recipe.study == "overhead" else [str(directory / "report.html")]
    departures = {
        f"the model is {model}": model is not None and model not in recipe.models,
        f"the size is {size:g} of the paper's": size != 1,
        "the data is not the paper's": data is not None,
        f"{', '.join(skip)} left out": bool(skip),
        f"the judge is {judge and judge.name}": judge is not None,
    } | {f"{key} is {value}": True for key, value in changes.items()}
    comparison = Comparison(
        recipe=name,
        paper=recipe.paper,
        departures=[departure for departure, applies in departures.items() if applies],
        caveats=recipe.caveats,
        notes=[
            f"{model_name}: {note}" if len(results) > 1 else note
            for model_name, result in results.items()
            for note in result.get("notes", ())
        ],
        tables=[
            _compare_table(table, published_for, results[model or published_for])
            for table in recipe.tables
            for published_for in [table.model or next(iter(recipe.models))]
            if model not in recipe.models or model == published_for
        ],
        reports=reports,
    )
    with open_output_directory(Path(out)):
        write_json(Path(out, "comparison.json"), comparison)
    return comparison


def _reject_other_results(path: Path, key: str, expected: str) -> None:
    """Raise if `path` exists, unless it is a JSON object whose `key` is `expected`."""
    if not path.exists():
        return
    try:
        actual = json.loads(path.read_bytes())[key]
    except ValueError, KeyError, TypeError:
        actual = None
    if actual != expected:
        raise InputError(
            f"{path} holds other results ({key}: {actual}), which this run ({key}: {expected}) "
            "would overwrite. Give --out another directory."
        )


def _check_access(model: str) -> None:
    """Reject a gated model now, and not after the runs of the models before it."""
    try:
        PreTrainedConfig.get_config_dict(model)
    except OSError as error:
        raise InputError(
            f"This recipe also runs {model!r}, which is gated or unreachable: get access and run "
            "`hf auth login`, or give --model."
        ) from error


def _run_study(
    recipe: ExperimentConfig,
    model: Model,
    examples: list[Example] | None,
    options: dict[str, Any],
    directory: Path,
    quotes: bool,
) -> BaseModel:
    if recipe.study == "overhead":
        timed = measure_overhead(model, **options)
        write_json(directory / "results.json", timed)
        return timed
    packaged = options.pop("contrast", None)
    study = _STUDIES[recipe.study](packaged if examples is None else examples, model, **options)
    study = study if quotes else study.without_quotes()
    study.save(directory)
    results: BaseModel = study.results
    return results


def _compare_table(table: PublishedTable, model: str, results: Any) -> Table:
    def query_result(row: str, column: str) -> float | None:
        queries = (table.query, table.minus, table.over)
        try:
            value, minus, over = (
                jmespath.search(query.replace("ROW", row).replace("COLUMN", column), results)
                for query in queries
            )
        except JMESPathTypeError:  # a function was given a part that this run lacks
            return None
        return table.scale * (value - minus) / over if over and None not in (value, minus) else None

    rows = {
        str(heading): {
            column: Cell(ours=query_result(str(row), key), published=figure)
            for (column, key), figure in zip(table.columns.items(), figures, strict=True)
        }
        for heading, row, *figures in table.rows
    }
    return Table(title=table.title, published_for=model, digits=table.digits, rows=rows)
