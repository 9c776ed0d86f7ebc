"""Conversations -> tokens, and the positions that probes read."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import batched
from operator import itemgetter

import numpy as np
from numpy.typing import ArrayLike
from tokenizers.decoders import DecodeStream
from transformers import PreTrainedTokenizerBase

from probeworthy.data import UNTRUSTED_ROLES, Example
from probeworthy.model.chat.formatter import FormattedText, Formatter, describe_fork
from probeworthy.model.chat.plaintext import PlainTokenizer, TokenizedText
from probeworthy.model.chat.prefixes import tokenize_prefixes
from probeworthy.model.chat.rendering import ForkRole, Rendering
from probeworthy.model.engine.request import Request
from probeworthy.utils.errors import InputError

_BATCH_SIZE = 256
_MAX_CACHED_FORMATTERS = 32
_MIN_SHARED_PREFIXES = 6  # fewer are quicker to render one by one
_SAMPLE = Example("A one-turn conversation", ({"role": "user", "content": "Hello."},))


class Chat:
    """Renders conversations with a tokenizer's chat template, or as plain text without one."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError(
                f"{type(tokenizer).__name__} gives no character offsets. "
                "Use a tokenizer that has a tokenizer.json."
            )
        self._tokenizer = tokenizer
        self._plain = PlainTokenizer(tokenizer.backend_tokenizer, str(tokenizer.chat_template))
        self._formatters: dict[tuple[str, str], Formatter] = {}

    def resolve(self, rendering: Rendering) -> Rendering:
        """Return `rendering` with an "auto" fork role replaced by one that the template supports.

        Args:
            rendering: The settings. One that the template rejects or ignores is an InputError.
        """
        fork, unforked = rendering.fork, replace(rendering, fork=None)
        template = self._get_formatter(unforked).template
        if rendering.system and not template.renders_system_prompt:
            raise _make_ignored_option_error("system")
        if rendering.tools and self._format_sample(unforked) == self._format_sample(
            replace(unforked, tools=[])
        ):
            raise _make_ignored_option_error("tools")
        if fork and fork.role == "auto":
            role: ForkRole = "user" if template.is_plain else "system"
            try:
                return self.resolve(replace(rendering, fork=replace(fork, role=role)))
            except InputError:
                return self.resolve(replace(rendering, fork=replace(fork, role="assistant")))
        self._format_sample(rendering)
        if fork and fork.role == "system" and not template.has_system_header:
            raise InputError(
                "This model has no system turn of its own, "
                f"so it cannot be read{describe_fork(fork)}."
            )
        return rendering

    def render(self, examples: Sequence[Example], rendering: Rendering) -> list[Request]:
        """Tokenize each conversation through its last user or tool turn, and any fork.

        Args:
            examples: The conversations.
            rendering: The system prompt, tools, fork and template options.

        Returns:
            Requests whose positions run from the start of that turn's text to the last token.
        """
        if not examples:
            return []
        formatter = self._get_formatter(self.resolve(rendering))
        requests: list[Request] = []
        for batch in batched(examples, _BATCH_SIZE, strict=False):
            texts = list(map(formatter.format_last_turn, batch))
            tokenized = self._plain.encode([formatted.text for formatted in texts])
            requests += map(self._build_request, batch, tokenized, texts, strict=True)
        return requests

    def render_prefixes(
        self, example: Example, message_indices: Sequence[int], rendering: Rendering
    ) -> list[Request]:
        """Return what `render` gives for each of several prefixes of one conversation.

        The work is linear in the conversation's length, unless later turns change how the template
        renders earlier ones.

        Args:
            example: The conversation.
            message_indices: For each prefix, the index of the user or tool message that ends it.
            rendering: The system prompt, tools, fork and template options.
        """
        indices = sorted(set(message_indices))
        if len(indices) >= _MIN_SHARED_PREFIXES and all(
            example.messages[index]["role"] in UNTRUSTED_ROLES for index in indices
        ):
            formatter = self._get_formatter(self.resolve(rendering))
            if prefixes := tokenize_prefixes(formatter, self._plain, example, indices):
                requests = {
                    index: self._build_request(example, tokens, formatted, leading_ids)
                    for index, (leading_ids, tokens, formatted) in zip(
                        indices, prefixes, strict=True
                    )
                }
                return [requests[index] for index in message_indices]
        return self.render([example.truncate(i) for i in message_indices], rendering)

    def render_raw(self, examples: Sequence[Example]) -> list[Request]:
        """Tokenize the text of each example's last turn after one BOS token, with no template."""
        bos = [] if self._tokenizer.bos_token_id is None else [self._tokenizer.bos_token_id]
        texts = [self._plain.escape_controls(example.text, trusted=False) for example in examples]
        return [
            Request([*bos, *tokens.ids], range(len(bos), len(bos) + len(tokens.ids)), example.id)
            for example, tokens in zip(examples, self._plain.encode(texts), strict=True)
        ]

    def prompt(
        self,
        example: Example,
        rendering: Rendering,
        *,
        skip_reasoning: bool = False,
        generation_prompt: bool = True,
    ) -> Request:
        """Tokenize a whole conversation and the header of the assistant's answer.

        Args:
            example: The conversation.
            rendering: The system prompt, tools and template options. Its fork is ignored.
            skip_reasoning: Continue to where the answer itself starts: after an empty reasoning
                block on a thinking model, or in gpt-oss's final channel.
            generation_prompt: Whether to append that header at all.
        """
        formatter = self._get_formatter(replace(rendering, fork=None))
        text = formatter.format_prompt(
            example, skip_reasoning=skip_reasoning, generation_prompt=generation_prompt
        )
        return Request(self._plain.encode([text])[0].ids, name=example.id).last(1)

    def render_answer(self, example: Example, answer: str, rendering: Rendering) -> Request:
        """Tokenize a conversation as `prompt` does, followed by an answer as it is generated.

        The template is not applied to the answer: it may trim it, or drop its reasoning.

        Args:
            example: The conversation before the answer.
            answer: The answer's text.
            rendering: The system prompt, tools and template options. Its fork is ignored.

        Returns:
            A request whose positions are the prompt's last token and all of the answer's.
        """
        formatter = self._get_formatter(replace(rendering, fork=None))
        text = formatter.format_prompt(example, skip_reasoning=False)
        answer = self._plain.escape_controls(answer, trusted=True)
        prompt, alone, joint = (t.ids for t in self._plain.encode([text, answer, text + answer]))
        # SentencePiece adds a space before a text, which is right unless the prompt ends in one.
        is_joint = text[-1:].isspace() and joint[: len(prompt)] == prompt
        ids = joint if is_joint else prompt + alone
        return Request(ids, range(len(prompt) - 1, len(ids)), example.id)

    def list_special_tokens(self) -> tuple[list[int], list[int]]:
        """Return the tokens that `add_special_tokens=True` puts before a text, and after it."""
        encoding = self._tokenizer("a", return_special_tokens_mask=True)
        ids, mask = encoding["input_ids"], encoding["special_tokens_mask"]
        return ids[: mask.index(0)], ids[len(ids) - mask[::-1].index(0) :]

    def create_detokenizer(self, *, controls: bool = True) -> Callable[[int], str]:
        """Return a function from successive tokens to the text (or "") that each completes.

        Args:
            controls: Whether special tokens are included in the text.
        """
        stream = DecodeStream(skip_special_tokens=not controls)
        return lambda token: stream.step(self._tokenizer.backend_tokenizer, token) or ""

    def decode_answer(self, tokens: Sequence[int]) -> str:
        """Return the same text as streaming gives, without special tokens.

        Args:
            tokens: The generated token ids.
        """
        return "".join(map(self.create_detokenizer(controls=False), tokens))

    def _get_formatter(self, rendering: Rendering) -> Formatter:
        key = repr(rendering), str(self._tokenizer.chat_template)
        if (formatter := self._formatters.get(key)) is None:
            if len(self._formatters) >= _MAX_CACHED_FORMATTERS:
                self._formatters.clear()
            formatter = self._formatters[key] = Formatter(self._tokenizer, self._plain, rendering)
        return formatter

    def _format_sample(self, rendering: Rendering) -> FormattedText:
        return self._get_formatter(rendering).format_last_turn(_SAMPLE)

    def _build_request(
        self,
        example: Example,
        tokens: TokenizedText,
        formatted: FormattedText,
        leading_ids: ArrayLike = (),
    ) -> Request:
        """Locate `formatted`'s span in its `tokens`, which follow `leading_ids`."""
        ids, offsets = tokens
        first = bisect_right(offsets, formatted.turn_start, key=itemgetter(1))
        after = bisect_left(offsets, formatted.span_end, key=itemgetter(0))
        # The turn ends at the first special token after its text, or else with the last token.
        specials = (i for i in range(after, len(ids)) if ids[i] in self._plain.special_ids)
        stop = next(specials, len(ids) - 1) + 1
        all_ids = np.concatenate([leading_ids, ids[:stop]]) if np.size(leading_ids) else ids[:stop]
        # Positions count from the end, so they hold with or without `leading_ids`.
        return Request(all_ids, range(max(min(first, stop - 1), 0) - stop, 0), example.id)


def _make_ignored_option_error(name: str) -> InputError:
    return InputError(
        f"This model's chat template ignores the {name} option. "
        "Put that text where your deployment puts it, or leave it out."
    )
