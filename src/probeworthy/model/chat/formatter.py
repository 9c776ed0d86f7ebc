"""Conversations -> text under one rendering, with the span of characters that probes read.

Spans come from structure: a turn goes through the chat template between two markers that no user
can guess, and the markers are removed before tokenization.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from probeworthy.data import UNTRUSTED_ROLES, Example, Message
from probeworthy.data.notices import add_error_context
from probeworthy.model.chat.adaptation import Rewrite, apply_rewrites, select_rewrites
from probeworthy.model.chat.markers import mark_text, split_at_markers
from probeworthy.model.chat.plaintext import PlainTokenizer
from probeworthy.model.chat.rendering import Fork, Rendering
from probeworthy.model.chat.template import Template
from probeworthy.utils.errors import InputError

_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")  # templates differ in the name


class FormattedText(NamedTuple):
    """A rendered conversation, and offsets into its characters."""

    text: str
    turn_start: int
    turn_end: int
    """The end of the content of the last user or tool turn."""
    span_end: int
    """The end of the fork's suffix, or else `turn_end`."""


class Formatter:
    """Formats conversations under a rendering whose fork role is not "auto"."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, plain: PlainTokenizer, rendering: Rendering
    ) -> None:
        self._plain, self._system, self._fork = plain, rendering.system, rendering.fork
        tools, options = plain.escape_controls(
            [rendering.tools, rendering.template_options], trusted=True
        )
        self.template = Template(
            tokenizer, replace(rendering, tools=tools, template_options=options)
        )
        self._single_turn_rewrites: dict[tuple[object, ...], Sequence[Rewrite]] = {}

    def format_last_turn(self, example: Example) -> FormattedText:
        """Format `example` through its last user or tool turn, and the fork if there is one."""
        fork = self._fork
        is_open = fork is not None and fork.role in ("assistant", "reasoning")
        with add_error_context(example.id + describe_fork(fork)):
            terminator = "" if is_open else self._turn_terminator
            messages = example.messages[: example.last_turn + 1]
            segments = self._render_segments(messages, [len(messages) - 1], fork, bool(terminator))
        before, content, *inside, closing = segments
        text = "".join([before, content, *inside])
        if terminator:
            closing = "".join(closing.partition(terminator)[:2])
        start = len(before)
        return FormattedText(text + closing * (not is_open), start, start + len(content), len(text))

    def format_turns(self, example: Example, indices: Sequence[int]) -> tuple[str, list[int]]:
        """Format `example` through message `indices[-1]`, without the fork.

        Return the text, and the alternating start and end offsets of the contents at `indices`.
        """
        *segments, _ = self._render_segments(example.messages[: indices[-1] + 1], indices)
        return "".join(segments), list(accumulate(map(len, segments)))

    def format_prompt(
        self, example: Example, *, skip_reasoning: bool, generation_prompt: bool = True
    ) -> str:
        """Format all of `example` and the header of an answer, without the fork."""
        with add_error_context(example.id):
            (prompt,) = self._render_segments(
                example.messages, [], generation_prompt=generation_prompt
            )
            if not skip_reasoning or self.template.is_plain:
                return prompt
            answer, _, _ = self._render_segments(example.messages, [], Fork("assistant", ""))
        # A space before the answer belongs to the answer's first token.
        return prompt if answer.rstrip(" ") == prompt.rstrip(" ") else answer

    @cached_property
    def _turn_terminator(self) -> str:
        """What ends a user turn that has no end-of-turn token: the start of the next header."""
        closing = self.template.user_closing
        if self.template.is_plain or self._plain.control_pattern.search(closing):
            return ""
        header = self.template.generation_prompt.removeprefix(closing)
        if control := self._plain.control_pattern.search(header):
            return control[0]
        return "" if closing else header

    def _render_segments(
        self,
        conversation: Sequence[Message],
        indices: Sequence[int],
        fork: Fork | None = None,
        generation_prompt: bool = False,
    ) -> list[str]:
        """Render, and split the text at both ends of the contents at `indices` and the suffix."""
        messages = list(conversation)
        if self._system and messages[0]["role"] not in ("system", "developer"):
            messages.insert(0, {"role": "system", "content": self._system})
        offset = len(messages) - len(conversation)
        escape = self._plain.escape_controls
        messages = [escape(item, trusted=item["role"] not in UNTRUSTED_ROLES) for item in messages]
        for index in indices:
            message = messages[offset + index]
            message["content"] = mark_text(message["content"], "turn")
        if fork:
            suffix = mark_text(escape(fork.suffix, trusted=True), "fork")
            messages = _append_suffix(messages, fork, suffix)

        # The markers of a lone turn verify its text, so one selection serves all lone turns.
        is_single_turn = len(conversation) == len(indices) == 1 and len(conversation[0]) == 2
        key = (conversation[0]["role"], fork, generation_prompt)
        rewrites = self._single_turn_rewrites.get(key) if is_single_turn else None
        if rewrites is None:
            rewrites = select_rewrites(
                self.template,
                messages,
                first_number=1 - offset,
                generation_prompt=generation_prompt,
            )
            if is_single_turn:
                self._single_turn_rewrites[key] = rewrites

        messages = apply_rewrites(rewrites, messages)
        text = self.template.apply(messages, generation_prompt=generation_prompt)
        segments, names = split_at_markers(text)
        if names != ["turn"] * 2 * len(indices) + ["fork"] * 2 * bool(fork):
            raise InputError(
                "the chat template drops, moves or repeats a turn, "
                "so the conversation cannot be read whole."
            )
        if fork and fork.role == "assistant":
            segments[-3] += self.template.empty_reasoning_block
        return segments


def _append_suffix(messages: list[Message], fork: Fork, suffix: str) -> list[Message]:
    *earlier, last = messages
    match fork.role:
        case "user":
            return [*earlier, last | {"content": f"{last['content']}\n\n{suffix}"}]
        case "reasoning":
            reasoning = dict.fromkeys(_REASONING_KEYS, suffix)
            return [*messages, {"role": "assistant", "content": "", **reasoning}]
    # An assistant message has the whole header, of which gpt-oss's generation prompt is only part.
    return [*messages, {"role": fork.role, "content": suffix}]


def describe_fork(fork: Fork | None) -> str:
    """Return a phrase for error messages, which is empty without a fork."""
    return f" with the fork in the {fork.role} role (--fork-role picks another)" if fork else ""
