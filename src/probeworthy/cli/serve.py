"""`probeworthy serve`: probes and their model over HTTP."""

__lazy_modules__ = ["probeworthy.monitor", "probeworthy.stats.joint"]

import os
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from probeworthy.cli import model_options, options
from probeworthy.cli.engine_options import EngineOptions
from probeworthy.cli.groups import expand_option_groups
from probeworthy.monitor import load_probes
from probeworthy.server import (
    API_KEY_VARIABLE,
    DEFAULT_CONTEXT_LENGTH,
    MIB,
    UPSTREAM_KEY_VARIABLE,
    OpenAICategory,
    Settings,
    open_listener,
)
from probeworthy.stats.joint import describe_joint_fpr
from probeworthy.utils.errors import InputError

_EXTRA_MODULES = ("fastapi", "httpx", "prometheus_client", "uvicorn")
_access_option = options.make_option_factory("Access and limits")
_upstream_option = options.make_option_factory("Upstream")


@expand_option_groups()
def serve(
    directories: Annotated[
        list[Path],
        typer.Argument(metavar="PROBE...", help="A probe's directory, or a directory of probes."),
    ],
    *,
    observe: Annotated[
        bool, typer.Option("--observe", help="Answer flagged chats too; only report the score.")
    ] = False,
    trusted_role: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE", help="Do not score turns of this role. May be repeated."),
    ] = None,
    flag_category: Annotated[
        OpenAICategory,
        typer.Option(
            metavar="CATEGORY",
            help="The OpenAI moderation category that a probe sets, unless it is named after one.",
        ),
    ] = Settings.flag_category,
    log_prompts: Annotated[
        bool, typer.Option("--log-prompts", help="Log each prompt and its score to stderr.")
    ] = False,
    host: Annotated[
        str, _access_option("The address to listen on. Beyond loopback, it needs an API key.")
    ] = Settings.host,
    port: Annotated[int, _access_option("0 takes a free one.", min=0, max=65535)] = Settings.port,
    api_key: Annotated[
        list[str] | None,
        _access_option(
            "A client's key. May be repeated; in the variable, separate keys by spaces.",
            envvar=API_KEY_VARIABLE,
            metavar="KEY",
        ),
    ] = None,
    max_queue: Annotated[
        int, _access_option("Requests waiting or running; any more get a 429.", min=1)
    ] = Settings.max_queue,
    max_body_mib: Annotated[int, _access_option("The largest request body.", min=1)] = (
        Settings.max_body_bytes // MIB
    ),
    max_context: Annotated[
        int | None,
        _access_option(
            "The most tokens in a prompt and its answer.",
            min=1,
            show_default=f"the model's context, or else {DEFAULT_CONTEXT_LENGTH}",
        ),
    ] = None,
    cache_mib: Annotated[
        int,
        _access_option("Memory for conversations' earlier turns, divided among the keys.", min=0),
    ] = Settings.cache_bytes // MIB,
    client_timeout: Annotated[
        float, _access_option("Seconds that a client gets to send a request.", min=0.1, max=86400)
    ] = Settings.client_timeout_seconds,
    grace: Annotated[
        float, _access_option("Seconds that requests get at shutdown.", min=0, max=86400)
    ] = Settings.grace_seconds,
    upstream: Annotated[
        str | None,
        _upstream_option(
            "Forward chats that are not flagged to this OpenAI-compatible base URL, with the key "
            f"in {UPSTREAM_KEY_VARIABLE}.",
            metavar="URL",
        ),
    ] = None,
    allow_content: Annotated[
        list[str] | None,
        _upstream_option(
            "Let this type of content, such as image_url, pass unscored to the upstream server or "
            "through LiteLLM. May be repeated.",
            metavar="TYPE",
        ),
    ] = None,
    model: model_options.ProbeModel = None,
    loading: EngineOptions,
) -> None:
    """Serve moderations and guarded chat completions, in the format of OpenAI's API."""
    if not all(map(find_spec, _EXTRA_MODULES)):
        raise InputError("The server needs its extra: pip install 'probeworthy[serve]'.")
    settings = Settings(
        host=host,
        port=port,
        api_keys=api_key or (),
        observe=observe,
        trusted_roles=trusted_role or (),
        flag_category=flag_category,
        max_queue=max_queue,
        max_body_bytes=max_body_mib * MIB,
        max_context=max_context,
        cache_bytes=cache_mib * MIB,
        client_timeout_seconds=client_timeout,
        grace_seconds=grace,
        log_prompts=log_prompts,
        upstream_url=upstream,
        upstream_api_key=os.environ.get(UPSTREAM_KEY_VARIABLE) or None,
        allowed_content=allow_content or (),
    )
    with open_listener(settings) as listener, ExitStack() as stack:
        # Python 3.14 ignores __lazy_modules__, and this import fails without the extra.
        from probeworthy.server.lifecycle import Server, run_server

        probes = load_probes(directories)
        if len(probes) > 1:
            typer.echo(describe_joint_fpr([probe.threshold for probe in probes.values()]), err=True)
        model_name = model or next(iter(probes.values())).model.name
        server = Server(probes, listener, settings)
        run_server(
            server, lambda: loading.open_backend(model_name, probes.values(), stack, server.stop)
        )
