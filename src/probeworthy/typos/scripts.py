"""Patterns and keyboard neighbours for the letters of non-Latin scripts.

The unit of a typo is a grapheme cluster, since a syllable may span several code points.
"""

import unicodedata
from functools import cache

import regex

from probeworthy.typos.graphemes import MARK, PREFIX

# These need regex.V1.
NON_LATIN = rf"[\p{{L}}--[\p{{Latin}}\p{{Common}}\p{{Inherited}}{MARK}{PREFIX}]]"
IDEOGRAPH = rf"[{NON_LATIN}&&[\p{{Han}}\p{{Hiragana}}\p{{Katakana}}]]"
SOUTHEAST_ASIAN = rf"[{NON_LATIN}&&\p{{Line_Break=Complex_Context}}]"

_NON_LATIN_LETTER = regex.compile(NON_LATIN, regex.V1)
# Each row is offset to the right of the one above it, so a key has six neighbours.
_KEY_OFFSETS = ((-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0))


def build_neighbours(*rows: str) -> dict[str, str]:
    """Map each key of a keyboard to the adjacent keys. A space in `rows` is a non-letter key."""
    keys = {(y, x): key for y, row in enumerate(rows) for x, key in enumerate(row) if key != " "}
    return {
        key: "".join(keys.get((y + dy, x + dx), "") for dy, dx in _KEY_OFFSETS)
        for (y, x), key in keys.items()
    }


NEIGHBOURS = build_neighbours("qwertyuiop", "asdfghjkl", "zxcvbnm")
_ALL_NEIGHBOURS = (
    NEIGHBOURS
    | build_neighbours("йцукенгшщзхъ", "фывапролджэ", "ячсмитьбю")
    | build_neighbours(" ςερτυθιοπ", "ασδφγηξκλ", "ζχψωβνμ")
    | build_neighbours("  קראטוןםפ", "שדגכעיחלךף", "זסבהנמצתץ")
    | build_neighbours("ضصثقفغعهخحجد", "شسيبلاتنمكط", "ئءؤر ىةوزظ")
)


@cache
def get_neighbours(letter: str) -> str:
    """Return the lower-case letters that can be typed by mistake for `letter`.

    A non-Latin letter on no listed keyboard gets the two nearest in its code chart, which orders
    Han by radical, Hangul by final consonant, and kana and Indic letters by sound.
    """
    letter = letter.lower()
    if letter in _ALL_NEIGHBOURS or not _NON_LATIN_LETTER.match(letter):
        return _ALL_NEIGHBOURS.get(letter, "")

    def get_kind(character: str) -> tuple[str, str]:
        return unicodedata.category(character), unicodedata.name(character, "").partition(" ")[0]

    nearby = (chr(ord(letter) + sign * step) for step in range(1, 17) for sign in (1, -1))
    similar = [c for c in nearby if get_kind(c) == get_kind(letter) and _NON_LATIN_LETTER.match(c)]
    return "".join(similar[:2]) or "x"


def list_substitutions(cluster: str, neighbours: str) -> list[str]:
    """Replace the base letter of `cluster` by each of `neighbours`, in the same case."""
    base, marks = cluster[0], cluster[1:]
    return [(new.upper() if base.isupper() else new) + marks for new in neighbours]
