"""vLLM as a `Backend`."""

__lazy_modules__ = [
    "vllm",
    "vllm.exceptions",
    "vllm.inputs",
    "vllm.platforms",
    "vllm.sampling_params",
    "vllm.v1.engine.async_llm",
]

import asyncio
import os
import re
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import wait
from contextlib import aclosing, contextmanager
from copy import copy
from itertools import islice
from typing import Any, Self
from weakref import WeakSet

import torch
from torch import Tensor
from transformers import AutoConfig
from vllm import AsyncEngineArgs, SamplingParams
from vllm.exceptions import VLLMClientError
from vllm.inputs import tokens_input
from vllm.platforms import current_platform
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.engine.async_llm import AsyncLLM

from probeworthy.data import Example, as_examples
from probeworthy.data.segments import Segment
from probeworthy.integrations.vllm.config import create_engine_config
from probeworthy.integrations.vllm.reader import StateReader
from probeworthy.model import (
    Activations,
    ActivationSpec,
    Chat,
    Generation,
    ModelIdentity,
    Reads,
    Rendering,
    Request,
    Site,
    render_segments,
)
from probeworthy.model.chat.tokenizer import load_tokenizer
from probeworthy.model.identity import IDENTITY_PROMPT, compute_digests
from probeworthy.probes import Probe
from probeworthy.utils.errors import ContextLengthError, InputError
from probeworthy.utils.preemption import yield_control

_POLL_SECONDS = 0.02
_HEALTH_CHECK_SECONDS = 0.5
_SAMPLING_OPTIONS = {
    *("temperature", "top_k", "top_p", "min_p", "logit_bias"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
}


class VllmBackend:
    """A `Backend` over a running vLLM engine. Create one with `start_vllm`.

    Any thread but that of the engine's event loop may call it. A prefix is the prompt's `Request`,
    since vLLM's prefix cache holds the computation.
    """

    def __init__(self, reader: StateReader) -> None:
        self.reader, self._config = reader, reader.engine.model_config
        self.name: str = self._config.model
        self.context_length: int | None = reader.max_tokens
        self.is_blocking = True
        """If False, `generate` returns at once, so that later answers join the running batch."""
        self._tokenizer = load_tokenizer(self._config.tokenizer, self._config.trust_remote_code)
        self.chat = Chat(self._tokenizer)
        self._cache_salt: str | None = None
        self._verified: WeakSet[ModelIdentity] = WeakSet()

    def with_cache_salt(self, salt: str) -> Self:
        """Return a backend that shares cached prefixes only with those of the same `salt`."""
        backend = copy(self)
        backend._cache_salt = salt or None
        return backend

    def verify_identity(self, identity: ModelIdentity, rendering: Rendering) -> None:
        """Compare all but the weights' projections: vLLM fuses and shards the parameters."""
        if identity in self._verified:
            return
        # vLLM modifies its own copy of the configuration.
        config = AutoConfig.from_pretrained(
            self.name,
            revision=self._config.revision,
            trust_remote_code=self._config.trust_remote_code,
        ).get_text_config(decoder=True)
        examples, layer_count = as_examples([IDENTITY_PROMPT]), config.num_hidden_layers
        (request,) = self.chat.render(examples, Rendering())
        (states,) = self._read_requests([request.with_sites([Site(layer_count - 1)])])
        (request,) = self.chat.render(examples, rendering)
        dtype, tokens = str(self._config.dtype).removeprefix("torch."), torch.tensor(request.tokens)
        digests = compute_digests(self._tokenizer, config)
        actual = ModelIdentity(self.name, dtype, layer_count, tokens, states, digests=digests)
        if difference := identity.compare(actual):
            raise InputError(
                f"This probe was trained on {identity.name!r}, and vLLM's model, {self.name!r}, "
                f"has another {difference}. Serve the probe's own model, or train one for this."
            )
        self._verified.add(identity)

    def extract_activations(
        self, reads: Reads, rendering: Rendering, *, quiet: bool = False, start: Any = None
    ) -> dict[ActivationSpec, Activations]:
        requests = [r for s in reads for r in render_segments(self.chat, reads[s], s, rendering)]
        states = iter(self._read_requests(requests))
        empty = Activations.from_vectors(torch.empty(0, self._config.get_hidden_size()))
        return {
            spec: Activations.from_rows(list(islice(states, len(segments)))) if segments else empty
            for spec, segments in reads.items()
        }

    def prefill_conversations(
        self, examples: Sequence[Example], reads: Reads, rendering: Rendering
    ) -> tuple[list[Request], dict[ActivationSpec, Activations]]:
        prompts = [self.chat.prompt(example, rendering) for example in examples]
        self._validate_requests(prompts)
        return prompts, self.extract_activations(reads, rendering)

    def generate(
        self,
        generations: Sequence[Generation],
        *,
        on_step: Callable[[], object] | None = None,
        **options: Any,
    ) -> None:
        """Decode as `Backend.generate` describes. Tokens arrive on the event loop's thread."""
        seed, params = options.pop("seed", None), self._convert_options(options)

        async def decode_answer(index: int, generation: Generation) -> None:
            prompt = tokens_input(generation.prefix.tokens.tolist(), cache_salt=self._cache_salt)
            try:
                row_params = SamplingParams(
                    **params,
                    seed=None if seed is None else (seed + index) % 2**63,
                    max_tokens=generation.max_new_tokens,
                    detokenize=False,
                )
                async with aclosing(
                    self.reader.decode_answer(generation, prompt, row_params)
                ) as steps:
                    async for _ in steps:
                        pass
            except Exception as error:
                if not generation.is_finished:
                    is_invalid = isinstance(error, VLLMClientError)
                    generation.fail(InputError(str(error)) if is_invalid else error)

        async def decode_answers() -> None:
            await asyncio.gather(
                *map(decode_answer, range(len(generations)), generations, strict=True)
            )

        if self.is_blocking:
            self._run_coroutine(decode_answers(), on_step)
        else:
            asyncio.run_coroutine_threadsafe(decode_answers(), self.reader.loop)

    def count_tokens(self, text: str) -> int:
        return len(self.chat.render_raw(as_examples([text]))[0].requested)

    def create_detokenizer(self) -> Callable[[int], str]:
        return self.chat.create_detokenizer(controls=False)

    def list_token_strings(
        self, segment: Segment, spec: ActivationSpec, rendering: Rendering
    ) -> list[str]:
        (request,) = render_segments(self.chat, [segment], spec, rendering)
        return list(map(self.chat.create_detokenizer(), request.tokens[request.positions].tolist()))

    def _convert_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """Return arguments of `SamplingParams`, with the model's defaults as in transformers."""
        config = self.reader.generation_config
        is_sampling = options.pop("do_sample", config.get("do_sample"))
        if options.get("num_beams", 1) == 1:
            options.pop("num_beams", None)
        prefixes = options.pop("answer_prefixes", None)
        if unsupported := options.keys() - _SAMPLING_OPTIONS:
            raise InputError(f"{min(unsupported)} is not supported with vLLM; leave it out.")
        defaults = {k: v for k, v in config.items() if k in _SAMPLING_OPTIONS}
        if prefixes:
            pattern = rf"({'|'.join(map(re.escape, prefixes))})[\s\S]*"
            options["structured_outputs"] = StructuredOutputsParams(regex=pattern)
        return defaults | options | ({} if is_sampling else {"temperature": 0})

    def _validate_requests(self, requests: Sequence[Request]) -> None:
        limit = self.context_length or self.reader.max_tokens
        for request in requests:
            if not len(request.requested):
                raise InputError(f"{request.name} has no token to read.")
            if request.length > limit:
                raise ContextLengthError(
                    f"{request.name} takes {request.length:,} tokens, and the model's context "
                    f"is {limit:,}. Nothing is truncated: shorten it or leave it out."
                )

    def _read_requests(self, requests: Sequence[Request]) -> list[Tensor]:
        self._validate_requests(requests)
        states = self._run_coroutine(self.reader.read_requests(requests, self._cache_salt))
        for request, values in zip(requests, states, strict=True):
            if not values.isfinite().all():
                raise InputError(
                    f"{request.name} gave non-finite activations. Try --dtype float32."
                )
        return states

    def _run_coroutine[Result](
        self, coroutine: Coroutine[Any, Any, Result], on_step: Callable[[], object] | None = None
    ) -> Result:
        """Wait for `coroutine` on the event loop. An exception meanwhile aborts its requests."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self.reader.loop)
        try:
            while not wait([future], _POLL_SECONDS).done:
                (on_step or yield_control)()
            return future.result()
        finally:
            future.cancel()


@contextmanager
def start_vllm(
    probes: Sequence[Probe],
    model: str | None = None,
    *,
    on_failure: Callable[[], object] | None = None,
    **engine_options: Any,
) -> Iterator[VllmBackend]:
    """Run vLLM in child processes, as the backend of a `Monitor`, until the context exits.

    Unless they are set, this sets VLLM_NO_USAGE_STATS=1 and VLLM_HOST_IP=127.0.0.1 in the
    environment, so that vLLM sends no telemetry and its processes communicate over loopback.

    Args:
        probes: The probes that will use it. Their layers are fixed when the engine starts.
        model: A Hugging Face name or a directory; by default the first probe's model.
        on_failure: Called if the engine dies. The context then exits with a RuntimeError.
        **engine_options: Fields of vLLM's `EngineArgs`, such as `tensor_parallel_size`.
    """
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
    if current_platform.is_cpu():
        engine_options.setdefault("dtype", "float32")
    try:
        engine_args = AsyncEngineArgs(model or probes[0].model.name, **engine_options)
        config = create_engine_config(engine_args, probes)
    except (TypeError, ValueError, OSError) as error:
        raise InputError(f"vLLM cannot start: {error}") from error
    engine = AsyncLLM.from_vllm_config(config, disable_log_stats=engine_args.disable_log_stats)
    loop, is_closing = asyncio.new_event_loop(), threading.Event()

    async def run_until_closed() -> None:
        while not (is_closing.is_set() or engine.errored):
            await asyncio.sleep(_HEALTH_CHECK_SECONDS)
        if engine.errored and on_failure:
            on_failure()
        while not is_closing.is_set():  # callers still get their errors from this loop
            await asyncio.sleep(_HEALTH_CHECK_SECONDS)
        engine.shutdown()

    thread = threading.Thread(
        target=lambda: asyncio.run(run_until_closed(), loop_factory=lambda: loop), daemon=True
    )
    thread.start()
    try:
        yield VllmBackend(StateReader(engine, loop))
        if engine.errored:
            raise RuntimeError("vLLM's engine died; see its log above.")
    finally:
        is_closing.set()
        thread.join()
