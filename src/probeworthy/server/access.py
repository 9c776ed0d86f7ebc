"""Authentication, and limits on a request's body."""

import asyncio
from secrets import compare_digest

from starlette.requests import Request

from probeworthy.server.errors import ApiError
from probeworthy.server.listener import is_loopback
from probeworthy.server.settings import Settings

# Orchestrators and browsers fetch these without a key, and they reveal nothing about the probes.
_PUBLIC_PATHS = {"/", "/page.css", "/page.js", "/health", "/ready"}


def authorize_request(request: Request, settings: Settings) -> int:
    """Return the index of the request's API key. Without keys, require a loopback Host header."""
    if not settings.api_keys:
        # A web page can point its own domain at 127.0.0.1, but cannot change its Host header.
        host = request.headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if name not in ("localhost", settings.host.lower()) and not is_loopback(name):
            message = "Without an API key, the Host header must be localhost or a loopback address."
            raise ApiError(403, "host_not_allowed", message)
    elif request.scope["path"] not in _PUBLIC_PATHS:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            key = request.headers.get("x-api-key", "")  # LiteLLM's header
        matches = [compare_digest(key.strip().encode(), k.encode()) for k in settings.api_keys]
        if not any(matches):
            message = "The API key is missing or wrong; send it as Authorization: Bearer KEY."
            raise ApiError(401, "invalid_api_key", message)
        return matches.index(True)
    return 0


async def read_body(request: Request, settings: Settings) -> bytes:
    """Read a JSON body, failing as soon as it exceeds the size limit or the timeout."""
    # A browser lets any page post a form or plain text here, but sends a preflight before JSON.
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    encoding = request.headers.get("content-encoding", "")
    if media_type != "application/json" or encoding not in ("", "identity"):
        message = "Send uncompressed JSON, with Content-Type: application/json."
        raise ApiError(415, "unsupported_media_type", message)

    def check_size(byte_count: int) -> None:
        if byte_count > settings.max_body_bytes:
            message = f"The body is over the limit of {settings.max_body_bytes:,} bytes."
            raise ApiError(413, "body_too_large", message)

    check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(settings.client_timeout_seconds):
            async for chunk in request.stream():
                check_size(len(body) + len(chunk))
                body += chunk
    except TimeoutError:
        message = f"The body did not arrive within {settings.client_timeout_seconds:g} seconds."
        raise ApiError(408, "request_timeout", message) from None
    return bytes(body)
