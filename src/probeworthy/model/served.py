"""A `Model` as one client of a server sees it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch

from probeworthy.data import Example
from probeworthy.model.activations import Activations
from probeworthy.model.backend import Generation, Reads
from probeworthy.model.chat.rendering import Rendering
from probeworthy.model.engine.request import Prefix
from probeworthy.model.engine.sites import States
from probeworthy.model.identity import ModelIdentity
from probeworthy.model.model import Model
from probeworthy.model.prefix_cache import MIN_PREFIX_TOKENS, PrefixCache
from probeworthy.model.sampling import AnswerLogitsProcessor
from probeworthy.model.spec import ActivationSpec
from probeworthy.utils.errors import InputError


class ServedModel(Model):
    """A view of `model` that continues conversations from `cache`, and can be preempted."""

    def __init__(self, model: Model, cache: PrefixCache) -> None:
        vars(self).update(vars(model))
        self._model, self._cache = model, cache
        self._uses_cache = cache.max_bytes > 0 and model.engine.shares_prefixes

    def verify_identity(self, identity: ModelIdentity, rendering: Rendering) -> None:
        """Verify the underlying model, for which earlier results are remembered."""
        self._model.verify_identity(identity, rendering)

    def extract_activations(
        self,
        reads: Reads,
        rendering: Rendering,
        *,
        quiet: bool = False,
        start: Prefix | None = None,
    ) -> dict[ActivationSpec, Activations]:
        """Read each long conversation from its cached prefix, and all other segments together."""
        requests = self._render_reads(reads, rendering)
        flat = list(chain(*requests.values()))
        groups = defaultdict(list)
        for index, segment in enumerate(chain(*reads.values())):
            if self._uses_cache and segment.in_history:
                groups[id(segment.conversation)].append(index)
        states: dict[int, States] = {}
        for indices in groups.values():
            indices.sort(key=lambda index: -flat[index].length)
            group = [flat[index] for index in indices]
            if group[0].length >= MIN_PREFIX_TOKENS:
                sites = {site for request in group for site in request.sites or ()}
                cached = self._cache.find_prefix(group[0].tokens, sites)
                results, prefix = self.engine.run_and_cache(group, cached or start)
                for index, values in zip(indices, results, strict=True):
                    states[index] = self.validate_states(flat[index], values)
                self._cache.add_prefix(prefix, sites)
        if remaining := [index for index in range(len(flat)) if index not in states]:
            stream = self.stream(
                [flat[index] for index in remaining],
                list({spec.engine_site for spec in reads}),
                quiet=quiet,
                start=start,
            )
            states.update((remaining[index], values) for index, values in stream)
        return self._group_by_spec(requests, map(states.pop, range(len(flat))))

    def prefill_conversations(
        self, examples: Sequence[Example], reads: Reads, rendering: Rendering
    ) -> tuple[list[Prefix], dict[ActivationSpec, Activations]]:
        """Prefill a single long conversation from its cached prefix. A batch uses no cache."""
        if not (self._uses_cache and len(examples) == 1) or (
            (prompt := self.chat.prompt(examples[0], rendering)).length < MIN_PREFIX_TOKENS
        ):
            return super().prefill_conversations(examples, reads, rendering)
        requests = self._render_reads(reads, rendering)
        flat = list(chain(*requests.values()))
        start = self._cache.find_prefix(prompt.tokens, None)
        prefix = self.engine.prefill(prompt, flat, start=start)
        states = map(self.validate_states, flat, prefix.states, strict=True)
        activations = self._group_by_spec(requests, states)
        prefix.states.clear()
        if prefix.logits.amax().isfinite():
            self._cache.add_prefix(prefix, None)
        return [prefix], activations

    def generate(
        self,
        generations: Sequence[Generation],
        *,
        on_step: Callable[[], object] | None = None,
        **options: Any,
    ) -> None:
        """Decode with the options of `AnswerLogitsProcessor`, whose prefixes are given as text."""
        penalties = options.pop("frequency_penalty", 0), options.pop("presence_penalty", 0)
        logit_bias, prefixes = options.pop("logit_bias", {}), options.pop("answer_prefixes", ())
        if logit_bias and max(logit_bias) >= len(self.tokenizer):
            raise InputError(f"logit_bias: {max(logit_bias)} is not a token of this model.")
        if any(penalties) or logit_bias or prefixes:
            tokens = [self.tokenizer.encode(text, add_special_tokens=False) for text in prefixes]
            options["logits_processor"] = [AnswerLogitsProcessor(*penalties, logit_bias, tokens)]
        device = self.module.device

        def run_step_callback() -> None:
            """Keep this batch's random state, since other batches sample while it is paused."""
            devices = [] if device.type == "cpu" else [device]
            with torch.random.fork_rng(devices, device_type=device.type):
                if on_step:
                    on_step()

        super().generate(generations, on_step=run_step_callback, **options)
