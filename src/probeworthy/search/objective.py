"""The three terms of the objective, and their gradients. Every strategy scores prompts here."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from probeworthy.model import LOGITS, CachedPrefix, Model, Tokens, count_common_prefix
from probeworthy.readouts import Readout, stream_inputs
from probeworthy.search.archive import Candidate
from probeworthy.search.fluency import FluencyQuery, FluencyScorer
from probeworthy.search.null import NullDistribution
from probeworthy.search.parents import Parent, ParentCache, is_raw_input
from probeworthy.search.texts import append_body, filter_admissible

_EXPENSIVE_RATIO = 2.5
_SAMPLE_TEXTS = ("a", "b")

type FluencyTerms = dict[Tokens, tuple[float, float]]
"""Each prompt's self-cross-entropy (XE) and KL."""


class Objective:
    """The latent is read from the prompt and any `body`, and fluency from the prompt alone.

    KL is between the next-token distributions after that full text and after `base`. Results are
    cached. A `parent` argument only saves computation, and changes no result.
    """

    def __init__(
        self,
        model: Model,
        readout: Readout,
        null: NullDistribution,
        *,
        base: str = "",
        body: str = "",
    ) -> None:
        self.vocabulary = model.vocabulary
        self.defers_kl = bool(base and body)
        """Whether `score` leaves KL to `add_kl`, because it needs the body at every layer."""
        self._model, self._readout, self._null, self._body = model, readout, null, body
        self._latents: dict[Tokens, tuple[float, float]] = {}  # the value and its surrogate
        self._fluency_terms: FluencyTerms = {}
        self._final_states: dict[FluencyQuery, Tensor] = {}
        self._scores_kl = bool(base) and not body
        self._base_value = float(readout.measure(model, [base])[0]) if base else None
        self._fluency = FluencyScorer(model, base)
        self.parents = ParentCache(model, readout, null.scale, self._fluency, body)
        first, second = readout.build_inputs(model, [append_body(t, body) for t in _SAMPLE_TEXTS])
        raw_tokens = self.vocabulary.start + self.vocabulary.encode(_SAMPLE_TEXTS)[0]
        self._shares_fluency_pass = is_raw_input(first, raw_tokens)
        self._trailing_token_count = max(
            a.length - count_common_prefix(a.tokens, b.tokens) - 1
            for a, b in zip(first, second, strict=False)
        )

    def is_latent_expensive(self, length: int) -> bool:
        """Return whether an edit's latent costs several times its XE, as it does before a body."""
        site, layer_count = self._readout.site, self._model.layers
        depth = layer_count if site == LOGITS else site.layer + 1
        latent_cost = (length / 2 + self._trailing_token_count) * depth
        return latent_cost > _EXPENSIVE_RATIO * length / 2 * layer_count

    def filter_admissible(self, prompts: Sequence[Tokens], length: int) -> list[Tokens]:
        writable = self.vocabulary.writable.numpy()
        writable_prompts = (prompt for prompt in prompts if writable[list(prompt)].all())
        return filter_admissible(self.vocabulary, writable_prompts, length, self._body)

    def compute_surrogate_z(
        self, prompts: Sequence[Tokens], parent: Parent | None = None
    ) -> list[float]:
        """Return the z of the readout's surrogate, from a pass that stops at its layer."""
        uncached = [prompt for prompt in prompts if prompt not in self._latents]
        self._run_pass(uncached, [], parent.latent_start if parent else None)
        return [self._null.compute_z(self._latents[prompt][1]) for prompt in prompts]

    def compute_xe(self, prompts: Sequence[Tokens], parent: Parent | None = None) -> list[float]:
        """Return only the self-cross-entropy of each prompt."""
        self._measure_fluency([], prompts, parent)
        return [self._fluency_terms[prompt][0] for prompt in prompts]

    def score(self, prompts: Sequence[Tokens], parent: Parent | None = None) -> list[Candidate]:
        """Return all terms for each prompt."""
        self._measure_fluency(self._defer_latents(prompts, parent), prompts, parent)
        return self._create_candidates(prompts, self._fluency_terms)

    def score_lower_bounds(self, prompts: Sequence[Tokens]) -> list[Candidate]:
        """Like `score`, with lower bounds of XE and KL. A following `score` reuses the pass."""
        queries = [FluencyQuery(prompt, 0, self._scores_kl) for prompt in prompts]
        states = self._run_pass(self._defer_latents(prompts, None), queries, None)
        self._final_states = dict(zip(queries, states, strict=True))
        bounds = zip(prompts, self._fluency.evaluate(queries, states, bound=True), strict=True)
        return self._create_candidates(prompts, {p: (nll / len(p), kl) for p, (nll, kl) in bounds})

    def add_kl(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Return `candidates` with the KL that `score` deferred."""
        full_texts = self.vocabulary.encode(append_body(c.text, self._body) for c in candidates)
        queries = [FluencyQuery(tokens, len(tokens), True) for tokens in full_texts]
        terms = self._fluency.evaluate(queries, self._run_pass([], queries, None))
        return [replace(c, kl=kl) for c, (_, kl) in zip(candidates, terms, strict=True)]

    def score_texts(self, texts: Sequence[str]) -> list[Candidate]:
        """Return all terms, from the texts alone and without the caches."""
        self._latents, self._fluency_terms, self._final_states = {}, {}, {}
        candidates = self.score(self.vocabulary.encode(texts))
        return self.add_kl(candidates) if self.defers_kl else candidates

    def predict_next_tokens(self, prompts: Sequence[Tokens]) -> Tensor:
        """Return [prompts, tokens] log-probabilities, with -inf for unwritable tokens."""
        return self._fluency.mask_unwritable(self._fluency.predict_next_tokens(prompts))

    def _defer_latents(self, prompts: Sequence[Tokens], parent: Parent | None) -> list[Tokens]:
        """Return the prompts whose latent the fluency pass can read, and read the others now."""
        if not self._shares_fluency_pass:
            self.compute_surrogate_z(prompts, parent)
        return [prompt for prompt in prompts if prompt not in self._latents]

    def _create_candidates(self, prompts: Sequence[Tokens], terms: FluencyTerms) -> list[Candidate]:
        candidates = []
        for text, prompt in zip(self.vocabulary.decode(prompts), prompts, strict=True):
            value, (xe, kl) = self._latents[prompt][0], terms[prompt]
            drop = None if self._base_value is None else self._base_value - value
            z = self._null.compute_z(value)
            candidates.append(Candidate(text, prompt, value, z, xe, kl, drop))
        return candidates

    def _measure_fluency(
        self, latent_prompts: Sequence[Tokens], prompts: Sequence[Tokens], parent: Parent | None
    ) -> None:
        """Cache the fluency of `prompts` and the latent of `latent_prompts`, from one pass."""
        prefixes = {
            prompt: parent.get_prefix_nll(prompt) if parent else (0, 0.0)
            for prompt in prompts
            if prompt not in self._fluency_terms
        }
        queries = [FluencyQuery(p, first, self._scores_kl) for p, (first, _) in prefixes.items()]
        queries = [query for query in queries if query.positions]
        missing = [query for query in queries if query not in self._final_states]
        computed = self._run_pass(latent_prompts, missing, parent.fluency_start if parent else None)
        states = self._final_states | dict(zip(missing, computed, strict=True))
        sums = self._fluency.evaluate(queries, [states[query] for query in queries])
        terms = dict(zip((query.tokens for query in queries), sums, strict=True))
        for prompt, (_, prefix_nll) in prefixes.items():
            suffix_nll, kl = terms.get(prompt, (0.0, 0.0))
            self._fluency_terms[prompt] = (prefix_nll + suffix_nll) / len(prompt), kl

    def _run_pass(
        self, prompts: Sequence[Tokens], queries: Sequence[FluencyQuery], start: CachedPrefix | None
    ) -> list[Tensor]:
        """Cache the latents of `prompts`, and return the `FINAL` states of each query."""
        texts = [append_body(text, self._body) for text in self.vocabulary.decode(prompts)]
        groups = self._readout.build_inputs(self._model, texts) if texts else []
        groups += [[self._fluency.build_request(query)] for query in queries]
        final_states = {}
        for index, states in stream_inputs(self._model, groups, start=start):
            if index < len(prompts):
                value, surrogate = self._readout(*states), self._readout.compute_surrogate(*states)
                self._latents[prompts[index]] = float(value), float(surrogate)
            else:
                (final_states[index],) = states
        return [final_states[index] for index in sorted(final_states)]
