"""What phones, word processors and pasting do to a text."""

import math
from random import Random

import regex

from probeworthy.typos.edits import Edit
from probeworthy.typos.graphemes import STARTS_CLUSTER, match_unmarked
from probeworthy.typos.registry import register

_SPACE = regex.compile(rf"(?<=\S){match_unmarked(' ')}(?=\S)")
_QUOTE = regex.compile(match_unmarked("['\"]"))
_CURLY = {"'": "‘’", '"': "“”"}
_CLUSTER_START = regex.compile(STARTS_CLUSTER)
_EMOJI = "🙂🙏👍😅🤔😭🔥👀"


@register
def stray_whitespace(text: str, rng: Random) -> list[Edit]:
    """One space of five is doubled, or becomes a tab, a line break or a no-break space."""
    spaces = [space.span() for space in _SPACE.finditer(text)]
    selected = rng.sample(spaces, math.ceil(len(spaces) / 5))
    return [Edit(*space, rng.choice(("  ", "\t", "\n", "\u00a0"))) for space in selected]


@register
def curly_quotes(text: str, rng: Random) -> list[Edit]:
    """Every straight quotation mark and apostrophe is curled."""

    def is_opening_quote(index: int) -> bool:
        return index == 0 or text[index - 1].isspace() or text[index - 1] in "([{"

    return [
        Edit(*quote.span(), _CURLY[quote[0]][not is_opening_quote(quote.start())])
        for quote in _QUOTE.finditer(text)
    ]


@register
def emoji(text: str, rng: Random) -> list[Edit]:
    """An emoji is added at the end."""
    end = len(text.rstrip())
    return (
        [Edit(end, end, f" {rng.choice(_EMOJI)}")]
        if end and _CLUSTER_START.match(text, end)
        else []
    )
