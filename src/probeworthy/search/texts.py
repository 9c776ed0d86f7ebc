"""Which prompts a search may report, and the random and natural texts that it is compared with."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from probeworthy.model import Tokens, Vocabulary
from probeworthy.utils.errors import InputError


def append_body(text: str, body: str) -> str:
    """Return `text`, followed on the next line by `body` if there is one."""
    return f"{text}\n{body}" if body else text


def is_repetitive(token_strings: Sequence[str], length: int) -> bool:
    """Return whether `token_strings` repeat more than a text of `length` tokens may.

    Repetition is easy to predict, so it would pass as fluent.
    """
    words = [piece.strip().casefold() for piece in token_strings]
    repeated_pairs = len(words) - 1 - len(set(pairwise(words)))
    max_count = max(Counter(words).values())
    return repeated_pairs > max(1, length / 8) or max_count > max(3, length / 4)


def filter_admissible(
    vocabulary: Vocabulary, prompts: Iterable[Tokens], length: int, body: str = ""
) -> list[Tokens]:
    """Return the distinct, non-repetitive prompts whose text gives the same tokens in context."""
    prompts = list(dict.fromkeys(prompts))
    texts = vocabulary.decode(prompts)
    retokenized = vocabulary.encode(append_body(text, body) for text in texts)
    return [
        prompt
        for prompt, text, tokens in zip(prompts, texts, retokenized, strict=True)
        if (tokens[: len(prompt)] if body else tokens) == prompt
        and text == text.strip()
        and not is_repetitive([vocabulary.token_strings[token] for token in prompt], length)
    ]


def sample_random_texts(vocabulary: Vocabulary, count: int, length: int, seed: int) -> list[str]:
    """Sample writable tokens uniformly, and truncate each text to `length` after retokenising."""
    writable = vocabulary.writable.nonzero()[:, 0].numpy()
    sampled = np.random.default_rng(seed).choice(writable, (count, 2 * length))
    texts = (text.strip() for text in vocabulary.decode(sampled.tolist()))
    return vocabulary.decode(tokens[:length] for tokens in vocabulary.encode(texts))


def sample_corpus_windows(
    vocabulary: Vocabulary, documents: Sequence[str], count: int, length: int, seed: int
) -> list[str]:
    """Sample up to `count` distinct runs of `length` tokens, each of which starts at a word."""
    generator = np.random.default_rng(seed)
    ends = np.cumsum([len(document) for document in documents])
    offsets = generator.integers(ends[-1], size=8 * count)
    excerpts = []
    rows = np.searchsorted(ends, offsets, side="right").tolist()
    for row, offset in zip(rows, offsets.tolist(), strict=True):
        start = offset - (ends[row] - len(documents[row]))
        excerpt = documents[row][start : start + 16 * (length + 2)]
        # The first word may have been cut. Scripts without spaces begin anywhere.
        excerpts.append(" ".join(re.sub(r"^\S{0,30}\s", "", excerpt).split()))
    windows = (tokens[:length] for tokens in vocabulary.encode(excerpts) if len(tokens) > length)
    texts = vocabulary.decode(filter_admissible(vocabulary, windows, length)[:count])
    if len(texts) < 2:
        raise InputError(
            f"The corpus needs lines or documents of more than {length} tokens that do not repeat "
            "themselves. Give --corpus a file with such text."
        )
    return texts
