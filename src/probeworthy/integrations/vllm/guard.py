"""Scoring the chats of `vllm serve` before its own handler answers them."""

__lazy_modules__ = ["vllm.exceptions"]

import json
import logging
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from starlette.requests import Request
from vllm.exceptions import VLLMValidationError

from probeworthy.integrations.vllm.answers import block_answer, merge_outputs, watch_answer
from probeworthy.integrations.vllm.backend import VllmBackend
from probeworthy.integrations.vllm.config import KEY
from probeworthy.monitor import Decision, Monitor, Prefilled
from probeworthy.probes import Probe
from probeworthy.probes.logit_cache import LogitCache
from probeworthy.server.decisions import DecisionReporter, select_decision
from probeworthy.server.errors import ApiError, to_api_error
from probeworthy.server.fields import list_scored_examples
from probeworthy.server.metrics import Metrics
from probeworthy.server.schemas import UpstreamChatBody
from probeworthy.server.scorers import reject_oversized, score_forwarded_prompts
from probeworthy.utils.errors import InputError

_MAX_SCORING_THREADS = 256  # each mostly waits for the engine
_MAX_CACHED_LOGITS = 2**18  # about 64 MiB
_IDENTIFIER_FIELDS = {"cache_salt", "request_id", "session_id"}
_logger = logging.getLogger(f"vllm.{KEY}")

_scored_generate: ContextVar[Callable[..., Any] | None] = ContextVar("generate", default=None)
"""The `generate` for the chat that is being handled, once it has been scored."""


class ChatGuard:
    """Replaces the chat handler, and the engine's `generate`, which then rejects other routes."""

    def __init__(
        self,
        backend: VllmBackend,
        probes: Mapping[str, Probe],
        *,
        trusted_roles: Sequence[str],
        block: bool,
        allowed_content: Sequence[str],
    ) -> None:
        monitor = Monitor(probes, backend, trusted_roles=trusted_roles)
        if allowed_content and monitor.answer_probes:
            raise InputError("A probe on answers reads only text, so no content can be allowed.")
        self._backend, self._reader, self._monitor = backend, backend.reader, monitor
        self._trusted_roles, self._logit_cache = trusted_roles, LogitCache(_MAX_CACHED_LOGITS)
        self._block, self._allowed_content = block, allowed_content
        self._reporter = DecisionReporter(monitor.probes, Metrics(), log_prompts=False)
        self._executor = ThreadPoolExecutor(_MAX_SCORING_THREADS, KEY)

    def install(self, state: Any) -> None:
        """Guard the application whose `app.state` is `state`."""
        chat = state.openai_serving_chat
        chat.create_chat_completion = partial(self._create_completion, chat.create_chat_completion)
        state.engine_client.generate = _generate_if_scored

    async def _create_completion(
        self, handler: Callable[..., Any], body: Any, request: Request
    ) -> Any:
        is_watched = bool(self._monitor.answer_probes)
        unsupported = {
            "kv_transfer_params": body.kv_transfer_params,  # it can replace the prompt's tokens
            "use_beam_search": body.use_beam_search,
            "n": is_watched and (body.n or 1) > 1,
            "vllm_xargs": KEY in (body.vllm_xargs or ()),
        }
        for name, is_set in unsupported.items():
            if is_set:
                raise VLLMValidationError(f"{name} is not supported with probes.", parameter=name)
        fields = {k: v for k, v in (await request.json()).items() if k not in _IDENTIFIER_FIELDS}
        authorization = request.headers.get("authorization", "")
        try:
            param, decision, prefilled = await self._reader.loop.run_in_executor(
                self._executor, self._score_chat, fields, body.cache_salt, authorization
            )
        except (ApiError, InputError) as error:
            api_error = to_api_error(error)
            raise VLLMValidationError(str(api_error), parameter=api_error.param) from None

        def report_decision(decision: Decision) -> None:
            report = self._reporter.format_decision(decision) | {"param": param}
            setattr(request.state, KEY, report)
            if decision.flagged:
                _logger.warning("A probe flagged a chat: %s", json.dumps(report))

        def generate(prompt: Any, params: Any, request_id: str, **options: Any) -> Any:
            if self._block and decision.flagged:
                return block_answer(prompt, params)
            if not prefilled:
                return self._reader.submit_request(prompt, params, request_id, **options)
            outputs = watch_answer(
                self._reader,
                self._monitor.probes,
                prefilled,
                prompt,
                params,
                options,
                block=self._block,
                on_decision=report_decision,
            )
            return merge_outputs(outputs, params)

        report_decision(decision)
        with _scored_generate.set(generate):
            response = await handler(body, request)
        if self._block and getattr(request.state, KEY)["flagged"]:
            # vLLM reports "tool_calls" if the released text holds a call, whatever ended it.
            for choice in getattr(response, "choices", ()):
                choice.finish_reason, choice.message.tool_calls = "content_filter", []
        return response

    def _score_chat(
        self, fields: dict[str, Any], salt: str | None, authorization: str
    ) -> tuple[str, Decision, Prefilled | None]:
        """Return the deciding field, its decision, and what the probes on answers need, if any."""
        UpstreamChatBody.from_fields(fields)
        monitor, salt = copy(self._monitor), salt or ""
        monitor.model = self._backend.with_cache_salt(salt)
        monitor.logit_cache = replace(self._logit_cache, salt=repr((authorization, salt)))
        examples = list_scored_examples(
            fields, monitor.probes.values(), self._trusted_roles, self._allowed_content
        )
        for example in examples:  # vLLM would reject it only after all its windows were read
            reject_oversized(monitor, example)
        example, decision = select_decision(examples, score_forwarded_prompts(monitor, examples))
        if not monitor.answer_probes or (self._block and decision.flagged):
            return example.id, decision, None
        return example.id, decision, monitor.prefill_batch(examples[:1], decisions=[decision])[0]


def _generate_if_scored(*args: Any, **kwargs: Any) -> AsyncGenerator[Any]:
    if not (generate := _scored_generate.get()):
        raise VLLMValidationError(
            "This server has probes, which do not score this route. Use /v1/chat/completions."
        )
    return generate(*args, **kwargs)  # type: ignore[no-any-return]
