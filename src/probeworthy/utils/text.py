"""Users' text, made safe to show in a terminal."""

import unicodedata

# Controls, invisible formatting (which can reorder a line), surrogates and line separators.
_ESCAPED_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def sanitize_text(text: str) -> str:
    r"""Return `text` on one line, with control characters escaped, as in `\n` and `\x1b`.

    Give the result to Rich as `Text(...)`, or print it with `markup=False, emoji=False`:
    Rich interprets bare strings, and has no escape for emoji codes such as `:warning:`.
    """
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in _ESCAPED_CATEGORIES else c for c in text
    )


def sanitize_lines(text: str) -> str:
    """Apply `sanitize_text` to each line of `text`."""
    return "\n".join(map(sanitize_text, text.split("\n")))
