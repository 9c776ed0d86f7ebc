"""The argument and options of every command that reads data."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from probeworthy.cli.options import make_option_factory
from probeworthy.data import Data, Example, load_data
from probeworthy.data.concepts import name_concepts
from probeworthy.data.notices import format_values
from probeworthy.data.options import LabelUse
from probeworthy.utils.errors import InputError

_option = make_option_factory("Data")
_TEXT = "Column or JMESPath of the texts or conversations."
_LABEL = "Column or JMESPath of the labels. For several concepts, repeat it."
_SOURCE = "Column or JMESPath that names each row's source. Default: the file."
_GROUP = "Column or JMESPath that ties rows which must stay on one side of a split."
_IGNORE = "Column to leave unread, whatever its name. May be repeated."
_POSITIVE = "The label to detect; all others are benign. May be repeated."

_ROWS_PATH = "JMESPath of the rows within each file, such as results.items."
_SKIP = "Skip rows that cannot be read or have no clear label, and list them on stderr."

DataPaths = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[DATA]...",
        help="CSV, TSV, JSON, JSON Lines, YAML, Parquet, Excel, Inspect or text files, directories "
        "of them, or hf://NAME:SUBSET@SPLIT, or just hf://NAME. "
        "Default: the packaged example set.",
        show_default=False,
    ),
]
IgnoreColumns = Annotated[list[str] | None, _option(_IGNORE, "--ignore-column")]

LABELLING = ("label_columns", "source_column", "group_column", "positive")
"""The options that a command omits if it reads only the texts."""


@dataclass(frozen=True)
class ColumnOptions:
    """How to read the rows. The fields are keywords of `load_data` or `load_concepts`."""

    text_column: Annotated[str | None, _option(_TEXT)] = None
    label_columns: Annotated[list[str] | None, _option(_LABEL, "--label-column")] = None
    source_column: Annotated[str | None, _option(_SOURCE)] = None
    group_column: Annotated[str | None, _option(_GROUP)] = None
    ignore_columns: IgnoreColumns = None
    positive: Annotated[list[str] | None, _option(_POSITIVE)] = None
    rows_path: Annotated[str | None, _option(_ROWS_PATH, metavar="PATH")] = None
    skip_invalid_rows: Annotated[bool, _option(_SKIP, "--skip-invalid-rows")] = False

    @property
    def shared(self) -> dict[str, Any]:
        """The options that the user set, other than the label columns."""
        options = asdict(self) | {"label_columns": None}
        return {key: value for key, value in options.items() if value not in (None, [], False)}

    @property
    def provided(self) -> dict[str, Any]:
        """The options that the user set, for a command that reads one concept."""
        if len(columns := self.label_columns or []) > 1:
            raise InputError(f"Here --label-column takes one value, but was given {len(columns)}.")
        return self.shared | ({"label_column": columns[0]} if columns else {})

    def get_concepts(self, probe_names: Collection[str] = ()) -> dict[str, str]:
        """Return each concept's label column, or nothing unless there are several concepts.

        With `probe_names`, those are the concepts, and each one's default column is its name.
        """
        columns = self.label_columns or []
        if not probe_names:
            return name_concepts(columns) if columns[1:] else {}
        concepts = name_concepts(columns) if columns else {}
        if unknown := [name for name in concepts if name not in probe_names]:
            raise InputError(
                f"--label-column names the concept {format_values(unknown)}, but the probes are "
                f"{format_values(probe_names)}."
            )
        return {name: concepts.get(name, name) for name in probe_names}

    def load(self, data: Data | None, labels: LabelUse = "optional") -> list[Example]:
        return load_data(data or None, labels=labels, **self.provided)
