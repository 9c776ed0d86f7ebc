"""The state of one restart of a search: its branches, its budget and its scored prompts."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from heapq import nsmallest
from itertools import takewhile

import torch
from torch import Tensor

from probeworthy.model import Tokens
from probeworthy.search.archive import Branch, Candidate
from probeworthy.search.objective import Objective
from probeworthy.search.parents import Parent


@dataclass
class SearchRun:
    """The first of `branches` is the one whose result is reported."""

    objective: Objective
    branches: Sequence[Branch]
    length: int
    batch: int
    generator: torch.Generator
    max_steps: float
    deadline: float
    step_count: int = 0
    archive: dict[Tokens, Candidate] = field(default_factory=dict)
    _without_kl: set[Tokens] = field(default_factory=set)

    def take_step(self) -> bool:
        """Consume one step of the budget, and return whether there was one.

        `deadline` applies only after one step for each token. Before that, part of the prompt
        would be unoptimised.
        """
        has_time = self.step_count < self.length or time.monotonic() < self.deadline
        has_step = has_time and self.step_count < self.max_steps
        self.step_count += has_step
        return has_step

    def filter_new(self, prompts: Iterable[Tokens]) -> list[Tokens]:
        """Return the admissible prompts that have not been scored."""
        unscored = [prompt for prompt in prompts if prompt not in self.archive]
        return self.objective.filter_admissible(unscored, self.length)

    def score(self, prompts: Sequence[Tokens], parent: Parent | None = None) -> None:
        self.archive.update(zip(prompts, self.objective.score(prompts, parent), strict=True))
        self._without_kl.update(prompts if self.objective.defers_kl else ())

    def find_best(self, cost: Callable[[Candidate], float]) -> Candidate:
        """Return the candidate of minimum `cost`. KL is >= 0, so only the leaders need theirs."""
        count = 1
        while True:
            ranked = nsmallest(count, self.archive.values(), key=cost)
            leaders = list(takewhile(lambda leader: leader.tokens in self._without_kl, ranked))
            if not leaders:
                return ranked[0]
            for candidate in self.objective.add_kl(leaders):
                self.archive[candidate.tokens] = candidate
                self._without_kl.remove(candidate.tokens)
            count *= 2

    def sample_indices(self, scores: Tensor, count: int) -> Tensor:
        """Sample indices of the last axis without replacement, by the softmax of `scores`."""
        # The top scores hold nearly all the mass, and noise for the rest would dominate the time.
        top = scores.topk(min(16 * count, scores.shape[-1]))
        gumbel = -torch.empty_like(top.values).exponential_(generator=self.generator).log()
        ranks = (top.values + gumbel).topk(min(count, scores.shape[-1])).indices
        return top.indices.gather(-1, ranks)
