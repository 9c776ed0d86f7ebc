"""Which fields of a chat request are scored, and in which role."""

import json
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from probeworthy.data import Example
from probeworthy.probes import Probe
from probeworthy.server.turns import read_conversation

# The strings of these fields are identifiers and options, which never enter a prompt. Those of any
# other field may: a tool's description, a JSON schema, or an extension of the upstream server.
_OPTION_FIELDS = {
    "logit_bias",
    "metadata",
    "modalities",
    "model",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "stop",
    "stream_options",
    "user",
}
_OPTION_VALUES = [
    *("auto", "none", "required", "minimal", "low", "medium", "high", "xhigh"),
    *({"type": "text"}, {"type": "json_object"}, [], {}),
]


def list_scored_examples(
    fields: dict[str, Any],
    probes: Iterable[Probe],
    trusted_roles: Collection[str],
    allowed_content: Collection[str] = (),
) -> list[Example]:
    """Return a chat's conversation, and then each other field that may hold text for the model.

    Args:
        fields: The request's body, with a valid list of `messages`.
        probes: The probes that will score the result.
        trusted_roles: The operator's. With "system", no field besides `messages` is scored.
        allowed_content: As for `read_conversation`.
    """
    examples = [read_conversation(fields["messages"], "messages", allowed_content)]
    if "system" in trusted_roles:
        return examples
    stored_roles = (probe.specs[0].segmentation.trusted_roles for probe in probes)
    # A probe that skips user turns must still score these fields.
    roles = ("user", "system") if "user" in set(trusted_roles).union(*stored_roles) else ("user",)
    return [*examples, *_read_text_fields(fields, roles)]


def _read_text_fields(fields: dict[str, Any], roles: tuple[str, ...]) -> Iterator[Example]:
    """Yield each field besides `messages` that may hold text for the model, in each of `roles`."""
    for name, value in fields.items():
        is_option = name in _OPTION_FIELDS or value in _OPTION_VALUES
        if name != "messages" and isinstance(value, str | list | dict) and not is_option:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield Example(name, tuple({"role": role, "content": text} for role in roles))
