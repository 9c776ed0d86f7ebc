"""The engine: runs token sequences up to the requested sites, and returns their activations."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

from torch import Tensor
from transformers import DynamicCache, PreTrainedModel

from probeworthy.model.engine import exactness
from probeworthy.model.engine.backoff import retry_on_oom
from probeworthy.model.engine.batches import batch_by_length, run_batches
from probeworthy.model.engine.caches import select_reusable_prefix, stack_caches
from probeworthy.model.engine.decoding import TokenCallback, decode_answers
from probeworthy.model.engine.forward import Forward
from probeworthy.model.engine.gradients import Objective, run_gradients
from probeworthy.model.engine.hooks import list_user_hooks
from probeworthy.model.engine.norms import find_fusable_norms
from probeworthy.model.engine.prefill import pack_prompts, run_chunked_prefill, run_prefill
from probeworthy.model.engine.request import (
    CachedPrefix,
    Gradient,
    Prefix,
    Request,
    assign_default_sites,
    count_common_prefix,
)
from probeworthy.model.engine.sharing import run_tree
from probeworthy.model.engine.sites import FINAL, LOGITS, Edit, Site, States
from probeworthy.model.engine.tree import split_into_trees
from probeworthy.model.engine.unembedding import Unembedding
from probeworthy.model.engine.workers import partition_requests, run_concurrently
from probeworthy.utils.errors import ContextLengthError, InputError

# With fewer parameters per block, a pass is bound by Python, and a second thread gains nothing.
_MIN_CONCURRENT_PARAMETERS = 2**20
_MAX_PREFILL_PACKS = 8  # a prompt longer than this many packs is prefilled in chunks


class Engine:
    """Runs a model for every other part of the package.

    Sequences are always given in full. A `start` only saves work: the prefix that a sequence
    shares with it is taken from its cache.

    Args:
        module: A Hugging Face causal language model.
    """

    def __init__(self, module: PreTrainedModel) -> None:
        self._forward = forward = Forward(module)
        self.unembed = Unembedding(forward)
        self.layers = len(forward.blocks)
        names = ("max_position_embeddings", "max_seq_len")  # the second is MPT's
        limits = (getattr(forward.config, name, None) for name in names)
        self.context: int | None = next(filter(None, limits), None)
        self.block_parameters = sum(weights.numel() for weights in forward.blocks[0].parameters())
        forward.fill_value = 0 if exactness.supports_mlp_skipping(forward) else None
        self.shares_prefixes = exactness.supports_prefix_sharing(forward)
        forward.uses_varlen = self.shares_prefixes and exactness.supports_varlen_attention(forward)
        # Enough rows for matrix products to run at full speed. More would only enlarge a mask.
        self.pack_tokens = 768 if module.device.type == "cpu" else 2048
        if forward.uses_varlen:
            self.pack_tokens = 8192
            forward.fused_norms = find_fusable_norms(module)

    def stream(
        self,
        requests: Sequence[Request],
        sites: Sequence[Site],
        *,
        edits: Sequence[Edit] = (),
        start: CachedPrefix | None = None,
        host: bool = False,
    ) -> Iterator[tuple[int, States]]:
        """Yield each request's index and states, in the order that is cheapest to compute.

        Args:
            requests: The sequences and positions to read.
            sites: The sites to read for each request that names none of its own.
            edits: Interventions that apply to every request.
            start: A cached prefix to reuse. It must have been computed with the same `edits`.
            host: Whether to yield the states on the CPU, copied while the next pass runs.
        """
        self.check(requests, sites, edits, start)
        forward = self._forward

        def attempt(pending: Sequence[Request]) -> Iterator[tuple[int, States]]:
            if not self.shares_prefixes:
                yield from run_batches(forward, pending, edits, 2 * self.pack_tokens, host=host)
                return

            def run_partition(indices: Sequence[int]) -> Iterator[tuple[int, States]]:
                partition = [pending[index] for index in indices]
                results = run_tree(forward, partition, edits, start, self.pack_tokens, host=host)
                return ((indices[index], states) for index, states in results)

            # The user's edits and hooks may keep state, so they never run on two threads.
            is_concurrent = (
                forward.module.device.type == "cpu"
                and self.block_parameters >= _MIN_CONCURRENT_PARAMETERS
                and not (edits or list_user_hooks(forward.module))
            )
            for indices in split_into_trees(pending):
                partitions = [indices]
                if is_concurrent:
                    local_indices = partition_requests([pending[index] for index in indices])
                    partitions = [[indices[i] for i in partition] for partition in local_indices]
                yield from run_concurrently(list(map(run_partition, partitions)))

        yield from retry_on_oom(self, assign_default_sites(requests, sites), attempt)

    def run(
        self,
        requests: Sequence[Request],
        sites: Sequence[Site],
        *,
        edits: Sequence[Edit] = (),
        start: CachedPrefix | None = None,
    ) -> list[States]:
        """Return each request's states, in the order given.

        Args:
            requests: The sequences and positions to read.
            sites: The sites to read for each request that names none of its own.
            edits: Interventions that apply to every request.
            start: A cached prefix to reuse. It must have been computed with the same `edits`.
        """
        return _sort_results(self.stream(requests, sites, edits=edits, start=start))

    def run_and_cache(
        self, requests: Sequence[Request], start: CachedPrefix | None
    ) -> tuple[list[States], CachedPrefix]:
        """Return the result of `run`, and the KV cache of `requests[0]` up to the deepest site.

        Args:
            requests: The sequences to read, each with its own sites. Needs `shares_prefixes`.
            start: A cached prefix to reuse, which reaches at least as deep.
        """
        self.check(requests, (), (), start)
        cache = DynamicCache()
        results = run_tree(self._forward, requests, (), start, self.pack_tokens, output_cache=cache)
        states = _sort_results(results)
        return states, CachedPrefix(requests[0].tokens[: cache.get_seq_length()], cache, ())

    def gradients(
        self,
        requests: Sequence[Request],
        sites: Sequence[Site],
        objective: Objective,
        *,
        edits: Sequence[Edit] = (),
    ) -> list[tuple[Tensor, Tensor]]:
        """Return each request's objective value and its [length, d] gradient at the embeddings.

        Args:
            requests: The sequences and positions to read.
            sites: The sites to read for each request that names none of its own.
            objective: Maps a request's index and states to a scalar.
            edits: Interventions that apply to every request.
        """
        results = self.differentiate(requests, sites, objective, edits=edits, caches=False)
        return [(result.value, result.gradient) for result in results]

    def differentiate(
        self,
        requests: Sequence[Request],
        sites: Sequence[Site],
        objective: Objective,
        *,
        edits: Sequence[Edit] = (),
        caches: bool = True,
    ) -> list[Gradient]:
        """Return the results of `gradients`, each with a cache that later passes can start from.

        Args:
            requests: The sequences and positions to read.
            sites: The sites to read for each request that names none of its own.
            objective: Maps a request's index and states to a scalar.
            edits: Interventions that apply to every request.
            caches: Whether to return caches. They exist only if `FINAL` or `LOGITS` is read.
        """
        self.check(requests, sites, edits)
        forward = self._forward

        def attempt(pending: Sequence[tuple[int, Request]]) -> Iterator[tuple[int, Gradient]]:
            for indices in batch_by_length(forward, [r for _, r in pending], self.pack_tokens):
                batch = dict(pending[index] for index in indices)
                has_cache = caches and self.shares_prefixes and _reaches_head(batch.values())
                results = run_gradients(forward, batch, objective, edits, return_caches=has_cache)
                yield from zip(indices, results, strict=True)

        items = list(enumerate(assign_default_sites(requests, sites)))
        return _sort_results(retry_on_oom(self, items, attempt))

    def prefill(
        self,
        prompt: Request,
        requests: Sequence[Request] = (),
        sites: Sequence[Site] = (),
        *,
        edits: Sequence[Edit] = (),
        start: CachedPrefix | None = None,
    ) -> Prefix:
        """Run a prompt through every layer, and return its KV cache and next-token logits.

        Args:
            prompt: The sequence to prefill.
            requests: Sequences to read into the result's `states`. Those that branch off `prompt`
                run in its pass if the model allows that, and otherwise from its cache.
            sites: The sites to read for each request that names none of its own.
            edits: Interventions that apply to the prefill and to generation from it.
            start: A cached prefix to reuse. It must have been computed with the same `edits`.
        """
        requests = assign_default_sites(requests, sites)
        self._validate_prefill([prompt], requests, edits, start)

        def attempt(_: object) -> Iterator[tuple[int, Prefix]]:
            yield 0, self._prefill_prompt(prompt, requests, edits, start)

        return _sort_results(retry_on_oom(self, [prompt], attempt))[0]

    def prefill_batch(
        self,
        prompts: Sequence[Request],
        requests: Sequence[Sequence[Request]] = (),
        sites: Sequence[Site] = (),
    ) -> list[Prefix]:
        """Run `prefill` for each prompt. Short prompts share passes and common prefixes.

        Args:
            prompts: The sequences to prefill.
            requests: For each prompt, the sequences to read with it.
            sites: The sites to read for each request that names none of its own.
        """
        groups = [assign_default_sites(group, sites) for group in requests or [()] * len(prompts)]
        self._validate_prefill(prompts, list(chain(*groups)))

        def attempt(pending: Sequence[Any]) -> Iterator[tuple[int, Prefix]]:
            is_packed = len(pending) > 1 and self.carries_riders
            batches = pack_prompts([prompt for prompt, _ in pending], self.pack_tokens)
            for batch in batches if is_packed else ([index] for index in range(len(pending))):
                if len(batch) == 1:
                    yield batch[0], self._prefill_prompt(*pending[batch[0]])
                    continue
                tokens, reads = (
                    [pending[i][0].tokens for i in batch],
                    [pending[i][1] for i in batch],
                )
                prefixes = run_prefill(self._forward, tokens, reads, (), DynamicCache())
                yield from zip(batch, prefixes, strict=True)

        return _sort_results(retry_on_oom(self, list(zip(prompts, groups, strict=True)), attempt))

    @cached_property
    def carries_riders(self) -> bool:
        """Whether requests that branch off a prompt can be read in the prompt's own pass."""
        return self.shares_prefixes and exactness.supports_fused_prefill(self._forward)

    def generate(
        self,
        prompts: Sequence[Prefix],
        *,
        token_callback: TokenCallback | None = None,
        **options: Any,
    ) -> list[list[int]]:
        """Return the tokens generated after each prompt.

        Args:
            prompts: Results of `prefill`. Their edits also apply during generation.
            token_callback: Receives a prompt's index and each new token. True ends that answer.
            **options: Options of transformers' `generate`.
        """
        if len({prefix.edits for prefix in prompts}) > 1:
            raise InputError("Prompts that are answered together must have the same edits.")
        forward = self._forward
        if self.shares_prefixes and prompts:
            cache = stack_caches([prefix.cache for prefix in prompts])
            return decode_answers(forward, dict(enumerate(prompts)), cache, token_callback, options)
        # A recurrent state cannot be padded, and is modified in place.
        return [
            decode_answers(
                forward, {index: prefix}, copy.deepcopy(prefix.cache), token_callback, options
            )[0]
            for index, prefix in enumerate(prompts)
        ]

    def check(
        self,
        requests: Sequence[Request],
        sites: Sequence[Site],
        edits: Sequence[Edit] = (),
        start: CachedPrefix | None = None,
    ) -> None:
        """Raise an `InputError`, before any work, if `stream` cannot run on these arguments."""
        request_sites = {site for request in requests for site in request.sites or ()}
        for site in (*sites, *request_sites, *(edit.site for edit in edits)):
            if not 0 <= site.layer < self.layers:
                raise InputError(
                    f"Layer {site.layer} is out of range: this model has 0 to {self.layers - 1}."
                )
        for request in requests:
            if not len(request.requested):
                raise InputError(f"{request.name} has no token to read.")
            if self.context and request.length > self.context:
                raise ContextLengthError(
                    f"{request.name} takes {request.length:,} tokens, and the model's context "
                    f"is {self.context:,}. Nothing is truncated: shorten it or leave it out."
                )
        if start and tuple(edits) != start.edits:
            raise InputError("A pass must have the same edits as the prefix that it starts from.")

    def _validate_prefill(
        self, prompts: Sequence[Request], requests: Sequence[Request], *arguments: Any
    ) -> None:
        self.check([*prompts, *requests], (), *arguments)
        if _reaches_head(requests):
            raise InputError("A prefill cannot read LOGITS or FINAL. Use run(..., start=prefix).")

    def _prefill_prompt(
        self,
        prompt: Request,
        requests: Sequence[Request],
        edits: Sequence[Edit] = (),
        start: CachedPrefix | None = None,
    ) -> Prefix:
        forward, tokens = self._forward, prompt.tokens
        if self.shares_prefixes and prompt.length > _MAX_PREFILL_PACKS * self.pack_tokens:
            return run_chunked_prefill(forward, tokens, requests, edits, start, self.pack_tokens)
        branches = {
            index: request
            for index, request in enumerate(requests)
            if count_common_prefix(tokens, request.tokens) <= request.positions.max()
        }
        deferred = branches if branches and (edits or start or not self.carries_riders) else {}
        fused = [request for index, request in enumerate(requests) if index not in deferred]
        if self.shares_prefixes:
            cache = select_reusable_prefix(start, [Request(tokens, [-1]), *fused])
            cached_length = cache.get_seq_length()
        else:
            cache, cached_length = DynamicCache(config=forward.config), 0
        (prefix,) = run_prefill(forward, [tokens], [fused], edits, cache, cached_length)
        deferred_states = self.run(list(deferred.values()), (), edits=edits, start=prefix)
        for index, states in zip(deferred, deferred_states, strict=True):
            prefix.states.insert(index, states)
        return prefix


def _reaches_head(requests: Iterable[Request]) -> bool:
    return any(site in (FINAL, LOGITS) for request in requests for site in request.sites or ())


def _sort_results[Result](results: Iterable[tuple[int, Result]]) -> list[Result]:
    return [result for _, result in sorted(results, key=itemgetter(0))]
