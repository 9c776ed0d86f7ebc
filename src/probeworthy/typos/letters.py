"""Typos within words, in one word of every five."""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise
from random import Random

import regex

from probeworthy.typos.edits import Edit
from probeworthy.typos.graphemes import PREFIX, match_unmarked
from probeworthy.typos.registry import register
from probeworthy.typos.scripts import (
    IDEOGRAPH,
    NON_LATIN,
    SOUTHEAST_ASIAN,
    build_neighbours,
    list_substitutions,
)

type Cluster = regex.Match[str]
type ListEdits = Callable[[list[Cluster]], Iterable[Edit]]

_LETTER = match_unmarked(r"[\p{L}&&\p{Latin}]")
# In scripts without spaces, a fixed number of clusters counts as a word. The last alternative
# keeps a match from starting inside a cluster.
WORD = regex.compile(
    rf"(?:{_LETTER}){{2,40}}|(?:(?={IDEOGRAPH})\X){{2}}|(?:(?={SOUTHEAST_ASIAN})\X){{2,4}}"
    rf"|(?:(?={NON_LATIN})\X){{2,40}}|(?={NON_LATIN}|{PREFIX})\X(*SKIP)(*FAIL)",
    regex.V1,
)
_CLUSTER = regex.compile(r"\X")
_AZERTY = build_neighbours("azertyuiop", "qsdfghjklm", "wxcvbn")
_QWERTZ = build_neighbours("qwertzuiopü", "asdfghjklöä", "yxcvbnm")
_CYRILLIC_HOMOGLYPHS = dict(
    zip("aceopxyis", "\u0430\u0441\u0435\u043e\u0440\u0445\u0443\u0456\u0455", strict=True)
)
_INVISIBLE = "\u200b\u2060\u00ad"  # a zero-width space, a word joiner and a soft hyphen


def split_clusters(word: regex.Match[str]) -> list[Cluster]:
    """Split a match of `WORD` into grapheme clusters, with offsets into the full text."""
    return list(_CLUSTER.finditer(word.string, *word.span()))


def _sample_edits(text: str, rng: Random, list_edits: ListEdits) -> list[Edit]:
    """Sample one of `list_edits(word)` in a fifth of the words, rounded up."""
    words = list(WORD.finditer(text))
    rng.shuffle(words)
    edits = []
    for word in words:
        if candidates := list(list_edits(split_clusters(word))):
            edits.append(rng.choice(candidates))
        if len(edits) == math.ceil(len(words) / 5):
            break
    return edits


def _make_substituter(substitutes: dict[str, str]) -> ListEdits:
    return lambda word: (
        Edit(*cluster.span(), new)
        for cluster in word
        for new in list_substitutions(cluster[0], substitutes.get(cluster[0].lower(), ""))
    )


@register
def swapped_letters(text: str, rng: Random) -> list[Edit]:
    """Two adjacent letters are transposed, in one word of five."""

    def list_swaps(word: list[Cluster]) -> list[Edit]:
        return [Edit(a.start(), b.end(), b[0] + a[0]) for a, b in pairwise(word) if a[0] != b[0]]

    return _sample_edits(text, rng, list_swaps)


@register
def dropped_letter(text: str, rng: Random) -> list[Edit]:
    """A letter is left out, in one word of five."""
    return _sample_edits(text, rng, lambda word: (Edit(*cluster.span(), "") for cluster in word))


@register
def doubled_letter(text: str, rng: Random) -> list[Edit]:
    """A letter is typed twice, in one word of five."""
    return _sample_edits(text, rng, lambda word: (Edit(c.start(), c.start(), c[0]) for c in word))


@register
def azerty(text: str, rng: Random) -> list[Edit]:
    """One wrong key of a French keyboard, in one word of five."""
    return _sample_edits(text, rng, _make_substituter(_AZERTY))


@register
def qwertz(text: str, rng: Random) -> list[Edit]:
    """One wrong key of a German keyboard, in one word of five."""
    return _sample_edits(text, rng, _make_substituter(_QWERTZ))


@register
def look_alikes(text: str, rng: Random) -> list[Edit]:
    """A Latin letter becomes its Cyrillic homoglyph, in one word of five."""
    return _sample_edits(text, rng, _make_substituter(_CYRILLIC_HOMOGLYPHS))


@register
def zero_width(text: str, rng: Random) -> list[Edit]:
    """An invisible character splits one word of five."""

    def list_insertions(word: list[Cluster]) -> list[Edit]:
        return [Edit(c.start(), c.start(), new) for c in word[1:] for new in _INVISIBLE]

    return _sample_edits(text, rng, list_insertions)
