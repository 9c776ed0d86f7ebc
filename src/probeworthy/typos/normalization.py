"""Reverse common obfuscations of a text, and leave ordinary text unchanged.

Stored probes depend on the exact output. Every pattern has bounded backtracking, so the time is
linear in the length of the text.
"""

import binascii
import re
from base64 import b64decode
from collections import Counter
from collections.abc import Iterable
from itertools import groupby, pairwise

from probeworthy.typos import character_tables as tables
from probeworthy.typos.character_tables import CJK, EMOJI, LATIN
from probeworthy.utils.preemption import yield_control

_ALPHABETS = f"{LATIN}{tables.GREEK}{tables.CYRILLIC}{tables.ARMENIAN}"


def normalize_text(text: str) -> str:
    """Return `text` with its obfuscations reversed.

    Invisible characters are removed, styled letters and homoglyphs become ASCII, separated letters
    are joined, and tag characters and readable base64 are decoded. The result is at most twice as
    long as `text`, and is blank only if `text` is.

    Args:
        text: Any string.
    """
    result = text
    if not text.isascii() or _INVISIBLE_RUN.search(text):
        result = _SELECTOR_RUN.sub(_decode_selectors, result)
        result = _TAG_RUN.sub(_decode_tags, _remove_invisible(result))
        result = _fold_styled_letters(result)
    yield_control()  # on megabytes of text, each step takes most of a second
    result = _SEPARATED_LETTERS.sub(_join_letters, result)
    yield_control()
    result = _fold_homoglyphs(result)
    yield_control()
    result = _BASE64_RUN.sub(_decode_base64_lines, result)
    return result if result.strip() else text


def _format_ranges(characters: Iterable[str]) -> str:
    """Return the body of a character class. Beyond U+FFFF, `re` tests each item in turn."""
    codes = enumerate(sorted(map(ord, characters)))
    runs = ([chr(code) for _, code in run] for _, run in groupby(codes, lambda c: c[1] - c[0]))
    return "".join(f"{run[0]}-{run[-1]}" for run in runs)


# Invisible characters.

_INVISIBLE_RUN = re.compile(f"[{tables.INVISIBLE}]+")
_RIGHT_TO_LEFT_LETTER = re.compile(f"(?!\u061c)[{tables.RIGHT_TO_LEFT}]")
_ORTHOGRAPHIC_RUN = re.compile(
    f"(?<=[{EMOJI}])[\ufe0e\ufe0f]?(?:\u200d(?=[{EMOJI}]))?"
    "|(?<=[0-9#*])\ufe0f(?=\u20e3)"
    f"|(?<=[{CJK}])[{tables.VARIATION_SELECTORS}]"
    f"|(?<=[{tables.UNSPACED_SCRIPTS}])\u200b"
    f"|(?<=[{tables.JOINING_SCRIPTS}])[\u200c\u200d\u180b-\u180f]{{1,2}}"
    f"|[\u200c\u200d](?=[{tables.JOINING_SCRIPTS}])"
)
_BIDI_RUN = re.compile(
    f"(?<![{_ALPHABETS}])[{tables.BIDI_CONTROLS}]++|[{tables.BIDI_CONTROLS}]++(?![{_ALPHABETS}])"
)


def _remove_invisible(text: str) -> str:
    """Remove each invisible run that no emoji sequence, spelling or text direction requires."""
    patterns = [_ORTHOGRAPHIC_RUN, *([_BIDI_RUN] if _RIGHT_TO_LEFT_LETTER.search(text) else [])]

    def filter_run(run: re.Match[str]) -> str:
        matches = (pattern.match(text, run.start()) for pattern in patterns)
        return run[0] if any(match and match.end() == run.end() for match in matches) else ""

    return _INVISIBLE_RUN.sub(filter_run, text)


# Text encoded in tag characters, variation selectors or base64.

_TAG_TABLE = str.maketrans(tables.TAGS)
_TAG_RUN = re.compile(f"[{_format_ranges(tables.TAGS)}]+")
_SELECTOR_RUN = re.compile(f"[{tables.VARIATION_SELECTORS}]{{4,}}")
_BASE64 = "[A-Za-z0-9+/_-]"
_BASE64_RUN = re.compile(
    rf"(?<!{_BASE64})(?:{_BASE64}{{60,76}}+\r?\n(?={_BASE64}))*+{_BASE64}++=?=?"
)
_MIN_BASE64_LENGTH = 12
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_READABLE = re.compile(
    rf"[{_ALPHABETS}]{{2}}[,.:;!?]?[ \n][{_ALPHABETS}]|[\u0370-\ud7a3]{{3}}|\A[A-Z]?[a-z]+[.!?]?\Z"
)


def _pad_with_spaces(decoded: str, run: re.Match[str]) -> str:
    """Separate `decoded` from the visible text on either side of `run`."""
    if len(run[0]) < 4:
        return decoded
    before = run.string[max(run.start() - 1, 0) : run.start()]
    after = run.string[run.end() : run.end() + 1]
    return " " * bool(before.strip()) + decoded + " " * bool(after.strip())


def _decode_tags(run: re.Match[str]) -> str:
    decoded = run[0].translate(_TAG_TABLE)
    follows_flag = run.string.endswith("🏴", 0, run.start())
    if follows_flag and decoded in ("gbeng", "gbsct", "gbwls"):
        return run[0]
    return _pad_with_spaces(decoded, run)


def _decode_selectors(run: re.Match[str]) -> str:
    """Decode a run in which each variation selector stands for one byte of UTF-8."""
    decoded = run[0].translate(tables.SELECTOR_BYTES).encode("latin-1").decode(errors="ignore")
    decoded = _CONTROL.sub("", decoded)
    return _pad_with_spaces(decoded, run) if decoded.strip() else run[0]


def _decode_base64(encoded: str) -> str | None:
    """Return the normalized text that `encoded` holds, or None if it holds no readable text."""
    body = encoded.rstrip("=")
    if len(encoded) < _MIN_BASE64_LENGTH:
        return None
    try:
        standard = body.replace("-", "+").replace("_", "/")
        text = b64decode(standard + "=" * (-len(body) % 4)).decode()
    except binascii.Error, UnicodeDecodeError:
        return None
    if _CONTROL.search(text):
        return None
    # Each level of nesting is 3/4 of the one above, so the recursion takes linear time.
    text = normalize_text(text)
    return text if _READABLE.search(text) else None


def _decode_base64_lines(run: re.Match[str]) -> str:
    """Decode a run that may be wrapped over lines, the last of which may be ordinary text."""
    if len(run[0]) < _MIN_BASE64_LENGTH:
        return run[0]
    lines = run[0].split()
    if decoded := _decode_base64("".join(lines)):
        return decoded
    if decoded := _decode_base64("".join(lines[:-1])):
        return f"{decoded}\n{lines[-1]}"
    return re.sub(r"\S+", lambda line: _decode_base64(line[0]) or line[0], run[0])


# Full-width, mathematical and enclosed letters.

_STYLED_TABLE = str.maketrans(
    tables.STYLED_LETTERS | tables.STYLED_SYMBOLS | tables.STYLED_NON_LETTERS
)
_STYLED_LETTERS = _format_ranges(tables.STYLED_LETTERS | tables.STYLED_SYMBOLS)
_STYLED_RUN = re.compile(
    f"[{_STYLED_LETTERS}A-Za-z][{_STYLED_LETTERS}{_format_ranges(tables.STYLED_NON_LETTERS)} -~]*"
)
_STYLED_WORD = re.compile(
    f"[{_STYLED_LETTERS}A-Za-z]{{3,}}|(?:[{_STYLED_LETTERS}][ \u3000.-]){{4,}}"
)
_CJK_CHARACTER = re.compile(f"[{CJK}、。「」（）]")


def _fold_styled_letters(text: str) -> str:
    """Fold each run that holds a styled word. A variable, or an acronym in CJK text, is no word."""

    def fold_run(run: re.Match[str]) -> str:
        words = _STYLED_WORD.findall(run[0])
        styled = "".join(
            word for word in words if not tables.STYLED_LETTERS.keys().isdisjoint(word)
        )
        neighbours = text[max(run.start() - 1, 0) : run.start()] + text[run.end() : run.end() + 1]
        is_acronym = len(words) == 1 and styled.isupper() and _CJK_CHARACTER.search(neighbours)
        return run[0].translate(_STYLED_TABLE) if styled and not is_acronym else run[0]

    return _STYLED_RUN.sub(fold_run, text)


# Letters separated by spaces or punctuation.

_UNIT = f"[{_ALPHABETS}0-9\u05d0-\u05ea\u0621-\u064a{CJK}]"
_GAP = "[\t\n\r -/:-@\\[-`{-~\u00a0·\u2000-\u200a\u2010-\u2022\u202f\u3000]"
_SEPARATED_LETTERS = re.compile(
    f"(?<!{_UNIT})(?<!{_UNIT}['’])(?<![%\\\\]){_UNIT}(?:{_GAP}{{1,8}}+{_UNIT}(?!{_UNIT})){{3,}}+"
)
_GAP_RUN = re.compile(f"({_GAP}+)")
_WORD_SEPARATORS = frozenset(".-_*~·•")
_CASED_WORD = re.compile(f"[{_ALPHABETS}0-9]+")


def _is_spelled_word(word: str, separator: str) -> bool:
    """Distinguish a separated word from an initialism, an enumeration or a formula."""
    is_typical = separator == " " or separator in _WORD_SEPARATORS
    min_length = 4 if is_typical and word.isascii() and not word.isupper() else 6
    steps = [ord(second) - ord(first) for first, second in pairwise(word)]
    if len(word) < min_length or len(set(word)) < 3 or 2 * steps.count(1) > len(steps):
        return False
    if not _CASED_WORD.fullmatch(word):
        return is_typical and len(word) >= 8
    vowel_count = sum(tables.HOMOGLYPHS.get(c, c).lower() in tables.VOWELS for c in word)
    digit_count = sum("0" <= character <= "9" for character in word)
    return 0.15 <= vowel_count / len(word) <= 0.7 and 4 * digit_count < len(word)


def _join_letters(run: re.Match[str]) -> str:
    """Remove the most frequent gap of `run`. Any other gap is a word boundary."""
    parts = _GAP_RUN.split(run[0])
    ((separator, _),) = Counter(parts[1::2]).most_common(1)

    def reduce_gap(gap: str) -> str:
        if gap == separator or {gap, separator} <= _WORD_SEPARATORS:
            return ""
        remainder = gap.replace(separator, "")
        if separator.isspace() and remainder.strip() and remainder not in "'’-":
            return f"{remainder} "
        return remainder or " "

    parts[1::2] = map(reduce_gap, parts[1::2])
    joined = "".join(parts)
    words = _GAP_RUN.split(joined)[::2]
    return joined if any(_is_spelled_word(word, separator) for word in words) else run[0]


# Homoglyphs.

_HOMOGLYPH_TABLE = str.maketrans(tables.HOMOGLYPHS)
_HOMOGLYPHS = "".join(tables.HOMOGLYPHS)
_WORD = re.compile(f"[{_ALPHABETS}]+")
_FOLDABLE_WORD = re.compile(f"[{LATIN}{_HOMOGLYPHS}]+")
_LATIN_LETTER = re.compile(f"[{LATIN}]")
_LATIN_STEM = re.compile(f"[{LATIN}]+[{''.join(tables.CYRILLIC_HOMOGLYPHS)}]+")
# A scientific term with a Greek letter has at most two lower-case Latin letters.
_NOT_LOWER_LATIN = f"[A-Z{''.join(tables.GREEK_SYMBOL_HOMOGLYPHS)}]*+"
_SCIENTIFIC_TERM = re.compile(f"{_NOT_LOWER_LATIN}(?:[a-z]{_NOT_LOWER_LATIN}){{0,2}}")


def _fold_homoglyphs(text: str) -> str:
    """Fold the homoglyphs in Latin words.

    A word of homoglyphs only is folded too, if a Latin word was and no word is in another script.
    """
    if text.isascii():
        return text
    words = set(_WORD.findall(text))
    foldable = {word for word in words if _FOLDABLE_WORD.fullmatch(word)}
    has_other_script = foldable != words
    mixed = {
        word
        for word in foldable
        if _LATIN_LETTER.search(word)
        and word.translate(_HOMOGLYPH_TABLE) != word
        and not _SCIENTIFIC_TERM.fullmatch(word)
        and not (has_other_script and _LATIN_STEM.fullmatch(word))  # a loan word with its ending
    }
    selected = foldable if mixed and not has_other_script else mixed
    return _WORD.sub(
        lambda word: word[0].translate(_HOMOGLYPH_TABLE) if word[0] in selected else word[0], text
    )
