"""A left-to-right beam search over tokens that the model proposes."""

from probeworthy.model import Tokens
from probeworthy.search.run import SearchRun

_TEMPERATURE = 1.5
_CANDIDATES_PER_BEAM = 8


def run_beam_search(run: SearchRun) -> None:
    """Add one token in each step. If `max_steps` is reached, finish with a single beam."""
    branch = run.branches[0]
    beams: dict[Tokens, float] = {(): 0.0}
    for prefix_length in range(1, run.length + 1):
        beam_width = max(run.batch // _CANDIDATES_PER_BEAM, 1) if run.take_step() else 1
        log_probs = run.objective.predict_next_tokens(list(beams))
        sampled = run.sample_indices(log_probs / _TEMPERATURE, 4 * run.batch)
        nll = {
            (*prompt, token): beams[prompt] - log_prob
            for tokens, token_log_probs in zip(
                sampled.T.tolist(), log_probs.gather(1, sampled).T.tolist(), strict=True
            )
            for prompt, token, log_prob in zip(beams, tokens, token_log_probs, strict=True)
            if log_prob > -float("inf")
        }
        prompts = run.filter_new(list(nll)[: 4 * run.batch])[: beam_width * _CANDIDATES_PER_BEAM]
        if not prompts:
            return
        # Assume that the remaining tokens have an NLL slightly below `max_xe`.
        remaining_nll = (run.length - prefix_length) * 0.8 * min(branch.max_xe, 10)
        costs = {
            prompt: branch.compute_cost(z, (nll[prompt] + remaining_nll) / run.length)
            for prompt, z in zip(prompts, run.objective.compute_surrogate_z(prompts), strict=True)
        }
        beams = {
            prompt: nll[prompt] for prompt in sorted(costs, key=costs.__getitem__)[:beam_width]
        }
    run.score(list(beams))
