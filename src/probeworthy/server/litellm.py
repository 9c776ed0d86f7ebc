"""LiteLLM's generic guardrail API, through which its proxy has prompts and answers scored."""

import json
from collections import OrderedDict, defaultdict
from dataclasses import replace
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import ConfigDict, Field

from probeworthy.data import Example, Message, as_messages
from probeworthy.monitor import Decision
from probeworthy.server.decisions import DecisionReporter, select_decision
from probeworthy.server.errors import ApiError, to_api_error
from probeworthy.server.fields import list_scored_examples
from probeworthy.server.jobs import Caller
from probeworthy.server.schemas import MAX_TURNS, Body, parse_json
from probeworthy.server.scorers import score_forwarded_answers, score_forwarded_prompts
from probeworthy.server.settings import Settings
from probeworthy.server.turns import append_answer
from probeworthy.server.worker import Worker
from probeworthy.utils.errors import InputError

_MAX_STORED_CHARACTERS = 2**24  # of prompts, for each API key
_ENTRY_CHARACTERS = 1024  # the overhead of a stored prompt


class GuardrailBody(Body):
    model_config = ConfigDict(extra="ignore")

    input_type: Literal["request", "response"]
    litellm_call_id: str = Field("", max_length=256)
    request_data: dict[str, Any] = Field({})
    structured_messages: list[Message] = Field([], fail_fast=True, max_length=MAX_TURNS)
    texts: list[str] = Field([], fail_fast=True, max_length=MAX_TURNS)
    images: list[Any] = Field([])
    tools: list[Any] = Field([])
    tool_calls: list[Any] = Field([])


class _PromptStore:
    """One API key's most recent prompts, since LiteLLM sends an answer without its prompt."""

    def __init__(self) -> None:
        self.prompts: OrderedDict[tuple[str, str], Example] = OrderedDict()
        self._size = 0

    def add_prompt(self, call: tuple[str, str], prompt: Example) -> None:
        if previous := self.prompts.pop(call, None):
            self._size -= previous.size + _ENTRY_CHARACTERS
        self.prompts[call] = prompt
        self._size += prompt.size + _ENTRY_CHARACTERS
        while self._size > _MAX_STORED_CHARACTERS:
            self._size -= self.prompts.popitem(last=False)[1].size + _ENTRY_CHARACTERS


def create_guardrail_router(
    worker: Worker, reporter: DecisionReporter, settings: Settings
) -> APIRouter:
    """Return the route that LiteLLM's `generic_guardrail_api` calls."""
    router, stores = APIRouter(), defaultdict[int, _PromptStore](_PromptStore)

    async def score_body(body: GuardrailBody, caller: Caller) -> Decision | None:
        store, call = stores[caller.key_index], (caller.user, body.litellm_call_id)
        is_prompt = body.input_type == "request"
        if not (is_prompt or reporter.has_answer_probes):
            return None
        if body.images and "image_url" not in settings.allowed_content:
            raise InputError("Only text is scored, not image_url.")
        if is_prompt:
            examples = _list_prompts(body, reporter, settings)
            if examples and body.litellm_call_id and reporter.has_answer_probes:
                store.add_prompt(call, examples[0])
        elif prompt := store.prompts.get(call):
            examples = _list_answers(body, prompt)
        else:
            raise InputError(
                "An answer is scored after its prompt, which this server has not seen. "
                "The guardrail's mode must include pre_call."
            )
        if not examples:
            return None
        scorer = score_forwarded_prompts if is_prompt else score_forwarded_answers
        decisions = await worker.score_examples(caller, examples, scorer)
        example, decision = select_decision(examples, decisions)
        reporter.record_decision("chat" if is_prompt else "answer", example, decision)
        return decision

    @router.post("/beta/litellm_basic_guardrail_api")
    async def apply_guardrail(request: Request) -> Response:
        body = GuardrailBody.from_fields(parse_json(request.state.body))
        user = str(body.request_data.get("user_api_key_hash") or "")[:256]
        try:
            decision = await score_body(body, replace(request.state.caller, user=user))
        except (ApiError, InputError) as error:
            # LiteLLM can be set to ignore a guardrail's errors, and hides their messages.
            if to_api_error(error).status != 400:
                raise
            return _block_call(f"probeworthy cannot score this {body.input_type}: {error}")
        if decision and decision.flagged and not settings.observe:
            return _block_call(f"The probe {decision.probe!r} flagged this {body.input_type}.")
        return JSONResponse({"action": "NONE"})

    return router


def _block_call(reason: str) -> Response:
    return JSONResponse({"action": "BLOCKED", "blocked_reason": reason})


def _list_prompts(
    body: GuardrailBody, reporter: DecisionReporter, settings: Settings
) -> list[Example]:
    """Return the conversation, the tools, and each text that is not part of the conversation."""
    turns = list(map(_convert_thinking_blocks, body.structured_messages))
    turn_texts = {text for turn in turns for text in _list_contents(turn)}
    texts = [text for text in body.texts if text not in turn_texts]
    if not turns and body.tool_calls:
        texts.append(json.dumps(body.tool_calls, ensure_ascii=False))
    if not (turns or texts or body.tools):
        return []
    fields = {
        "messages": turns or [{"role": "user", "content": texts.pop(0) if texts else ""}],
        "tools": body.tools,
    }
    examples = list_scored_examples(
        fields, reporter.probes.values(), settings.trusted_roles, settings.allowed_content
    )
    return examples + [Example("texts", as_messages(text)) for text in texts]


def _list_answers(body: GuardrailBody, prompt: Example) -> list[Example]:
    """Each text may be another choice, so it is scored alone, as are the tool calls."""
    answers = [append_answer(prompt, text) for text in body.texts]
    if body.tool_calls:
        turn = {"role": "assistant", "content": "", "tool_calls": body.tool_calls}
        answers.append(Example(prompt.id, as_messages([*prompt.messages, turn])))
    return answers


def _list_contents(turn: Message) -> list[str]:
    parts = content if isinstance(content := turn.get("content"), list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return [text for text in texts if isinstance(text, str)]


def _convert_thinking_blocks(turn: Message) -> Message:
    """LiteLLM returns Anthropic's reasoning in this field, and clients send it back."""
    if not isinstance(blocks := turn.get("thinking_blocks"), list) or turn.get("thinking"):
        return turn
    texts = (block.get("thinking", "") if isinstance(block, dict) else block for block in blocks)
    return turn | {"thinking_blocks": None, "thinking": "\n".join(map(str, texts))}
