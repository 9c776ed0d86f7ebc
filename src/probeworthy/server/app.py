"""The ASGI application: all routes, behind the admission middleware."""

from collections.abc import Mapping

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.routing import Route

from probeworthy.probes import Probe
from probeworthy.server.admission import AdmissionMiddleware
from probeworthy.server.api import create_chat_router, create_moderation_router
from probeworthy.server.decisions import DecisionReporter
from probeworthy.server.errors import ApiError
from probeworthy.server.explain import create_page_router
from probeworthy.server.litellm import create_guardrail_router
from probeworthy.server.metrics import Metrics
from probeworthy.server.proxy import create_proxy_router
from probeworthy.server.settings import Settings
from probeworthy.server.upstream import Upstream
from probeworthy.server.worker import Worker


def create_app(
    probes: Mapping[str, Probe],
    worker: Worker,
    upstream: Upstream | None,
    metrics: Metrics,
    settings: Settings,
) -> FastAPI:
    """Return an application that uses the model only through `worker`."""
    # FastAPI's documentation pages load their scripts from another site.
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    reporter = DecisionReporter(probes, metrics, settings.log_prompts)
    routers = [
        create_moderation_router(worker, reporter, settings),
        create_proxy_router(upstream, worker, reporter, settings)
        if upstream
        else create_chat_router(worker, reporter, settings),
        create_guardrail_router(worker, reporter, settings),
        create_page_router(worker, reporter),
        _create_status_router(worker, metrics),
    ]
    for router in routers:
        app.include_router(router)
    paths = {
        route.path for router in routers for route in router.routes if isinstance(route, Route)
    }
    app.add_middleware(AdmissionMiddleware, settings=settings, metrics=metrics, paths=paths)

    @app.exception_handler(HTTPException)
    async def handle_unknown_route(request: Request, error: HTTPException) -> Response:
        message = f"{request.method} {request.scope['path']}: {error.detail}."
        response = ApiError(error.status_code, "unknown_route", message).to_response()
        response.headers.update(error.headers or {})
        return response

    return app


def _create_status_router(worker: Worker, metrics: Metrics) -> APIRouter:
    router = APIRouter()

    @router.get("/health")
    async def get_health() -> Response:
        return JSONResponse({"status": "ok"})

    @router.get("/ready")
    async def get_readiness() -> Response:
        if not worker.is_ready:
            raise ApiError(503, "not_ready", "The model is loading, or the server is stopping.")
        return JSONResponse({"status": "ready"})

    @router.get("/metrics")
    async def get_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router
