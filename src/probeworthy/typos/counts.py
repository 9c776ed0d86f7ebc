"""Statistics of the edits that a family made in a data set."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import regex

from probeworthy.typos.edits import Perturbed

_NOT_SPELLING = regex.compile(r"[^\p{L}\p{M}\p{N}\p{Cf}]+")


@dataclass(frozen=True, slots=True)
class Coverage:
    """Edit counts. `mean_edits` is over all rows, including the unchanged ones."""

    rows: int
    changed: int
    mean_edits: float
    max_edits: int
    letters_changed: int | None = None
    """Rows with a change in spelling, as opposed to punctuation, case, whitespace or emoji.

    It is None in stored results that lack it.
    """

    @classmethod
    def combine(cls, parts: Iterable[Coverage]) -> Self:
        """Return the coverage of the union of disjoint sets of rows.

        Args:
            parts: The coverage of each set.
        """
        parts = list(parts)
        row_count = sum(part.rows for part in parts)
        letter_counts = [part.letters_changed for part in parts]
        return cls(
            rows=row_count,
            changed=sum(part.changed for part in parts),
            mean_edits=sum(round(part.mean_edits * part.rows) for part in parts)
            / max(row_count, 1),
            max_edits=max((part.max_edits for part in parts), default=0),
            letters_changed=None if None in letter_counts else sum(filter(None, letter_counts)),
        )


def coverage(perturbed: Iterable[Perturbed | Sequence[Perturbed]]) -> Coverage:
    """Count the changed rows and their edits.

    Args:
        perturbed: For each row, a perturbed text or a list of perturbed turns.
    """
    return Coverage.combine(
        _count_edits([row] if isinstance(row, Perturbed) else row) for row in perturbed
    )


def _count_edits(turns: Sequence[Perturbed]) -> Coverage:
    edit_count = sum(len(turn.edits) for turn in turns)
    letters_changed = any(
        _extract_spelling(turn.original[edit.start : edit.end]) != _extract_spelling(edit.new)
        for turn in turns
        for edit in turn.edits
    )
    return Coverage(1, int(edit_count > 0), edit_count, edit_count, int(letters_changed))


def _extract_spelling(text: str) -> str:
    return _NOT_SPELLING.sub("", text).upper().casefold()
