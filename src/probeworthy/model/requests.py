"""Segments and a spec -> the engine's requests. It needs a tokenizer, and no model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from probeworthy.data.segments import Segment
from probeworthy.model.chat.chat import Chat
from probeworthy.model.chat.rendering import Rendering
from probeworthy.model.engine.request import Request
from probeworthy.model.spec import ActivationSpec


def render_segments(
    chat: Chat, segments: Sequence[Segment], spec: ActivationSpec, rendering: Rendering
) -> list[Request]:
    """Return a request for each segment, for the span and the site of `spec`."""
    if spec.segmentation.scope == "response":
        requests = [
            chat.render_answer(s.conversation.truncate(s.message - 1), s.text, rendering)
            for s in segments
        ]
    elif spec.tokenization:
        requests = spec.tokenization.render(
            chat, segments, rendering if spec.chat_template else None
        )
    elif spec.chat_template:
        requests = _render_chat(chat, segments, replace(rendering, fork=spec.fork))
    else:
        requests = chat.render_raw([segment.isolate() for segment in segments])
    return [request.last(spec.span).with_sites((spec.engine_site,)) for request in requests]


def _render_chat(chat: Chat, segments: Sequence[Segment], rendering: Rendering) -> list[Request]:
    """Tokenise all segments in one batch, except those of conversations with several in history."""
    in_history = [index for index, segment in enumerate(segments) if segment.in_history]
    requests: dict[int, Request] = {}
    for _, group in groupby(in_history, lambda index: id(segments[index].conversation)):
        indices = list(group)
        if len(indices) > 1:
            conversation = segments[indices[0]].conversation
            messages = [segments[index].message for index in indices]
            rendered = chat.render_prefixes(conversation, messages, rendering)
            requests.update(zip(indices, rendered, strict=True))
    remaining = {
        index: s.conversation.truncate(s.message) if s.in_history else s.isolate()
        for index, s in enumerate(segments)
        if index not in requests
    }
    requests.update(zip(remaining, chat.render(list(remaining.values()), rendering), strict=True))
    return [requests[index] for index in range(len(segments))]
