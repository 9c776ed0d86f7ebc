"""Rows with their scores, for CSV files and data frames, and their text for reports."""

__lazy_modules__ = ["pandas"]

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from probeworthy.data import Example, to_record
from probeworthy.data.segments import Segmentation, list_segments
from probeworthy.data.writing import write_rows

_EXCERPT_CHARACTERS = 600


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """Examples, and columns such as `score` with one value for each."""

    examples: Sequence[Example]
    columns: Mapping[str, Collection[Any]]

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self | None:
        """Return the rows of all `parts`, or None if there are no rows."""
        if not (examples := [example for part in parts for example in part.examples]):
            return None
        return cls(
            examples, {k: [x for p in parts for x in p.columns[k]] for k in parts[0].columns}
        )

    def to_frame(self, *, include_text: bool) -> pd.DataFrame:
        frame = pd.DataFrame(map(to_record, self.examples)).assign(**self.columns)  # type: ignore[arg-type]
        return frame if include_text else frame.drop(columns=["text", "messages"], errors="ignore")

    def write_csv(self, path: Path, *, include_text: bool) -> None:
        write_rows(path, self.examples, self.columns, include_text)


def format_excerpt(example: Example) -> str:
    """Return the text of all turns and tool calls, without its middle if it is long."""
    segments = list_segments(example, Segmentation())
    text = "\n".join(f"{s.role}: {s.text}" for s in segments) if segments[1:] else example.text
    half = _EXCERPT_CHARACTERS // 2
    return text if len(text) <= _EXCERPT_CHARACTERS else f"{text[:half]} […] {text[-half:]}"
