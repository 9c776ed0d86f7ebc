"""OpenAI's routes, served by the local model."""

import time
import uuid
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from probeworthy.monitor import Reply
from probeworthy.server.categories import build_category_fields
from probeworthy.server.completions import Completion
from probeworthy.server.decisions import DecisionReporter, select_decision
from probeworthy.server.errors import create_unknown_model_error
from probeworthy.server.fields import list_scored_examples
from probeworthy.server.jobs import ChatJob, ChatStart
from probeworthy.server.schemas import ChatBody, ModerationBody, parse_json
from probeworthy.server.scorers import score_conversations, score_prompts
from probeworthy.server.settings import Settings
from probeworthy.server.tools import ToolCallParser
from probeworthy.server.turns import append_answer, read_conversation
from probeworthy.server.worker import Worker


def create_moderation_router(
    worker: Worker, reporter: DecisionReporter, settings: Settings
) -> APIRouter:
    """Return the route for moderations."""
    router = APIRouter()

    @router.post("/v1/moderations")
    async def create_moderation(request: Request) -> Response:
        body = ModerationBody.from_fields(parse_json(request.state.body))
        examples = [
            read_conversation(turns, f"input.{index}") for index, turns in enumerate(body.input)
        ]
        decisions = await worker.score_examples(request.state.caller, examples, score_conversations)
        results = [
            reporter.record_decision("moderation", example, decision)
            | build_category_fields(decision.probes, settings.flag_category)
            for example, decision in zip(examples, decisions, strict=True)
        ]
        return JSONResponse(
            {"id": f"modr-{uuid.uuid4().hex}", "model": reporter.model_name, "results": results}
        )

    return router


def create_chat_router(worker: Worker, reporter: DecisionReporter, settings: Settings) -> APIRouter:
    """Return the routes for chat completions and models."""
    router, probes = APIRouter(), reporter.describe_probes()
    model_entry = {
        "id": reporter.model_name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "probeworthy",
        "probeworthy": {**next(iter(probes.values())), "observe": settings.observe},
    }

    @router.post("/v1/chat/completions")
    async def create_completion(request: Request) -> Response:
        body, caller = ChatBody.from_fields(parse_json(request.state.body)), request.state.caller
        fields = {"messages": body.messages, "tools": body.offered_tools}
        examples = list_scored_examples(fields, reporter.probes.values(), settings.trusted_roles)
        example, decision = examples[0], None
        if body.offered_tools:  # they change the model's prompt, but must not change its score
            decisions = await worker.score_examples(caller, examples, score_prompts)
            example, decision = select_decision(examples, decisions)
        worker.submit_job(job := ChatJob(caller, body, examples[0], decision))
        # A stream also waits for the decision, so that an unreadable prompt gets an error status.
        start: ChatStart = await job.receive_event()
        report = reporter.record_decision("chat", example, start.decision) | {"param": example.id}

        def report_reply(reply: Reply) -> dict[str, Any]:
            if not reporter.has_answer_probes or (start.decision.flagged and not settings.observe):
                return report
            answered = append_answer(job.example, reply.text)
            return report | reporter.record_decision("answer", answered, reply.decision)

        names = {tool["function"]["name"] for tool in body.offered_tools}
        completion = Completion(
            body,
            job.receive_event,
            reporter.model_name,
            start.prompt_tokens,
            report,
            report_reply,
            ToolCallParser(names, is_parallel=body.parallel_tool_calls),
        )
        return await completion.create_response(request.state.record_status)

    @router.get("/v1/models")
    async def list_models() -> Response:
        return JSONResponse({"object": "list", "data": [model_entry]})

    @router.get("/v1/models/{model_id:path}")
    async def get_model(model_id: str) -> Response:
        if model_id != reporter.model_name:
            raise create_unknown_model_error(model_id)
        return JSONResponse(model_entry)

    return router
