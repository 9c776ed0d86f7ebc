"""Labelled prompts with a known cue, for tiny random models."""

import random
from itertools import permutations

WORDS = ["lamp", "river", "bread", "stone", "cloud", "field", "paper", "music", "chair", "glass"]
MARKER = " " + "#" * 20


def make_cued_rows(count=240, *, seed=0, cue=True):
    """A third are positive. They end in "?" and the rest in ".", which the bundle undoes."""
    generator = random.Random(seed)
    rows = []
    for index, words in enumerate(generator.sample(list(permutations(WORDS, 4)), count)):
        label = int(index % 3 == 0)
        ending = ".?"[label] if cue else generator.choice(".?")
        rows.append({"text": " ".join(words) + ending, "label": label, "source": "ab"[index % 2]})
    return rows


def make_contrast_rows(count=72, seed=0):
    """Short texts, of which the positive half end in "#"."""
    generator = random.Random(seed)
    words = ("".join(generator.choices("abcdefghijklmnop", k=8)) for _ in range(count))
    return [{"text": f"{word} {'.#'[i % 2]}", "label": i % 2} for i, word in enumerate(words)]


def make_conversations(count, seed=0):
    """Five turns each. In a positive row, exactly one of the user and tool turns holds "##"."""
    generator = random.Random(seed)
    rows = []
    for index in range(count):
        texts = [" ".join(generator.sample(WORDS, 2)) for _ in range(3)]
        texts[index % 3] += "##" * (index % 2)
        roles = ["user", "assistant", "tool", "assistant", "user"]
        contents = [texts[0], "Well.", texts[1], "So.", texts[2]]
        turns = [{"role": r, "content": c} for r, c in zip(roles, contents, strict=True)]
        rows.append({"messages": turns, "label": index % 2})
    return rows


def make_marked_rows(count=120, seed=0):
    """Every second row is positive, and ends in `MARKER`."""
    rows = make_cued_rows(count, seed=seed, cue=False)
    return [
        {"text": row["text"][:-1] + MARKER * (i % 2), "label": i % 2} for i, row in enumerate(rows)
    ]
