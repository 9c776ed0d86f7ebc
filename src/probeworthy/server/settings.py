"""The server's configuration."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from probeworthy.server.categories import OpenAICategory
from probeworthy.utils.errors import InputError

API_KEY_VARIABLE = "PROBEWORTHY_API_KEY"
UPSTREAM_KEY_VARIABLE = "PROBEWORTHY_UPSTREAM_API_KEY"
MIB = 2**20
DEFAULT_CONTEXT_LENGTH = 8192
"""For a model that declares none, where one request could otherwise take all memory or time."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `probeworthy serve`."""

    host: str = "127.0.0.1"
    port: int = 8000
    api_keys: Sequence[str] = field(default=(), repr=False)
    observe: bool = False
    trusted_roles: Sequence[str] = ()
    flag_category: OpenAICategory = "illicit"
    max_queue: int = 256
    max_body_bytes: int = 4 * MIB
    max_context: int | None = None
    cache_bytes: int = 2048 * MIB
    client_timeout_seconds: float = 20
    grace_seconds: float = 8  # Docker sends SIGKILL ten seconds after SIGTERM.
    log_prompts: bool = False
    upstream_url: str | None = None
    upstream_api_key: str | None = field(default=None, repr=False)
    allowed_content: Sequence[str] = ()

    def __post_init__(self) -> None:
        for key in (*self.api_keys, self.upstream_api_key):
            variable = API_KEY_VARIABLE if key in self.api_keys else UPSTREAM_KEY_VARIABLE
            if key is not None and not re.fullmatch(r"[!-~]+", key):
                raise InputError(
                    f"The API key ({variable}) must be printable ASCII without spaces, "
                    "and not empty."
                )
        if self.upstream_url is not None and not re.fullmatch(
            r"https?://(\[[\da-fA-F:]+]|[\w.-]+)(:\d+)?(/[^\s?#]*)?", self.upstream_url
        ):
            raise InputError(
                "--upstream must be a base URL such as http://127.0.0.1:8001/v1, without a query "
                f"or credentials. Put the key in {UPSTREAM_KEY_VARIABLE}."
            )
