"""The options that say how data is read."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from probeworthy.data.segments import LabelScope

type LabelUse = Literal["required", "optional", "ignored", "benign"]
type PositiveLabels = str | float | Iterable[str | float]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keyword arguments of `load_data`, which documents them, and `concept`."""

    text_column: str | None = None
    label_column: str | None = None
    source_column: str | None = None
    group_column: str | None = None
    ignore_columns: Collection[str] = ()
    positive: PositiveLabels | None = None
    rows_path: str | None = None
    skip_invalid_rows: bool = False
    labels: LabelUse = "optional"
    label_scope: LabelScope | None = None
    concept: str | None = None
    """Set if `label_column` is one of several. A row without that label is then omitted."""

    def __post_init__(self) -> None:
        if isinstance(self.ignore_columns, str):
            object.__setattr__(self, "ignore_columns", [self.ignore_columns])
