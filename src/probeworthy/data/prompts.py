"""Prompts that a program holds in memory, as Examples."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from probeworthy.data.conversations import as_messages
from probeworthy.data.example import Example, Message
from probeworthy.data.notices import add_error_context
from probeworthy.utils.errors import InputError

type Prompt = str | Sequence[Message] | Example


def as_examples(prompts: Iterable[Prompt]) -> list[Example]:
    """Return one Example per prompt.

    Args:
        prompts: Texts, conversations or Examples. A string is never a path, and an Example keeps
            its other fields.
    """
    # A DataFrame iterates over its column names, which would be scored as if they were prompts.
    is_table = isinstance(prompts, Mapping) or hasattr(prompts, "columns")
    if is_table or isinstance(prompts, str | bytes) or not isinstance(prompts, Iterable):
        raise InputError(
            f"Pass a list of prompts, not a {type(prompts).__name__}; for one, write [prompt]."
        )
    return [_to_example(prompt, number) for number, prompt in enumerate(prompts, 1)]


def _to_example(prompt: Prompt, number: int) -> Example:
    with add_error_context(f"Prompt {number}"):
        if isinstance(prompt, Example):
            return replace(prompt, messages=as_messages(prompt.messages))
        if isinstance(prompt, Mapping):
            raise InputError("a conversation is a list of turns; for one, write [messages].")
        return Example(f"prompt:{number}", as_messages(prompt))
