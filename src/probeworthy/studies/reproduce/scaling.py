"""A recipe at the user's size: the options of each run, and its data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from random import Random
from typing import Any

from probeworthy.data import SOURCES, Example, load_sources
from probeworthy.studies.reproduce.recipe import ExperimentConfig
from probeworthy.utils.errors import InputError

_MIN_ROWS = 10


def resolve_options(
    recipe: ExperimentConfig, model: str | None, size: float, changes: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Return each model's options. If `model` is given, it replaces all of the paper's."""
    if not 0 < size <= 1:
        raise InputError(f"size is a fraction of the paper's, and must be in (0, 1]; got {size}.")
    known = {
        key: value
        for model_options in recipe.models.values()
        for key, value in model_options.items()
    }
    known |= recipe.options
    for key, value in changes.items():
        if key not in known:
            raise InputError(f"This recipe has no setting {key!r}. It has {', '.join(known)}.")
        if _get_type_signature(value) != _get_type_signature(known[key]):
            raise InputError(f"{key} takes a value like {known[key]!r}, not {value!r}.")

    def scale_options(options: dict[str, Any]) -> dict[str, Any]:
        smaller = {key: max(round(size * options[key]), low) for key, low in recipe.least.items()}
        return {**options, **smaller, **changes}

    models = recipe.models if model is None else {model: recipe.models.get(model, {})}
    return {
        name: scale_options(recipe.options | model_options)
        for name, model_options in models.items()
    }


def load_paper_data(
    recipe: ExperimentConfig, size: float, directory: Path | None, skip: Sequence[str]
) -> list[Example]:
    examples = []
    for sample in recipe.data:
        if sample.sources and len(recipe.data) > 1 and set(sample.sources) <= set(skip):
            continue
        rows = _scale_row_count(sample.rows, size)
        max_rows = None if sample.words else rows
        try:
            loaded = load_sources(sample.sources, folder=directory, rows=max_rows, skip=skip)
        except InputError as error:
            options = "Here FOLDER is --sources, --skip leaves one out, and --data replaces all."
            raise InputError(f"{error} {options}") from error
        if words := sample.words:
            loaded = [row for row in loaded if words[0] <= len(row.text.split()) <= words[1]]
        limits = {
            name: min(rows, _scale_row_count(source.cap, size)) for name, source in SOURCES.items()
        }
        examples += _limit_rows_per_source(loaded, limits.__getitem__)
    return examples


def sample_user_data(
    recipe: ExperimentConfig, size: float, examples: Sequence[Example]
) -> list[Example]:
    """Limit each source of `examples` to the recipe's total row count."""
    max_rows = sum(_scale_row_count(sample.rows, size) for sample in recipe.data)
    return _limit_rows_per_source(examples, lambda _: max_rows or len(examples))


def _scale_row_count(rows: int, size: float) -> int:
    return max(round(size * rows), _MIN_ROWS)


def _limit_rows_per_source(
    examples: Iterable[Example], max_rows: Callable[[str], int]
) -> list[Example]:
    by_source: dict[str, list[Example]] = {}
    for example in examples:
        by_source.setdefault(example.source, []).append(example)
    return [
        rows[row]
        for source, rows in by_source.items()
        for row in sorted(Random(0).sample(range(len(rows)), min(max_rows(source), len(rows))))
    ]


def _get_type_signature(value: Any) -> object:
    return {type(item) for item in value} if isinstance(value, list) else type(value)
