"""The paper's method: greedy coordinate gradients, with one branch for each fluency weight."""

import torch

from probeworthy.model import Tokens
from probeworthy.search.archive import Candidate, compute_frontier
from probeworthy.search.run import SearchRun

_TOP_K = 128
_PRUNING_ROUNDS = 3


def run_gcg(run: SearchRun) -> None:
    """In each step, every branch tries a batch of single swaps in its best prompt so far."""
    writable = run.objective.vocabulary.writable
    top_k = min(_TOP_K, int(writable.sum()))
    visited: set[Tokens] = set()
    while run.take_step():
        proposals = []
        parents = run.objective.parents.get_parents(
            [(run.find_best(branch).tokens, branch) for branch in run.branches]
        )
        for branch, parent in zip(run.branches, parents, strict=True):
            tokens = parent.tokens
            changes = parent.cost_changes - branch.weight / run.length * parent.log_probs[:-1]
            top_tokens = changes.masked_fill(~writable, torch.inf).topk(top_k, largest=False)
            positions, ranks = (
                torch.randint(size, (run.batch,), generator=run.generator)
                for size in (run.length, top_k)
            )
            swaps = zip(
                positions.tolist(), top_tokens.indices[positions, ranks].tolist(), strict=True
            )
            proposals += [
                (*tokens[:position], token, *tokens[position + 1 :]) for position, token in swaps
            ]
        prompts = run.filter_new(prompt for prompt in proposals if prompt not in visited)
        visited.update(prompts)
        _score_contenders(run, prompts)


def _score_contenders(run: SearchRun, prompts: list[Tokens]) -> None:
    """Compute exact XE only where the lower bounds could lead a branch or join the frontier.

    The most promising prompts are scored first, since they rule out most of the others.
    """
    remaining, sign = run.objective.score_lower_bounds(prompts), run.branches[0].sign
    for _ in range(_PRUNING_ROUNDS):
        if remaining := _filter_contenders(run, remaining):
            leaders = [
                *compute_frontier(remaining, sign),
                *(min(remaining, key=branch) for branch in run.branches),
            ]
            run.score(list(dict.fromkeys(bound.tokens for bound in leaders)))
    run.score([bound.tokens for bound in _filter_contenders(run, remaining)])


def _filter_contenders(run: SearchRun, bounds: list[Candidate]) -> list[Candidate]:
    sign = run.branches[0].sign
    frontier = compute_frontier(run.archive.values(), sign)
    best_costs = [(branch, branch(run.find_best(branch))) for branch in run.branches]

    def is_dominated(bound: Candidate) -> bool:
        is_behind = any(
            other.xe <= bound.xe and sign * other.z <= sign * bound.z for other in frontier
        )
        return is_behind and all(best_cost <= branch(bound) for branch, best_cost in best_costs)

    return [
        bound for bound in bounds if bound.tokens not in run.archive and not is_dominated(bound)
    ]
