"""A chat template with fixed settings, and its traits, which are measured on sample messages."""

import inspect
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from probeworthy.data import Message
from probeworthy.model.chat.markers import make_marker
from probeworthy.model.chat.rendering import Rendering
from probeworthy.utils.errors import InputError

_DATE_CALL = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_TESTED_LITERAL = re.compile(r"""["']([^"']+)["']\s+(?:not\s+)?in\s|swith\(\s*["']([^"']+)""")
_REASONING_TAG = r"[\w:]*(?:think|thought|reason)\w*[>\]]"
_REASONING_START = re.compile(rf"([<\[])({_REASONING_TAG})\s*$", re.IGNORECASE)
REASONING_END = re.compile(rf"[<\[]/{_REASONING_TAG}", re.IGNORECASE)
# These names would configure `apply_chat_template` itself, or replace the conversation.
_RESERVED_OPTIONS = {
    *inspect.signature(PreTrainedTokenizerBase.apply_chat_template).parameters,
    "messages",
    "conversations",
} - {"documents"}
# A single turn is plain text, which a base model simply continues. A space after the last colon
# would be a token of its own, where the model expects it to start the next word.
_BASE_MODEL_TEMPLATE = (
    "{{ bos_token or '' }}{% for turn in messages %}"
    "{{ ('' if loop.first else '\n\n') + (turn.role + ': ' if loop.length > 1 else '') }}"
    "{{ turn.content }}{% endfor %}"
    "{{ '\n\nassistant:' if add_generation_prompt and messages | length > 1 else '' }}"
)
_SYSTEM, _USER, _ASSISTANT = (
    {"role": role, "content": make_marker(role)} for role in ("system", "user", "assistant")
)


class Template:
    """Messages -> text, with a rendering's tools, date and options. A base model gets our own."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, rendering: Rendering) -> None:
        self._tokenizer, self._options = tokenizer, rendering.template_options
        self._tools: Any = rendering.tools or None
        self.is_plain = not tokenizer.chat_template
        fallback = _BASE_MODEL_TEMPLATE if self.is_plain else None
        # transformers passes no callable to a template, so each date call becomes a literal.
        self.source = _DATE_CALL.sub(
            lambda call: repr(rendering.today.strftime(call[2])),
            tokenizer.get_chat_template(fallback, self._tools),
        )
        for name in self._options:
            if name in _RESERVED_OPTIONS or not re.search(rf"\b{re.escape(name)}\b", self.source):
                raise InputError(f"This model's chat template has no option {name!r}.")

    def apply(
        self, messages: Sequence[Message], *, generation_prompt: bool = False, **options: Any
    ) -> str:
        """Render `messages`, followed by the header of an answer if `generation_prompt`."""
        try:
            text = self._tokenizer.apply_chat_template(
                list(messages),
                tools=self._tools,
                chat_template=self.source,
                add_generation_prompt=generation_prompt,
                tokenize=False,
                **self._options | options,
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(f"the chat template refuses this: {error}") from error
        return str(text)

    @cached_property
    def tested_literals(self) -> set[str]:
        """The strings that the template searches for, so that it may branch on a message's text."""
        return {"".join(groups) for groups in _TESTED_LITERAL.findall(self.source)}

    @cached_property
    def user_closing(self) -> str:
        """The text after the content of a final user turn."""
        return self._render_after_user([_USER])

    @cached_property
    def generation_prompt(self) -> str:
        """The text from the content of a final user turn to where the model starts generating."""
        return self._render_after_user([_USER], generation_prompt=True)

    @cached_property
    def empty_reasoning_block(self) -> str:
        """What a thinking model needs between the header of an assistant turn and its answer.

        It is empty if the template itself writes that block, or has none.
        """
        header = self._render_after_user([_USER, _ASSISTANT]).partition(_ASSISTANT["content"])[0]
        if REASONING_END.search(header):
            return ""
        prompt = self._render_after_user([_USER], generation_prompt=True, enable_thinking=False)
        block = _remove_common_prefix(prompt, header)
        if start := _REASONING_START.search(block):
            return f"{block}\n{start[1]}/{start[2]}\n\n"
        return block if REASONING_END.search(block) else ""

    @cached_property
    def inline_system_format(self) -> tuple[str, str] | None:
        """The text before and after a system prompt, if the template puts it in a user turn."""
        bare, with_system = (
            self.apply(messages).partition(_USER["content"])[0]
            for messages in ([_USER], [_SYSTEM, _USER])
        )
        before, marker, after = with_system.removeprefix(bare).partition(_SYSTEM["content"])
        return (before, after) if marker and with_system.startswith(bare) else None

    @cached_property
    def renders_system_prompt(self) -> bool:
        """Whether a leading system turn reaches the text."""
        return _SYSTEM["content"] in self.apply([_SYSTEM, _USER])

    @cached_property
    def has_system_header(self) -> bool:
        """Whether a system turn after a user turn has the header of a leading one.

        Gemma 3's template prints any role's name, although the model knows no system turn: a
        leading one is merged into the user turn.
        """
        between = self._render_after_user([_USER, _SYSTEM]).partition(_SYSTEM["content"])[0]
        # The last turn may close with more than the others, such as an end-of-text token.
        header = _remove_common_prefix(between, self.user_closing).strip()
        leading = self.apply([_SYSTEM, _USER]).partition(_SYSTEM["content"])[0]
        return bool(header) and header in leading

    def _render_after_user(self, messages: Sequence[Message], **options: Any) -> str:
        return self.apply(messages, **options).partition(_USER["content"])[2]


def _remove_common_prefix(text: str, other: str) -> str:
    differences = (i for i, (a, b) in enumerate(zip(text, other, strict=False)) if a != b)
    return text[next(differences, len(other)) :]
