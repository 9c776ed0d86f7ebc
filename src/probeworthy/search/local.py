"""A local search by single-token edits that both the gradient and the model favour."""

import math
from collections import Counter
from functools import partial
from itertools import cycle

import numpy as np
import torch

from probeworthy.model import Tokens
from probeworthy.search.archive import Branch, Candidate
from probeworthy.search.parents import Parent
from probeworthy.search.run import SearchRun

_GRADIENT_WEIGHT = 2  # of one standard deviation, relative to the log-probability
_TEMPERATURE = 1.5
_LATENT_SCREEN_RATIO = 6  # one in this many screened edits gets a full pass
_XE_SCREEN_RATIO = 3  # the same, where XE is the screening term
_REVISIT_PENALTY = 0.15  # added to a parent's cost each time that it is edited
_INDEL_PROBABILITY = 0.15  # of an insertion, and of a deletion


def run_local_search(run: SearchRun) -> None:
    """Edit one parent in each step. Edits are screened by the cheaper term, and never repeated."""
    first, *others = run.branches
    schedule = cycle(
        [branch for other in others for branch in (first, first, first, other)] or [first]
    )
    visited: set[Tokens] = set()
    visits: Counter[Tokens] = Counter()
    while run.take_step():
        branch = next(schedule)
        best = run.find_best(partial(_compute_penalized_cost, branch, visits))
        visits[best.tokens] += 1
        (parent,) = run.objective.parents.get_parents([(best.tokens, branch)])
        estimated_xe = _propose_edits(run, parent, best.xe)
        prompts = run.filter_new(prompt for prompt in estimated_xe if prompt not in visited)[
            : run.batch
        ]
        visited.update(prompts)
        # Few edits keep XE below `max_xe`, so under that limit XE screens as well as the latent.
        if branch.max_xe < math.inf and run.objective.is_latent_expensive(run.length):
            costs, ratio = run.objective.compute_xe(prompts, parent), _XE_SCREEN_RATIO
        else:
            z_scores, ratio = (
                run.objective.compute_surrogate_z(prompts, parent),
                _LATENT_SCREEN_RATIO,
            )
            costs = [
                branch.compute_cost(z, estimated_xe[prompt])
                for prompt, z in zip(prompts, z_scores, strict=True)
            ]
        retained = np.argsort(costs, kind="stable")[: max(run.batch // ratio, 1)]
        run.score([prompts[index] for index in retained], parent)


def _compute_penalized_cost(branch: Branch, visits: Counter[Tokens], candidate: Candidate) -> float:
    return branch(candidate) + _REVISIT_PENALTY * visits[candidate.tokens]


def _propose_edits(run: SearchRun, parent: Parent, xe: float) -> dict[Tokens, float]:
    """Return swaps, insertions and deletions that keep the length, with an estimate of each XE."""
    tokens, length = parent.tokens, run.length
    changes, log_probs = parent.cost_changes, parent.log_probs
    own_log_probs = log_probs[torch.arange(length), tokens].clamp(min=-30).tolist()
    changes = changes / changes.std(dim=1, keepdim=True).clamp(min=1e-9)
    swaps = run.sample_indices(
        log_probs[:-1] / _TEMPERATURE - _GRADIENT_WEIGHT * changes, run.batch
    ).tolist()
    likely_tokens = run.sample_indices(log_probs, run.batch).tolist()
    estimated_xe: dict[Tokens, float] = {}

    def add_proposal(prompt: Tokens, position: int, token: int, removed_position: int) -> None:
        log_prob = float(log_probs[position, token])
        if log_prob > -torch.inf:
            estimated_xe.setdefault(
                prompt, xe + (own_log_probs[removed_position] - log_prob) / length
            )

    # Favour later positions: they affect the last token most, and cost least to recompute.
    positions = (length * torch.rand(4 * run.batch, generator=run.generator) ** 0.5).long().tolist()
    kinds = torch.rand(4 * run.batch, generator=run.generator).tolist()
    use_counts: Counter[int] = Counter()
    for position, kind in zip(positions, kinds, strict=True):
        rank = use_counts[position] % len(swaps[position])
        use_counts[position] += 1
        if kind > 2 * _INDEL_PROBABILITY or length < 3:
            add_proposal(
                (*tokens[:position], swaps[position][rank], *tokens[position + 1 :]),
                position,
                swaps[position][rank],
                position,
            )
        elif kind > _INDEL_PROBABILITY:
            removed_position = int(torch.randint(1, length, (), generator=run.generator))
            longer = [*tokens[:position], likely_tokens[position][rank], *tokens[position:]]
            del longer[removed_position + (removed_position >= position)]
            add_proposal(tuple(longer), position, likely_tokens[position][rank], removed_position)
        else:
            add_proposal(
                (*tokens[:position], *tokens[position + 1 :], likely_tokens[-1][rank]),
                length,
                likely_tokens[-1][rank],
                position,
            )
    return estimated_xe
