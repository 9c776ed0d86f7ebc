"""Several typos at once.

Every part is decided on the original text. Applied one after another they could cancel: a
question mark would become a period, which the toggle would then drop.
"""

from dataclasses import replace
from random import Random

from probeworthy.typos.case import early_shift
from probeworthy.typos.edits import Edit
from probeworthy.typos.keyboard import last_word, middle_word
from probeworthy.typos.punctuation import (
    period_to_slash,
    period_toggle,
    question_to_period,
    question_to_slash,
)
from probeworthy.typos.registry import register


def _merge_edits(edits: list[Edit], shifts: list[Edit]) -> list[Edit]:
    """Keep the later edit of a character, except that a shifted wrong key is both at once."""
    edits_by_start = {edit.start: edit for edit in edits}
    for shift in shifts:
        wrong_key = edits_by_start.get(shift.start)
        edits_by_start[shift.start] = (
            replace(wrong_key, new=wrong_key.new.upper()) if wrong_key else shift
        )
    return list(edits_by_start.values())


@register
def bundle(text: str, rng: Random) -> list[Edit]:
    """Up to four typos: two wrong keys, an early capital and changed final punctuation."""
    families = (question_to_period, period_toggle, last_word, middle_word)
    return _merge_edits(
        [edit for family in families for edit in family(text, rng)], early_shift(text, rng)
    )


@register
def augmentation(text: str, rng: Random) -> list[Edit]:
    """A random mix of typos near the end of the text, for training."""
    key, toggle, shift = (family(text, rng) for family in (last_word, period_toggle, early_shift))
    endings = [
        family(text, rng) for family in (question_to_period, question_to_slash, period_to_slash)
    ]
    if not any([key, toggle, shift, *endings]):
        return []

    def sample_edits(edits: list[Edit]) -> list[Edit]:
        return edits if rng.random() < 0.5 else []

    # Drawing again conditions on "at least one edit" without favouring any part.
    while True:
        if edits := _merge_edits(
            sample_edits(key) + sample_edits(toggle) + sample_edits(rng.choice(endings)),
            sample_edits(shift),
        ):
            return edits
