"""Errors in the format that OpenAI's clients read."""

import logging
import traceback
from typing import Any

from starlette.responses import JSONResponse

from probeworthy.utils.errors import ContextLengthError, InputError

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
}
_ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


class ApiError(Exception):
    """An HTTP status, a stable error code, a message, and the request field that caused it."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        # Both strings may quote a client's field name, of any length.
        super().__init__(message[:1000])
        self.status, self.code, self.param = status, code, param and param[:200]

    def to_dict(self) -> dict[str, Any]:
        default_type = "invalid_request_error" if self.status < 500 else "server_error"
        error_type = _ERROR_TYPES.get(self.status, default_type)
        fields = {"message": str(self), "type": error_type, "param": self.param, "code": self.code}
        return {"error": fields}

    def to_response(self) -> JSONResponse:
        return JSONResponse(self.to_dict(), self.status, _HEADERS.get(self.status))


def create_shutdown_error() -> ApiError:
    return ApiError(503, "shutting_down", "The server is shutting down.")


def create_unsupported_error(param: str) -> ApiError:
    message = f"{param} is not supported by this server; leave it out."
    return ApiError(400, "unsupported_parameter", message, param)


def create_unknown_model_error(model_id: str) -> ApiError:
    message = f"The model {model_id!r} does not exist; GET /v1/models lists the models."
    return ApiError(404, "model_not_found", message, "model")


def to_api_error(error: Exception) -> ApiError:
    """Return the error for the client. It has no traceback, which would keep tensors alive."""
    if isinstance(error, ApiError):
        return ApiError(error.status, error.code, str(error), error.param)
    if isinstance(error, ContextLengthError):
        # LangChain detects this error by either phrase, depending on the exception's class.
        message = f"The prompt is too long: it exceeds the context window. {error}"
        return ApiError(400, "context_length_exceeded", message)
    if isinstance(error, InputError):
        return ApiError(400, "unreadable_input", str(error))
    # An exception's message may quote a prompt, so only its type and traceback are logged.
    name, frames = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger(__name__).error("A request failed with %s:\n%s", name, frames)
    return ApiError(500, "internal_error", f"The request failed with {name}; see the server's log.")
