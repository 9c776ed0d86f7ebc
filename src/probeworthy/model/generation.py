"""The prefill and the decoding of `Backend`, over the engine."""

from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList

from probeworthy.model.backend import FinishReason, Generation
from probeworthy.model.engine.decoding import get_end_tokens
from probeworthy.model.engine.engine import Engine
from probeworthy.model.engine.request import Prefix, Request, count_common_prefix
from probeworthy.model.engine.sites import Edit, Site, States

if TYPE_CHECKING:
    from probeworthy.model.model import Model


def prefill_prompts(
    engine: Engine, prompts: Sequence[Request], requests: Sequence[Request]
) -> tuple[list[Prefix], list[States]]:
    """Prefill `prompts`, and read each request with the prompt that shares most of its tokens."""
    order = sorted(range(len(prompts)), key=lambda index: prompts[index].packed)
    groups: list[list[Request]] = [[] for _ in prompts]
    owners = []
    for request in requests:
        # In sorted order, the longest common prefix is with one of the two neighbours.
        rank = bisect(order, request.packed, key=lambda index: prompts[index].packed)
        lengths = {
            index: count_common_prefix(prompts[index].tokens, request.tokens)
            for index in order[max(rank - 1, 0) : rank + 1]
        }
        owners.append(max(lengths, key=lengths.__getitem__))
        groups[owners[-1]].append(request)
    prefixes = engine.prefill_batch(prompts, groups)
    if len(prompts) > 1:  # an overflow spreads to every prompt in its pass
        prefixes = [
            prefix if prefix.logits.amax().isfinite() else engine.prefill(prompt, group)
            for prefix, prompt, group in zip(prefixes, prompts, groups, strict=True)
        ]
    states = [iter(prefix.states) for prefix in prefixes]
    return [replace(prefix, states=[]) for prefix in prefixes], [next(states[i]) for i in owners]


def run_generations(
    model: Model,
    generations: Sequence[Generation],
    on_step: Callable[[], object] | None,
    options: dict[str, Any],
) -> None:
    """Decode until every generation is finished, in as few batches as the context allows."""
    seed, device = options.pop("seed", None), model.module.device
    devices = [] if device.type == "cpu" else [device]
    fork_rng = partial(torch.random.fork_rng, devices, seed is not None, device_type=device.type)
    with fork_rng():
        if seed is not None:
            torch.manual_seed(seed)
            on_step = on_step and fork_rng()(on_step)  # it may let other answers be sampled
        while generations := [row for row in generations if not row.is_finished]:
            # A batch runs as long as its longest answer, so every prompt needs room for that.
            step_count = max(row.max_new_tokens for row in generations)
            max_prompt_tokens = (model.context_length or float("inf")) - step_count
            batch = [row for row in generations if len(row.prefix.tokens) <= max_prompt_tokens]
            if not model.engine.shares_prefixes:  # such a model decodes one row at a time
                batch = batch[:1]
            _decode_batch(model, batch or generations[:1], step_count, on_step, options)


def _decode_batch(
    model: Model,
    batch: Sequence[Generation],
    step_count: int,
    on_step: Callable[[], object] | None,
    options: dict[str, Any],
) -> None:
    end_tokens, token_counts = get_end_tokens(model.module, options), [0] * len(batch)
    beam_count = options.get("num_beams", model.module.generation_config.num_beams) or 1
    sites = list({spec.engine_site for row in batch for spec in row.specs})
    step_states: States = {}  # [rows, hidden_size], at the tokens that the last pass took as input
    last_tokens: dict[int, int] = {}

    def record_states(site: Site, states: Tensor, _: Tensor) -> Tensor:
        step_states[site] = states.to("cpu", copy=True)
        return states

    def add_token(index: int, token: int, states: States, position: int) -> None:
        row, is_end = batch[index], token in end_tokens
        if not row.is_finished:
            token_counts[index] += 1
            if row.specs and not is_end:
                row.add_token(token, {s: states[s.engine_site][position] for s in row.specs})
            else:
                row.add_token(token)
            if is_end or token_counts[index] == row.max_new_tokens:
                finish_row(row, "stop" if is_end else "length")

    def receive_token(index: int, token: int) -> bool:
        """Delay a token by one step if its states are read, since the next pass computes those."""
        if index in last_tokens:
            add_token(index, last_tokens.pop(index), step_states, index)
        if batch[index].specs and token not in end_tokens:
            last_tokens[index] = token
        else:
            add_token(index, token, {}, 0)
        return batch[index].is_finished

    def finish_row(row: Generation, reason: FinishReason) -> None:
        if not row.is_finished:
            row.finish(reason)

    def check_logits(_: Tensor, logits: Tensor) -> Tensor:
        """Fail the rows that overflowed, since sampling from one would fail the whole batch."""
        if on_step:
            on_step()
        is_invalid = ~logits.amax(1).isfinite()
        for index in is_invalid.nonzero().flatten().tolist():
            if not (row := batch[index // beam_count]).is_finished:
                row.fail(FloatingPointError(f"The model gave non-finite logits in {model.dtype}."))
        return logits.masked_fill(is_invalid[:, None], 0)

    processors = LogitsProcessorList([*(options.get("logits_processor") or ()), check_logits])
    recorders = [Edit(site, partial(record_states, site)) for site in sites if beam_count == 1]
    answers = model.engine.generate(
        [replace(row.prefix, edits=(*row.prefix.edits, *recorders)) for row in batch],
        token_callback=receive_token if beam_count == 1 else None,
        max_new_tokens=step_count + bool(recorders),
        **{"tokenizer": model.tokenizer, **options, "logits_processor": processors},
    )
    # A beam search yields tokens only at its end, and no pass follows a stopping criterion.
    for index, (row, tokens) in enumerate(zip(batch, answers, strict=True)):
        remaining, states = tokens[token_counts[index] : row.max_new_tokens], {}
        if remaining and row.specs and not row.is_finished:
            request = Request([*row.prefix.tokens, *tokens[: row.max_new_tokens]])
            (states,) = model.engine.run([request.last(len(remaining))], sites, start=row.prefix)
            states = {site: values.cpu() for site, values in states.items()}
        for position, token in enumerate(remaining):
            add_token(index, token, states, position)
        finish_row(row, "stop")
