"""Results that convert to a data frame, and display as that frame in a notebook."""

__lazy_modules__ = ["pandas"]

from abc import ABC, abstractmethod

import pandas as pd

from probeworthy.utils.text import sanitize_text

NO_MATH_CLASSES = "tex2jax_ignore mathjax_ignore"
"""Without these, Jupyter typesets any text between two dollar signs in HTML output."""

_MAX_ROWS = 20
_MAX_CELL_CHARACTERS = 200


class Tabular(ABC):
    """A result with `to_frame()`."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame: ...

    def _repr_html_(self) -> str:
        frame = self.to_frame()
        table = frame.to_html(
            formatters=dict.fromkeys(frame.select_dtypes(exclude="number"), _format_cell),
            float_format="{:.3f}".format,
            max_rows=_MAX_ROWS,
            show_dimensions=len(frame) > _MAX_ROWS,
            border=0,
        )
        return f'<div class="{NO_MATH_CLASSES}">{table}</div>'


class RecordList[Record](list[Record], Tabular):
    """A list of dataclass instances."""

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each item, and one column for each field."""
        return pd.DataFrame(map(vars, self))


def _format_cell(value: object) -> str:
    text = str(value)
    return sanitize_text(text[:_MAX_CELL_CHARACTERS]) + "…" * (len(text) > _MAX_CELL_CHARACTERS)
