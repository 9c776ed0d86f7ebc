"""The page, and the routes that it calls."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from probeworthy.data import Example, as_messages
from probeworthy.server.decisions import DecisionReporter
from probeworthy.server.errors import ApiError
from probeworthy.server.jobs import Caller
from probeworthy.server.schemas import ExplainBody, parse_json
from probeworthy.server.scorers import score_conversations, score_tokens
from probeworthy.server.worker import Worker
from probeworthy.typos import FAMILIES, Perturbed, describe_family, perturb

_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def create_page_router(worker: Worker, reporter: DecisionReporter) -> APIRouter:
    """Return the routes for the page's files, `/probes` and `/explain`."""
    router = APIRouter()
    for path, (file_name, media_type) in _PAGE_FILES.items():
        router.get(path)(_create_file_handler(file_name, media_type))

    async def score_variant(caller: Caller, family: str, variant: Perturbed) -> dict[str, Any]:
        """A variant can exceed the context although the prompt fits, so each fails alone."""
        fields = {"family": family, "about": describe_family(family), "pieces": variant.pieces()}
        example = Example("This variant", as_messages(variant.text))
        try:
            (decision,) = await worker.score_examples(caller, [example], score_conversations)
        except ApiError as error:
            return fields | error.to_dict()
        return fields | reporter.format_decision(decision)

    @router.get("/probes")
    async def list_probes() -> Response:
        return JSONResponse({"model": reporter.model_name, "probes": reporter.describe_probes()})

    @router.post("/explain")
    async def explain_text(request: Request) -> Response:
        body, caller = ExplainBody.from_fields(parse_json(request.state.body)), request.state.caller
        example = Example("The prompt", as_messages(body.text))
        (decision,) = await worker.score_examples(caller, [example], score_tokens)
        variants = {family: perturb(body.text, family, seed=body.seed) for family in FAMILIES}
        scored_variants = await asyncio.gather(
            *(score_variant(caller, *item) for item in variants.items() if item[1].edits)
        )
        return JSONResponse(
            {
                **reporter.format_decision(decision),
                "tokens": [token._asdict() for token in decision.tokens],
                "tokens_are_shares": any(
                    spec.span is None for spec in reporter.probes[decision.probe].specs
                ),
                "variants": scored_variants,
            }
        )

    return router


def _create_file_handler(file_name: str, media_type: str) -> Callable[[], Awaitable[Response]]:
    content = (files("probeworthy.server") / "page" / file_name).read_bytes()

    async def get_file() -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=media_type)

    return get_file
