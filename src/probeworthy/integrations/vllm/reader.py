"""Activations from a running vLLM engine. All coroutines run on the engine's event loop."""

__lazy_modules__ = ["vllm", "vllm.inputs", "vllm.sampling_params"]

import asyncio
import uuid
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm import SamplingParams
from vllm.inputs import tokens_input
from vllm.sampling_params import RequestOutputKind

from probeworthy.integrations.vllm.config import KEY, get_vllm_layer
from probeworthy.model import Generation, Request, Site
from probeworthy.utils.errors import InputError

type _Rows = dict[int, Tensor]
"""By position, the states of the requested layers, concatenated."""


class StateReader:
    """Submits requests to an `AsyncLLM` from `create_engine_config`, and collects their states."""

    def __init__(self, engine: Any, loop: asyncio.AbstractEventLoop) -> None:
        self.engine, self.loop, self.submit_request = engine, loop, engine.generate
        self.max_tokens: int = engine.model_config.max_model_len - 1
        """The longest sequence that can be read: vLLM needs room to sample one more token."""
        self.generation_config: dict[str, Any] = engine.model_config.try_get_generation_config()
        end_tokens: Any = self.generation_config.get("eos_token_id")
        self._end_tokens = {*np.ravel(end_tokens).tolist(), engine.renderer.get_eos_token_id()}
        self._rows: dict[str, _Rows] = {}
        self._process_outputs = engine.output_processor.process_outputs
        engine.output_processor.process_outputs = self._collect_states

    async def read_requests(self, requests: Sequence[Request], salt: str | None) -> list[Tensor]:
        """Return each request's states at its one site. A prefix of another shares its sequence."""
        groups: list[list[Request]] = []
        for request in sorted(requests, key=lambda request: request.packed, reverse=True):
            if not (groups and groups[-1][0].packed.startswith(request.packed)):
                groups.append([])
            groups[-1].append(request)
        tasks = [asyncio.create_task(self._read_group(group, salt)) for group in groups]
        try:
            states = {k: v for group in await asyncio.gather(*tasks) for k, v in group.items()}
        finally:
            for task in tasks:
                task.cancel()
        return [states[request] for request in requests]

    async def decode_answer(
        self, generation: Generation, prompt: Any, params: Any, **options: Any
    ) -> AsyncGenerator[Any]:
        """Pass an answer's tokens and states to `generation`, and then yield each `RequestOutput`.

        Args:
            generation: Once it is finished, the request is aborted.
            prompt: vLLM's `TokensInput`.
            params: vLLM's `SamplingParams`, for one answer.
            **options: Those of `AsyncLLM.generate`.
        """
        tokens, specs = list(prompt["prompt_token_ids"]), generation.specs
        sites, position = list({spec.engine_site for spec in specs}), len(tokens)
        params = copy(params)
        params.output_kind = RequestOutputKind.DELTA
        params.max_tokens = max(min(params.max_tokens, self.max_tokens - position), 1)
        with self._capture(params, sites, [(position, self.max_tokens)]) as (request_id, rows):
            async with aclosing(
                self.submit_request(prompt, params, request_id, **options)
            ) as steps:
                async for output in steps:
                    (completion,) = output.outputs
                    if (reason := completion.finish_reason) in ("abort", "error"):
                        raise RuntimeError(f"vLLM ended a request with finish_reason={reason}.")
                    tokens += completion.token_ids
                    stop = len(tokens) - (reason == "stop" and tokens[-1] in self._end_tokens)
                    missing = [index for index in range(position, stop) if index not in rows]
                    if reason and sites and missing:  # no step took the last token as its input
                        spans, salt = [(missing[0], stop)], prompt.get("cache_salt")
                        rows |= await self._read_spans(tokens[:stop], sites, spans, salt)
                    while position < len(tokens) and not generation.is_finished:
                        if not sites or position == stop:
                            generation.add_token(tokens[position])
                        elif position in rows:
                            states = dict(
                                zip(sites, rows.pop(position).chunk(len(sites)), strict=True)
                            )
                            generation.add_token(
                                tokens[position], {spec: states[spec.engine_site] for spec in specs}
                            )
                        else:
                            break
                        position += 1
                    if reason and not generation.is_finished:
                        generation.finish("stop" if reason == "stop" else "length")
                    yield output
                    if generation.is_finished:
                        return

    async def _read_group(self, group: list[Request], salt: str | None) -> dict[Request, Tensor]:
        request_sites = {request: site for request in group for site in request.sites or ()}
        sites = list(set(request_sites.values()))
        spans = sorted({(int(r.positions.min()), int(r.positions.max()) + 1) for r in group})
        rows = await self._read_spans(group[0].tokens.tolist(), sites, spans, salt)
        return {
            request: torch.stack([rows[position] for position in request.positions.tolist()]).chunk(
                len(sites), 1
            )[sites.index(site)]
            for request, site in request_sites.items()
        }

    async def _read_spans(
        self, tokens: list[int], sites: list[Site], spans: list[tuple[int, int]], salt: str | None
    ) -> _Rows:
        params = SamplingParams(max_tokens=1, temperature=0, detokenize=False)
        with self._capture(params, sites, spans) as (request_id, rows):
            async for _ in self.submit_request(
                tokens_input(tokens, cache_salt=salt), params, request_id
            ):
                pass
        if any(position not in rows for span in spans for position in range(*span)):
            raise RuntimeError("vLLM did not return the states of every position that was read.")
        return rows

    @contextmanager
    def _capture(
        self, params: Any, sites: list[Site], spans: list[tuple[int, int]]
    ) -> Iterator[tuple[str, _Rows]]:
        """Add the capture to `params`, and yield a request id and the rows that arrive for it."""
        layers = list(map(get_vllm_layer, sites))
        available = self.engine.vllm_config.additional_config[KEY]
        if missing := set(layers) - set(available):
            raise InputError(
                f"This vLLM engine was started for other probes: it lacks layer {min(missing) - 1}."
            )
        if sites:
            params.extra_args = {
                **(params.extra_args or {}),
                KEY: {"layers": layers, "spans": spans},
            }
        request_id = f"{KEY}-{uuid.uuid4().hex}"
        try:
            yield request_id, self._rows.setdefault(request_id, {})
        finally:
            del self._rows[request_id]

    def _collect_states(self, outputs: list[Any], *args: Any, **kwargs: Any) -> Any:
        """Take the states from the engine's outputs. A preempted request repeats positions."""
        for output in outputs:
            if (block := output.pooling_output) is not None:
                output.pooling_output = None
                request = self.engine.output_processor.request_states.get(output.request_id)
                if request and (rows := self._rows.get(request.external_req_id)) is not None:
                    # The block may be a view of a message buffer.
                    rows.update(zip(block[:, 0].long().tolist(), block[:, 1:].clone(), strict=True))
        return self._process_outputs(outputs, *args, **kwargs)
