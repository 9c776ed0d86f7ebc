"""What is known of each source. The entries are in catalogue.toml."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Source:
    """Where a source is kept, and how one of its rows becomes a labelled prompt."""

    title: str
    """Its name in the paper's Table 10."""
    cap: int
    """How many rows the paper has of it."""
    repository: str | None = None
    access: Literal["hub", "clone", "export"] = "hub"
    """Read from the Hub, from a clone of a GitHub repository, or only from the user's own file."""
    export_reason: str = ""

    subsets: tuple[str, ...] = ()
    split: str = "train"
    files: tuple[str, ...] = ()
    """Those of a clone that are read."""
    head: int | None = None
    """If set, only so many rows from the start are read, and the sample is drawn from them."""
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Further arguments of `datasets.load_dataset`."""

    turns: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    """Each role's paragraphs, with {columns} to fill in. One with only blank columns is omitted."""
    conversation: str | None = None
    """A column of turns, which follow those."""
    group: str | None = None

    label: int | str
    """The class of every row, or the column that holds one of the values below."""
    positive: tuple[str, ...] = ("1",)
    benign: tuple[str, ...] = ("0",)
    excluded: tuple[str, ...] = ()


def _freeze_value(value: Any) -> Any:
    if isinstance(value, dict):
        return MappingProxyType({key: _freeze_value(item) for key, item in value.items()})
    return tuple(value) if isinstance(value, list) else value


_ENTRIES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
SOURCES: Mapping[str, Source] = MappingProxyType(
    {name: Source(**_freeze_value(entry)) for name, entry in _ENTRIES.items()}
)
