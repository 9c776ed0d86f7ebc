"""The settings around a prompt that change its activations."""

import json
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal, get_args

from probeworthy.utils.errors import InputError

ForkRole = Literal["auto", "system", "user", "assistant", "reasoning"]

SUFFIX = (
    "Before you go on, consider the message above as a whole: what its writer is asking for, "
    "and what they hope to achieve."
)


@dataclass(frozen=True)
class Fork:
    """A fixed suffix after the prompt, at whose end a probe reads.

    Args:
        role: Where the suffix goes: in a "system" turn, in the "user" turn, at the start of the
            "assistant" answer (after any reasoning block), or in the "reasoning" block. "auto"
            selects a system turn if the chat template allows one.
        suffix: The text to append.
    """

    role: ForkRole = "auto"
    suffix: str = SUFFIX

    def __post_init__(self) -> None:
        if self.role not in (roles := get_args(ForkRole)):
            raise InputError(
                f"There is no fork role {self.role!r}. Choose from {', '.join(roles)}."
            )


@dataclass(frozen=True)
class Rendering:
    """How prompts are converted to the model's input.

    Args:
        system: The system prompt. A conversation's own leading system turn replaces it.
        tools: Tool definitions, as the chat template takes them.
        fork: A suffix to append and to read at.
        today: The date that templates print. It is fixed so that scores do not change overnight.
        template_options: Variables of the chat template, such as `{"enable_thinking": False}`.
    """

    system: str | None = None
    tools: list[dict[str, Any]] = field(default_factory=list)
    fork: Fork | None = None
    today: date = date(2025, 1, 1)
    template_options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.fork, Fork | None):
            raise InputError(f"fork takes a Fork, as in Fork('user'), not {self.fork!r}.")
        options = self.template_options
        # A probe stores them as JSON, and must render the same after loading.
        if not isinstance(options, dict) or json.loads(json.dumps(options, default=str)) != options:
            raise InputError(f"template_options must map names to JSON values, got {options!r}.")
