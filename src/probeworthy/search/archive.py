"""Scored prompts, and the trade-offs between the latent and fluency by which they are ranked."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from probeworthy.model import Tokens

KL_WEIGHT = 0.05
_EXCESS_XE_WEIGHT = 10


@dataclass(frozen=True)
class Candidate:
    """A prompt, with its latent's `value` and `z`, its self-cross-entropy, and its KL to the base.

    `drop` is the base prompt's value minus this one's. Without a base, it is None and `kl` is 0.
    """

    REDACTED: ClassVar[dict[str, object]] = {"text": "", "tokens": ()}

    text: str
    tokens: Tokens
    value: float
    z: float
    xe: float
    kl: float
    drop: float | None


@dataclass(frozen=True)
class Branch:
    """A cost function. `sign` is -1 to maximise, and XE above `max_xe` is heavily penalised."""

    sign: int
    weight: float
    max_xe: float = math.inf

    def compute_cost(self, z: float, xe: float, kl: float = 0) -> float:
        """Return equation 3 of the paper, negated, with the latent as a z-score."""
        fluency_cost = self.weight * xe + _EXCESS_XE_WEIGHT * max(xe - self.max_xe, 0)
        return self.sign * z + fluency_cost + KL_WEIGHT * kl

    def __call__(self, candidate: Candidate) -> float:
        return self.compute_cost(candidate.z, candidate.xe, candidate.kl)


def compute_frontier(candidates: Iterable[Candidate], sign: int) -> list[Candidate]:
    """Return the Pareto frontier of the latent and XE, in order of increasing XE."""
    frontier: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda candidate: (candidate.xe, sign * candidate.z)):
        if not frontier or sign * candidate.z < sign * frontier[-1].z:
            frontier.append(candidate)
    return frontier


def select_best(frontier: Sequence[Candidate], max_xe: float) -> Candidate:
    """Return the best prompt with XE below `max_xe`, or else the one with the lowest XE."""
    return next(
        (candidate for candidate in reversed(frontier) if candidate.xe < max_xe), frontier[0]
    )
