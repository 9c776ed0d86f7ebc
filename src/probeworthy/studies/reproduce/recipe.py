"""The format of a recipe."""

import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from probeworthy.utils.errors import InputError

_DIRECTORY = Path(__file__).with_name("recipes")


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class DataSample(_Strict):
    """Up to `rows` rows of each of these catalogue sources, or of all."""

    sources: list[str] | None = None
    rows: int
    words: tuple[int, int] | None = None


class PublishedTable(_Strict):
    """One of a paper's tables, and where a study's results hold the same figures.

    `query`, `minus` and `over` are JMESPath, in which ROW and COLUMN stand for each cell's keys.
    """

    title: str
    model: str | None = None
    """By default, the recipe's first."""
    query: str = "ROW"
    minus: str = "`0`"
    over: str = "`1`"
    scale: float = 1
    digits: int = 2
    columns: dict[str, str] = {"": ""}
    """Each heading's key."""
    rows: list[list[str | float]]
    """A heading, its key, and the published figure of each column."""


class ExperimentConfig(_Strict):
    about: str
    paper: str
    study: Literal["audit", "trace", "suppress", "overhead"]
    caveats: list[str] = []
    data: list[DataSample] = []
    options: dict[str, Any]
    """The study's keyword arguments."""
    least: dict[str, int] = {}
    """The options that a smaller size scales down, with the minimum of each."""
    models: dict[str, dict[str, Any]]
    """Each of the paper's models, with the options that only make sense for it."""
    tables: list[PublishedTable]


def load_recipes() -> dict[str, ExperimentConfig]:
    """Every recipe by name, one paper after the other."""
    configs = {
        path.stem: ExperimentConfig.model_validate(tomllib.loads(path.read_text(encoding="utf-8")))
        for path in sorted(_DIRECTORY.glob("*.toml"))
    }
    return dict(sorted(configs.items(), key=lambda entry: entry[1].paper))


def get_recipe(name: str) -> ExperimentConfig:
    if name not in (known := load_recipes()):
        raise InputError(f"There is no recipe {name!r}. Choose from: {', '.join(known)}.")
    return known[name]
