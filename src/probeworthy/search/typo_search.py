"""A greedy search for the typos that lower a readout most."""

from collections.abc import Iterator
from random import Random

from probeworthy.model import Model
from probeworthy.readouts import Readout
from probeworthy.typos import Edit, Perturbed
from probeworthy.typos.keyboard import sample_typo_per_word

_SAMPLES_PER_WORD = 3


def search_typos(
    model: Model, readout: Readout, text: str, *, batch: int, seed: int
) -> Iterator[tuple[str, float]]:
    """Yield the text and its value with one wrong key, then two, and so on: one in each word.

    Each step tries `batch` typos in the words that are still unchanged, and keeps the best.
    """
    rng = Random(seed)
    applied: dict[int, Edit] = {}
    while True:
        sampled = (
            pair
            for _ in range(_SAMPLES_PER_WORD)
            for pair in enumerate(sample_typo_per_word(text, rng))
        )
        candidates = [
            (word_index, typo)
            for word_index, typo in dict.fromkeys(sampled)
            if word_index not in applied
        ]
        if not candidates:
            return
        candidates = rng.sample(candidates, min(batch, len(candidates)))
        texts = [Perturbed(text, (*applied.values(), typo)).text for _, typo in candidates]
        values = readout.measure(model, texts)
        best = int(values.argmin())
        applied.update([candidates[best]])
        yield texts[best], float(values[best])
