"""Token sequences as a direct call of a transformers tokenizer makes them."""

from collections.abc import Sequence
from dataclasses import dataclass

from probeworthy.data.segments import Segment
from probeworthy.model.chat.chat import Chat
from probeworthy.model.chat.rendering import Rendering
from probeworthy.model.engine.request import Request


@dataclass(frozen=True)
class Tokenization:
    """Makes a spec read a whole token sequence, with any template tokens and system prompt.

    Args:
        add_generation_prompt: The chat template ends with the header of an answer.
        add_special_tokens: The tokenizer adds its own special tokens, such as BOS, to the text.
    """

    add_generation_prompt: bool = False
    add_special_tokens: bool = False

    def render(
        self, chat: Chat, segments: Sequence[Segment], rendering: Rendering | None
    ) -> list[Request]:
        """Return a request for all tokens of each segment. Without `rendering`, it is raw text."""
        if rendering is None:
            requests = chat.render_raw([segment.isolate() for segment in segments])
            sequences = [request.tokens[request.positions] for request in requests]
        else:
            sequences = [
                chat.prompt(
                    s.conversation.truncate(s.message) if s.in_history else s.isolate(),
                    rendering,
                    generation_prompt=self.add_generation_prompt,
                ).tokens
                for s in segments
            ]
        before, after = chat.list_special_tokens() if self.add_special_tokens else ([], [])
        return [
            Request([*before, *tokens.tolist(), *after], name=segment.conversation.id)
            for segment, tokens in zip(segments, sequences, strict=True)
        ]
