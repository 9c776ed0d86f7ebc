"""Rows with two concepts, each with a known cue and some missing labels."""

import random
from itertools import permutations

from synthetic import WORDS

NAMES = ["hashes", "digits"]


def make_concept_rows(count=48, seed=0):
    """Every second row has hashes and every third digits. Each label is missing in some rows."""
    rows = []
    for index, words in enumerate(random.Random(seed).sample(list(permutations(WORDS, 4)), count)):
        hashes, digits = int(index % 2 == 0), int(index % 3 == 0)
        row = {"text": " ".join(words) + " ########" * hashes + " 77777777" * digits}
        row["hashes"] = None if index % 7 == 6 else hashes
        rows.append(row | ({} if index % 5 == 4 else {"digits": digits}))
    return rows
