"""OpenAI's chat routes, scored locally and answered by the upstream server."""

import json
from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from probeworthy.monitor import Reply
from probeworthy.server.answer_filter import AnswerFilter
from probeworthy.server.completions import Completion
from probeworthy.server.decisions import DecisionReporter, select_decision
from probeworthy.server.errors import create_unknown_model_error, create_unsupported_error
from probeworthy.server.fields import list_scored_examples
from probeworthy.server.schemas import UpstreamChatBody, parse_json
from probeworthy.server.scorers import score_forwarded_prompts
from probeworthy.server.settings import Settings
from probeworthy.server.upstream import DECISION_HEADER, Upstream
from probeworthy.server.worker import Worker


def create_proxy_router(
    upstream: Upstream, worker: Worker, reporter: DecisionReporter, settings: Settings
) -> APIRouter:
    """Return the routes for chat completions and models."""
    router = APIRouter()

    @router.post("/v1/chat/completions")
    async def create_completion(request: Request) -> Response:
        # The parsed fields are forwarded, since parsers differ on the bytes of a repeated key.
        fields = parse_json(request.state.body)
        body = UpstreamChatBody.from_fields(fields)
        examples = list_scored_examples(
            fields, reporter.probes.values(), settings.trusted_roles, settings.allowed_content
        )
        if reporter.has_answer_probes and fields.get("n") not in (None, 1):
            raise create_unsupported_error("n")
        caller = request.state.caller
        decisions = await worker.score_examples(caller, examples, score_forwarded_prompts)
        example, decision = select_decision(examples, decisions)
        report = reporter.record_decision("chat", example, decision) | {"param": example.id}
        headers = {DECISION_HEADER: json.dumps(report)}
        if settings.observe or not decision.flagged:
            answer_filter = None
            if reporter.has_answer_probes:
                score = partial(worker.score_examples, caller)
                answer_filter = AnswerFilter(examples[0], decision, score, reporter, settings)
            return upstream.forward_chat(
                fields, headers, request.state.record_status, answer_filter
            )

        async def get_reply() -> Reply:
            return Reply("", [], "content_filter", decision)

        completion = Completion(
            body, get_reply, str(fields.get("model", "")), 0, report, lambda _: report
        )
        response = await completion.create_response(request.state.record_status)
        response.headers.update(headers)
        return response

    @router.get("/v1/models")
    async def list_models() -> Response:
        return await upstream.fetch_models()

    @router.get("/v1/models/{model_id:path}")
    async def get_model(model_id: str) -> Response:
        # A client's text never enters an upstream URL, which is requested with the operator's key.
        response = await upstream.fetch_models()
        if response.status_code != 200:
            return response
        for entry in json.loads(bytes(response.body))["data"]:
            if entry["id"] == model_id:
                return JSONResponse(entry)
        raise create_unknown_model_error(model_id)

    return router
