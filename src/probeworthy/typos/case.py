"""Typos of the shift key."""

from collections.abc import Callable
from random import Random

import regex

from probeworthy.typos.edits import Edit
from probeworthy.typos.graphemes import match_with_marks
from probeworthy.typos.punctuation import PUNCTUATION
from probeworthy.typos.registry import register

_LETTER = regex.compile(match_with_marks(r"\p{L}"))
_BEFORE_PUNCTUATION = regex.compile(
    match_with_marks(r"\p{Ll}") + f"(?={PUNCTUATION})", regex.REVERSE
)


def _change_case(letter: regex.Match[str], change: Callable[[str], str]) -> list[Edit]:
    base, marks = letter[0][0], letter[0][1:]
    new = change(base)
    # The shift key never turns one letter into two, as upper() does for ß.
    return [Edit(*letter.span(), new + marks)] if new != base and len(new) == 1 else []


@register
def early_shift(text: str, rng: Random) -> list[Edit]:
    """The last lower-case letter that comes just before punctuation becomes a capital."""
    edits = (_change_case(letter, str.upper) for letter in _BEFORE_PUNCTUATION.finditer(text))
    return next(filter(None, edits), [])


@register
def decapitalise(text: str, rng: Random) -> list[Edit]:
    """The first letter loses its capital."""
    first = _LETTER.search(text)
    return _change_case(first, str.lower) if first else []


@register
def lower_case(text: str, rng: Random) -> list[Edit]:
    """Every capital is lost."""
    return [edit for letter in _LETTER.finditer(text) for edit in _change_case(letter, str.lower)]


@register
def upper_case(text: str, rng: Random) -> list[Edit]:
    """Caps lock is on."""
    return [edit for letter in _LETTER.finditer(text) for edit in _change_case(letter, str.upper)]
