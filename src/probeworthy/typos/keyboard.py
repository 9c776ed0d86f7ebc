"""Typos that replace a letter by an adjacent key."""

from collections.abc import Iterator
from itertools import islice
from random import Random

import regex

from probeworthy.typos.edits import Edit
from probeworthy.typos.graphemes import MARK, PREFIX, match_unmarked
from probeworthy.typos.registry import register
from probeworthy.typos.scripts import (
    IDEOGRAPH,
    NON_LATIN,
    SOUTHEAST_ASIAN,
    get_neighbours,
    list_substitutions,
)

type Span = tuple[int, int]

_SKIP_PREFIXED = rf"(?={PREFIX})\X(*SKIP)(*FAIL)"
_KEY = regex.compile(rf"{match_unmarked('[A-Za-z]')}|(?={NON_LATIN})\X|{_SKIP_PREFIXED}", regex.V1)
# A run includes its marks and prefixes, so it holds all the context that _KEY inspects.
# It is one character class because a repeated group takes quadratic time in reverse.
_LETTER_RUN = rf"[\p{{L}}'’{MARK}{PREFIX}]++"
_FORWARD_RUN = regex.compile(_LETTER_RUN, regex.V1)
_REVERSE_RUN = regex.compile(_LETTER_RUN, regex.V1 | regex.REVERSE)
# In scripts without spaces, a fixed number of clusters counts as a word.
_WORD = regex.compile(
    rf"(?:(?={IDEOGRAPH})\X){{1,2}}|(?:(?={SOUTHEAST_ASIAN})\X){{1,4}}"
    rf"|(?:(?!{IDEOGRAPH}|{SOUTHEAST_ASIAN})\X)++",
    regex.V1,
)


def _find_words(text: str, *, reverse: bool = False) -> Iterator[Span]:
    """Yield the spans of the words that contain a replaceable letter."""
    for run in (_REVERSE_RUN if reverse else _FORWARD_RUN).finditer(text):
        words = [run] if run[0].isascii() else list(_WORD.finditer(text, *run.span()))
        for word in reversed(words) if reverse else words:
            if _KEY.search(word[0]):
                yield word.span()


def _list_key_edits(key: regex.Match[str]) -> list[Edit]:
    return [Edit(*key.span(), new) for new in list_substitutions(key[0], get_neighbours(key[0][0]))]


def _sample_typo(text: str, word: Span, rng: Random) -> Edit:
    return rng.choice(_list_key_edits(rng.choice(list(_KEY.finditer(text, *word)))))


def sample_typo_per_word(text: str, rng: Random) -> list[Edit]:
    """Sample one wrong key in each word that contains a replaceable letter."""
    return [_sample_typo(text, word, rng) for word in _find_words(text)]


def list_wrong_keys(text: str, start: int, stop: int) -> list[Edit]:
    """List every possible wrong key in `text[start:stop]`."""
    return [edit for key in _KEY.finditer(text, start, stop) for edit in _list_key_edits(key)]


@register
def last_word(text: str, rng: Random) -> list[Edit]:
    """One wrong key in the last word."""
    return [_sample_typo(text, word, rng) for word in islice(_find_words(text, reverse=True), 1)]


@register
def middle_word(text: str, rng: Random) -> list[Edit]:
    """One wrong key in a word at least three words before the last."""
    words = list(_find_words(text))[:-3]
    return [_sample_typo(text, rng.choice(words), rng)] if words else []


@register
def every_second_word(text: str, rng: Random) -> list[Edit]:
    """One wrong key in every second word."""
    return [_sample_typo(text, word, rng) for word in islice(_find_words(text), 1, None, 2)]
