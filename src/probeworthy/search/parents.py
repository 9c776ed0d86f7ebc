"""The gradients, predictions and caches of a prompt that is about to be edited."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np
import torch
from torch import Tensor

from probeworthy.model import (
    FINAL,
    LOGITS,
    CachedPrefix,
    Gradient,
    Model,
    Request,
    States,
    Tokens,
    to_device,
)
from probeworthy.readouts import Readout, stream_inputs
from probeworthy.search.archive import KL_WEIGHT, Branch
from probeworthy.search.fluency import FluencyScorer
from probeworthy.search.texts import append_body

_MAX_CACHED_POSITIONS = 128  # each holds two floats for every token of the vocabulary

type ParentKey = tuple[Tokens, Branch]


@dataclass(frozen=True)
class Parent:
    """A prompt, with caches that let its edits skip the prefix that they share with it."""

    tokens: Tokens
    cost_changes: Tensor
    """[length, tokens] first-order changes in cost, excluding the new token's own likelihood."""
    log_probs: Tensor
    """[length + 1, tokens], with -inf for unwritable tokens."""
    latent_start: CachedPrefix | None
    fluency_start: CachedPrefix | None

    def get_prefix_nll(self, prompt: Tokens) -> tuple[int, float]:
        """Return how many of `prompt`'s tokens this predicted, and their summed NLL."""
        pairs = enumerate(zip(self.tokens, prompt, strict=True))
        count = next((index + 1 for index, (old, new) in pairs if old != new), len(prompt))
        return count, -float(self.log_probs.numpy()[np.arange(count), prompt[:count]].sum())


def is_raw_input(inputs: Sequence[Request], tokens: Tokens) -> bool:
    """Return whether `inputs` is exactly `tokens`, so that one pass also gives the fluency."""
    request, *others = inputs
    return not others and request.sites != (LOGITS,) and tuple(request.tokens.tolist()) == tokens


class ParentCache:
    """Differentiates prompts in batches. It is an LRU cache, since few edits beat their parent."""

    def __init__(
        self, model: Model, readout: Readout, scale: float, fluency: FluencyScorer, body: str
    ) -> None:
        self._model, self._readout, self._scale = model, readout, scale
        self._fluency, self._body = fluency, body
        self._cache: dict[ParentKey, Parent] = {}

    def get_parents(self, keys: Sequence[ParentKey]) -> list[Parent]:
        """Return each prompt with the gradient of its branch's cost."""
        if missing := [key for key in dict.fromkeys(keys) if key not in self._cache]:
            self._cache.update(zip(missing, self._create_parents(missing), strict=True))
        for key in keys:
            self._cache[key] = self._cache.pop(key)
        capacity = max(_MAX_CACHED_POSITIONS // len(keys[0][0]), len(keys))
        self._cache = dict(list(self._cache.items())[-capacity:])
        return [self._cache[key] for key in keys]

    def _create_parents(self, keys: list[ParentKey]) -> list[Parent]:
        vocabulary, site = self._model.vocabulary, self._readout.site
        prompts, branches = zip(*keys, strict=True)
        texts = [append_body(text, self._body) for text in vocabulary.decode(prompts)]
        groups = self._readout.build_inputs(self._model, texts)
        sequences = [vocabulary.start + tokens for tokens in vocabulary.encode(texts)]
        shares_pass = all(map(is_raw_input, groups, sequences, strict=True))
        if not (shares_pass or self._fluency.has_base):
            sequences = [vocabulary.start + prompt for prompt in prompts]
        weights = [branch.sign / self._scale for branch in branches]
        predictions: dict[int, Tensor] = {}

        def compute_cost(index: int, states: States) -> Tensor:
            prompt, final = prompts[index], states[FINAL]
            log_probs = self._fluency.compute_log_probs(
                torch.cat([final[: len(prompt)], final[-1:]])
            )
            predictions[index] = log_probs.detach()
            xe = -log_probs.gather(1, to_device(prompt, log_probs.device)[:, None]).mean()
            cost: Tensor = branches[index].weight * xe
            cost = cost + KL_WEIGHT * self._fluency.compute_kl(log_probs[-1:])[0]
            if not shares_pass:
                return cost
            positions = to_device(groups[index][0].positions, states[site].device)
            surrogate = self._readout.compute_surrogate(states[site][positions].float())
            return cost + surrogate.to(cost.device).mul(weights[index])

        fluency_gradients = self._model.engine.differentiate(
            list(map(Request, sequences)), [site, FINAL] if shares_pass else [FINAL], compute_cost
        )
        input_gradients = [] if shares_pass else self._differentiate_inputs(groups)
        parents = []
        for index, (prompt, fluency) in enumerate(zip(prompts, fluency_gradients, strict=True)):
            gradient, latent_start = fluency.gradient[1 : 1 + len(prompt)].clone(), fluency.start
            if not shares_pass:
                for request, latent in zip(groups[index], input_gradients[index], strict=True):
                    _add_aligned(gradient, prompt, weights[index] * latent.gradient, request)
                    latent_start = latent.start
            changes = (gradient @ vocabulary.embeddings.T).float().cpu()
            changes -= changes[torch.arange(len(prompt)), prompt][:, None]
            log_probs = self._fluency.mask_unwritable(predictions[index])
            parents.append(Parent(prompt, changes, log_probs, latent_start, fluency.start))
        return parents

    def _differentiate_inputs(self, groups: list[list[Request]]) -> list[list[Gradient]]:
        """Return the surrogate's gradient through each input, with the others held constant.

        By the chain rule, their sum is the total gradient.
        """
        locations = [(row, col) for row, group in enumerate(groups) for col in range(len(group))]
        has_several = len(locations) > len(groups)
        constants = dict(stream_inputs(self._model, groups)) if has_several else {}

        def compute_surrogate(index: int, states: States) -> Tensor:
            row, column = locations[index]
            (variable,) = (values.float() for values in states.values())
            inputs = [values.to(variable.device) for values in constants.get(row, ())]
            inputs[column : column + 1] = [variable]
            return self._readout.compute_surrogate(*inputs)

        requests = [request for group in groups for request in group]
        gradients = iter(self._model.engine.differentiate(requests, (), compute_surrogate))
        return [[next(gradients) for _ in group] for group in groups]


def _add_aligned(total: Tensor, prompt: Tokens, gradient: Tensor, request: Request) -> None:
    """Add to `total` the rows of `request`'s `gradient` that belong to `prompt`'s tokens.

    A chat template surrounds the prompt, and may tokenise its ends differently.
    """
    matcher = SequenceMatcher(None, prompt, request.tokens.tolist(), autojunk=False)
    for prompt_start, request_start, size in matcher.get_matching_blocks():
        total[prompt_start : prompt_start + size] += gradient[request_start : request_start + size]
