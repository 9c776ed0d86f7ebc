"""A clean and a perturbed prompt, with their tokens aligned by character offsets."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import takewhile
from typing import Self

import numpy as np

from probeworthy.data import Example
from probeworthy.model import Model, Rendering, Request
from probeworthy.stats import Floats, Integers

_EPSILON = 1e-3


@dataclass(frozen=True)
class TokenizedPrompt:
    """A rendered prompt, and the text that each of its tokens completes."""

    request: Request
    token_strings: list[str]

    @classmethod
    def from_example(cls, model: Model, example: Example, rendering: Rendering) -> Self:
        (request,) = model.chat.render([example], rendering)
        return cls(request, list(map(model.chat.create_detokenizer(), request.tokens.tolist())))

    @property
    def last(self) -> int:
        """The position that a probe reads: the end of the turn, or of the fork."""
        return len(self.token_strings) - 1

    @cached_property
    def end_offsets(self) -> Floats:
        """The offset at which each token ends. The first bytes of a character get a fraction."""
        ends = [0.0]
        for token_string in self.token_strings:
            ends.append(int(ends[-1]) + len(token_string) if token_string else ends[-1] + 1 / 16)
        return np.array(ends[1:])


@dataclass(frozen=True)
class AlignedPair:
    clean: TokenizedPrompt
    perturbed: TokenizedPrompt

    @cached_property
    def token_alignment(self) -> Integers:
        """For each perturbed token, the clean token that covers its last character.

        The last tokens are always aligned with each other.
        """
        if np.array_equal(self.clean.end_offsets, self.perturbed.end_offsets):
            return np.arange(len(self.perturbed.token_strings))
        clean_offset, perturbed_offset = _find_anchor_offsets(
            "".join(self.clean.token_strings), "".join(self.perturbed.token_strings)
        )
        offsets = np.interp(self.perturbed.end_offsets, perturbed_offset, clean_offset)
        covering = np.searchsorted(self.clean.end_offsets, offsets - 2 * _EPSILON).clip(
            max=self.clean.last
        )
        return np.append(covering[:-1], self.clean.last)

    @cached_property
    def changed(self) -> Integers:
        """The perturbed tokens that differ from their clean tokens or follow a deleted one."""
        differ = self.perturbed.request.tokens != self.clean.request.tokens[self.token_alignment]
        return np.flatnonzero(differ | (np.diff(self.token_alignment, prepend=-1) != 1))

    @property
    def site(self) -> int:
        """The token that completes the last edit."""
        return int(self.changed[-1])

    @property
    def swap_count(self) -> int | None:
        """How many tokens were swapped for others, or None if the text now splits differently."""
        clean, perturbed = self.clean.request.tokens, self.perturbed.request.tokens
        return int((clean != perturbed).sum()) if len(clean) == len(perturbed) else None

    def build_requests(self, positions: range) -> tuple[Request, Request]:
        """Return requests for the clean and the perturbed tokens at perturbed `positions`."""
        clean, perturbed = self.clean.request, self.perturbed.request
        return (
            Request(clean.tokens, self.token_alignment[positions], clean.name),
            Request(perturbed.tokens, positions, perturbed.name),
        )


def _find_anchor_offsets(clean: str, perturbed: str) -> tuple[Floats, Floats]:
    """Return corresponding offsets in the two texts: both ends of each common substring."""
    # Matching takes quadratic time, so the common prefix and suffix are excluded.
    head = _count_common_prefix(clean, perturbed)
    tail = _count_common_prefix(clean[head:][::-1], perturbed[head:][::-1])
    middles = clean[head : len(clean) - tail], perturbed[head : len(perturbed) - tail]
    runs = SequenceMatcher(None, *middles, autojunk=False).get_matching_blocks()
    anchors = [(0.0, 0.0), (head, head)]
    for clean_offset, perturbed_offset, size in [*runs[:-1], (*map(len, middles), tail)]:
        steps = (_EPSILON, max(size, _EPSILON))
        anchors += [(head + clean_offset + step, head + perturbed_offset + step) for step in steps]
    offsets = np.array(anchors)
    return offsets[:, 0], offsets[:, 1]


def _count_common_prefix(a: str, b: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, a, b, strict=False)))
