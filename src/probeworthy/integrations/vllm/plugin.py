"""The plug-in for `vllm serve`: an entry point prepares the engine, and a middleware guards it.

vLLM only logs a plug-in that it cannot import, but fails on such a middleware. So the server
cannot start unguarded once its command names the middleware.
"""

__lazy_modules__ = ["vllm"]

import asyncio
import json
import os
from functools import partial
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from vllm import EngineArgs, envs

from probeworthy.integrations.vllm.backend import VllmBackend
from probeworthy.integrations.vllm.config import KEY, create_engine_config
from probeworthy.integrations.vllm.guard import ChatGuard
from probeworthy.integrations.vllm.reader import StateReader
from probeworthy.monitor import load_probes
from probeworthy.probes import Probe
from probeworthy.utils.errors import InputError

PROBES_VARIABLE = "PROBEWORTHY_PROBES"


def register_plugin() -> None:
    """If PROBEWORTHY_PROBES is set, make the engine of `vllm serve` return those probes' states."""
    if not os.environ.get(PROBES_VARIABLE):
        return
    parse_engine_args = EngineArgs.from_cli_args.__func__

    def parse_with_probes(cls: type, args: Any) -> Any:
        if (name := f"{__name__}.{Middleware.__name__}") not in getattr(args, "middleware", [name]):
            raise InputError(f"{PROBES_VARIABLE} is set, so add --middleware {name}.")
        if getattr(args, "grpc", False) or envs.VLLM_USE_RUST_FRONTEND is not False:
            raise InputError(
                "Probes need vLLM's Python HTTP server, not gRPC or its Rust frontend."
            )
        engine_args = parse_engine_args(cls, args)
        probes = _load_probes().values()
        engine_args.create_engine_config = partial(create_engine_config, engine_args, probes)
        return engine_args

    EngineArgs.from_cli_args = classmethod(parse_with_probes)


class Middleware:
    """Installs a `ChatGuard` at startup, and adds its decision to each response's headers."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_decision(message: Message) -> None:
            if message["type"] == "http.response.start" and (report := state.get(KEY)):
                header = (b"x-probeworthy-decision", json.dumps(report).encode())
                message = {**message, "headers": [*message.get("headers", ()), header]}
            await send(message)

        if scope["type"] == "lifespan":
            try:
                await _install_guard(scope["app"].state)
            except Exception as error:  # if it were raised, uvicorn would start without a lifespan
                await receive()
                await send({"type": "lifespan.startup.failed", "message": f"probeworthy: {error}"})
                return
        state = scope.setdefault("state", {})
        await self._app(scope, receive, send_with_decision)


async def _install_guard(state: Any) -> None:
    probes = _load_probes()
    if KEY not in state.engine_client.vllm_config.additional_config:
        raise InputError(f"vLLM did not load the plug-in. Add {KEY} to VLLM_PLUGINS.")
    if (observe := os.environ.get("PROBEWORTHY_OBSERVE") or "0") not in ("0", "1"):
        raise InputError(f"PROBEWORTHY_OBSERVE must be 0 or 1, got {observe!r}.")
    guard = await asyncio.to_thread(  # it waits for the engine, which runs on this event loop
        ChatGuard,
        VllmBackend(StateReader(state.engine_client, asyncio.get_running_loop())),
        probes,
        block=observe == "0",
        trusted_roles=_split_variable("PROBEWORTHY_TRUSTED_ROLES", ","),
        allowed_content=_split_variable("PROBEWORTHY_ALLOW_CONTENT", ","),
    )
    guard.install(state)


def _load_probes() -> dict[str, Probe]:
    if not (directories := _split_variable(PROBES_VARIABLE, os.pathsep)):
        raise InputError(f"Set {PROBES_VARIABLE} to a probe's directory, or a directory of probes.")
    return load_probes(directories)


def _split_variable(name: str, separator: str) -> list[str]:
    return [item for item in map(str.strip, os.environ.get(name, "").split(separator)) if item]
