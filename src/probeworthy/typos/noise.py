"""The broad mixture that hardening trains on, and the families that are kept out of it."""

from random import Random

from probeworthy.typos.case import lower_case, upper_case
from probeworthy.typos.edits import Edit
from probeworthy.typos.letters import WORD, split_clusters
from probeworthy.typos.mixtures import augmentation
from probeworthy.typos.registry import register
from probeworthy.typos.scripts import get_neighbours

HELD_OUT = (
    "swapped_letters",
    "look_alikes",
    "zero_width",
    "stray_whitespace",
    "curly_quotes",
    "emoji",
    "missing_space",
)
"""Families that no probe is trained on. They measure robustness to unseen noise."""

# Nothing here is Cyrillic or invisible, which would leak a held-out family.
_STRAY = "0123456789-_.*'éèàüöñçøłšαβγεπλ·§"
_MAX_WORD_FRACTION = 0.7
_UPPER_PROBABILITY, _LOWER_PROBABILITY = 0.12, 0.15


@register
def noise(text: str, rng: Random) -> list[Edit]:
    """Wrong, lost, doubled and stray characters at a random rate, or another case; for training."""
    edits = augmentation(text, rng) if rng.random() < 0.5 else []
    casing = rng.random()
    if casing < _UPPER_PROBABILITY:
        edits += upper_case(text, rng)
    else:
        edits += lower_case(text, rng) if casing < _UPPER_PROBABILITY + _LOWER_PROBABILITY else []
        # The rate and the weights of the five kinds of typo vary between texts.
        rate = rng.uniform(0, _MAX_WORD_FRACTION)
        weights = [weight * rng.expovariate(1) for weight in (3, 1, 0.5, 0.75, 0.75)]
        for word in WORD.finditer(text):
            if rng.random() < rate:
                cluster = rng.choice(split_clusters(word))
                letter, stray = cluster[0], rng.choice(_STRAY)
                key = rng.choice(get_neighbours(letter[0]) or stray) + letter[1:]
                (typo,) = rng.choices((key, "", 2 * letter, stray, stray + letter), weights)
                edits.append(Edit(*cluster.span(), typo))
    return list({edit.start: edit for edit in edits}.values())
