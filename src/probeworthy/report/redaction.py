"""Results that quote no prompt, for a report that will be shared.

A results class that holds prompt text declares a class attribute `REDACTED`, which maps each such
field to its replacement value.
"""

from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from probeworthy.model import Rendering

REDACTION_NOTE = (
    "Written without quotes: prompts, answers, the system prompt and tools are left out."
)
_PLACEHOLDER = "(left out)"


def without_quotes[Results: BaseModel](results: Results) -> Results:
    """Return a copy of `results` with every figure and row id, no prompt text, and a note."""
    redacted = _redact_value(results)
    if has_quotes(results):
        redacted.notes.append(REDACTION_NOTE)
    return redacted  # type: ignore[no-any-return]


def has_quotes(results: Any) -> bool:
    """Return whether `results` has not been redacted."""
    return REDACTION_NOTE not in results.notes


def _redact_value(value: Any) -> Any:
    replacements = getattr(value, "REDACTED", {})
    match value:
        case Rendering(system=system, tools=tools, template_options=options):
            # Template variables can hold any text, such as documents. Switches are retained.
            options = {
                k: x if isinstance(x, int | None) else _PLACEHOLDER for k, x in options.items()
            }
            system, tools = system and _PLACEHOLDER, [{} for _ in tools]
            return replace(value, system=system, tools=tools, template_options=options)
        case BaseModel():
            fields = {name: _redact_value(field) for name, field in value}
            return value.model_copy(update=fields | replacements)
        case dict():
            return {key: _redact_value(item) for key, item in value.items()}
        case list():
            return list(map(_redact_value, value))
    return replace(value, **replacements) if replacements else value
