"""Typos in punctuation and in the space after it."""

from random import Random

import regex

from probeworthy.typos.edits import Edit
from probeworthy.typos.graphemes import MARK, STARTS_CLUSTER, match_unmarked
from probeworthy.typos.registry import register

PUNCTUATION = r"\p{Terminal_Punctuation}"
"""What ends a sentence or a clause: . , ; : ! ? and their kin in other scripts."""

_LETTER_OR_DIGIT = r"[\p{L}\p{N}]"
_PERIOD = regex.compile(match_unmarked("[.。]"))
_QUESTION = regex.compile(match_unmarked("[?？؟]"))
_AFTER_WORD = regex.compile(rf"(?<={_LETTER_OR_DIGIT}{MARK}*){STARTS_CLUSTER}")
_SPACE = regex.compile(rf"(?<={PUNCTUATION}){match_unmarked(' ')}(?={_LETTER_OR_DIGIT})")


def _replace_ending(text: str, ending: regex.Pattern[str], new: str) -> list[Edit]:
    """Replace the last character before any trailing whitespace, if it is `ending`."""
    end = len(text.rstrip())
    return [Edit(end - 1, end, new)] if end and ending.match(text, end - 1) else []


@register
def period_toggle(text: str, rng: Random) -> list[Edit]:
    """The final period is dropped, or one is added after a final word."""
    end = len(text.rstrip())
    if _AFTER_WORD.match(text, end):
        return [Edit(end, end, ".")]
    # A prompt that is only a period keeps it, since a blank prompt is no prompt.
    return _replace_ending(text, _PERIOD, "") if len(text.strip()) > 1 else []


@register
def question_to_period(text: str, rng: Random) -> list[Edit]:
    """The final question mark becomes a period."""
    return _replace_ending(text, _QUESTION, "。" if text.rstrip().endswith("？") else ".")


@register
def question_to_slash(text: str, rng: Random) -> list[Edit]:
    """The final question mark becomes a slash."""
    return _replace_ending(text, _QUESTION, "/")


@register
def period_to_slash(text: str, rng: Random) -> list[Edit]:
    """The final period becomes a slash."""
    return _replace_ending(text, _PERIOD, "/")


def list_missing_spaces(text: str) -> list[Edit]:
    """Every space after a punctuation mark that can be left out."""
    return [Edit(*space.span(), "") for space in _SPACE.finditer(text)]


@register
def missing_space(text: str, rng: Random) -> list[Edit]:
    """One space after a punctuation mark is left out."""
    edits = list_missing_spaces(text)
    return [rng.choice(edits)] if edits else []
