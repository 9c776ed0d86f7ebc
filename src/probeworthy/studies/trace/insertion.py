"""Inserts a typo of a given kind near a given token."""

from collections.abc import Iterable, Iterator
from random import Random

import numpy as np

from probeworthy.data import Example
from probeworthy.model import Model, Rendering
from probeworthy.stats import Floats
from probeworthy.studies.trace.alignment import AlignedPair, TokenizedPrompt
from probeworthy.typos import Edit, Perturbed, perturb
from probeworthy.typos.keyboard import list_wrong_keys
from probeworthy.typos.punctuation import list_missing_spaces

_MAX_ATTEMPTS = 12
_CONTEXT_CHARACTERS = 20  # characters on each side that `_is_likely_swap` tokenises


class TypoInserter:
    """Perturbs one prompt's last turn. Positions are indices into the rendered prompt's tokens."""

    def __init__(self, model: Model, example: Example, rendering: Rendering, seed: int) -> None:
        self._model, self._example, self._rendering, self._seed = model, example, rendering, seed
        self._random = Random(f"{seed}\0{example.text!a}")
        self.clean = TokenizedPrompt.from_example(model, example, rendering)
        self.first = int(self.clean.request.positions[0])

    def apply_edits(self, *edits: Edit) -> AlignedPair:
        texts = [*self._example.texts[:-1], Perturbed(self._example.text, edits).text]
        perturbed = TokenizedPrompt.from_example(
            self._model, self._example.with_texts(texts), self._rendering
        )
        return AlignedPair(self.clean, perturbed)

    def apply_family(self, name: str) -> AlignedPair | None:
        """Return the prompt under the family `name`, or None if no token changes."""
        pair = self.apply_edits(*perturb(self._example.text, name, seed=self._seed).edits)
        return pair if len(pair.changed) else None

    def insert_wrong_key(
        self, position: int, tolerance: int, *, swap: bool = True
    ) -> tuple[Edit, AlignedPair] | None:
        """Insert a wrong key that swaps one token or, without `swap`, retokenises a word."""
        edits = self._sort_by_distance(
            list_wrong_keys(self._example.text, *self._get_character_span(position, tolerance)),
            position,
        )
        likely = (edit for edit in edits if self._is_likely_swap(edit) == swap)
        expected_swaps = 1 if swap else None
        return next(
            (
                match
                for match in self._apply_near(likely, position, tolerance)
                if match[1].swap_count == expected_swaps
            ),
            None,
        )

    def remove_space(self, position: int, tolerance: int) -> tuple[Edit, AlignedPair] | None:
        edits = self._sort_by_distance(list_missing_spaces(self._example.text), position)
        return next(self._apply_near(edits, position, tolerance), None)

    def _apply_near(
        self, edits: Iterable[Edit], position: int, tolerance: int
    ) -> Iterator[tuple[Edit, AlignedPair]]:
        for edit, _ in zip(edits, range(_MAX_ATTEMPTS), strict=False):
            pair = self.apply_edits(edit)
            if len(pair.changed) and abs(pair.token_alignment[pair.site] - position) <= tolerance:
                yield edit, pair

    def _get_token_ends(self) -> Floats:
        """Return the approximate offset in the turn's text at which each token ends."""
        return self.clean.end_offsets - (
            self.clean.end_offsets[self.first - 1] if self.first else 0
        )

    def _get_character_span(self, position: int, tolerance: int) -> tuple[int, int]:
        start, stop = np.take(
            self._get_token_ends(), [position - tolerance - 1, position + tolerance], mode="clip"
        )
        return max(int(start) - 1, 0) * (position > tolerance), max(int(stop), 0)

    def _sort_by_distance(self, edits: Iterable[Edit], position: int) -> list[Edit]:
        shuffled = list(edits)
        self._random.shuffle(shuffled)
        tokens = np.searchsorted(
            self._get_token_ends(), [edit.start for edit in shuffled], side="right"
        )
        return [shuffled[index] for index in abs(tokens - position).argsort(kind="stable")]

    def _is_likely_swap(self, edit: Edit) -> bool:
        text = self._example.text
        before, after = (
            text[max(edit.start - _CONTEXT_CHARACTERS, 0) : edit.start],
            text[edit.end :][:_CONTEXT_CHARACTERS],
        )
        old, new = self._model.vocabulary.encode(
            before + middle + after for middle in (text[edit.start : edit.end], edit.new)
        )
        return len(old) == len(new) and sum(map(int.__ne__, old, new, strict=False)) == 1
