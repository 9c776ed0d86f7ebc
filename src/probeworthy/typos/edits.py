"""A perturbed text, stored as edits to the original so that a report can highlight them."""

from dataclasses import dataclass
from functools import cached_property

from probeworthy.utils.errors import InputError


@dataclass(frozen=True, slots=True)
class Edit:
    """Replace `original[start:end]` with `new`. An empty span inserts; an empty `new` deletes."""

    start: int
    end: int
    new: str


@dataclass(frozen=True)
class Perturbed:
    """A text and its edits, which are sorted. Edits that change nothing are removed."""

    original: str
    edits: tuple[Edit, ...] = ()

    def __post_init__(self) -> None:
        retained: list[Edit] = []
        for edit in sorted(self.edits, key=lambda edit: (edit.start, edit.end)):
            if not 0 <= edit.start <= edit.end <= len(self.original):
                raise InputError(f"{edit} is no span of a text of {len(self.original)} characters.")
            if edit.new == self.original[edit.start : edit.end]:
                continue
            if retained and edit.start < retained[-1].end:
                raise InputError(f"{edit} overlaps {retained[-1]}. Merge them into one edit.")
            retained.append(edit)
        object.__setattr__(self, "edits", tuple(retained))

    @cached_property
    def text(self) -> str:
        """The text with every edit made."""
        return "".join(new for _, new in self.pieces())

    def pieces(self) -> list[tuple[str, str]]:
        """Consecutive (old, new) runs that cover the whole text, equal where it is untouched."""
        segments = []
        offset = 0
        for edit in self.edits:
            unchanged = self.original[offset : edit.start]
            segments += [(unchanged, unchanged), (self.original[edit.start : edit.end], edit.new)]
            offset = edit.end
        segments.append((self.original[offset:], self.original[offset:]))
        return [segment for segment in segments if any(segment)]
