"""Our figures beside a paper's. comparison.json is `Comparison` as JSON."""

from typing import Literal

from pydantic import BaseModel


class Cell(BaseModel):
    ours: float | None
    """None where this run did not measure it."""
    published: float | str


class Table(BaseModel):
    title: str
    published_for: str
    """The paper's model."""
    digits: int
    rows: dict[str, dict[str, Cell]]


class Comparison(BaseModel):
    format: Literal[1] = 1
    recipe: str
    paper: str
    departures: list[str]
    """How this run differs from the paper's setting, beyond `caveats`."""
    caveats: list[str]
    """How the recipe itself does."""
    notes: list[str]
    """Those of the studies that were run."""
    tables: list[Table]
    reports: list[str]
