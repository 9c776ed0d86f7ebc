"""Tokenization of many prefixes of one conversation, with work linear in its length.

Under a prefix-stable template, the text of a prefix is the whole conversation's text up to the end
of a turn, followed by a fixed tail: the end of the turn, and any fork. So the conversation is
rendered and tokenized once, and only the end of each prefix is tokenized again.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from probeworthy.data import Example, Message
from probeworthy.model.chat.formatter import FormattedText, Formatter
from probeworthy.model.chat.plaintext import PlainTokenizer, TokenizedText
from probeworthy.utils.errors import InputError

_CONTEXT_TOKENS = 32  # tokenized again before each turn
_OVERLAP_TOKENS = 8  # of those, this many must equal the whole conversation's tokens


def tokenize_prefixes(
    formatter: Formatter, plain: PlainTokenizer, example: Example, indices: Sequence[int]
) -> list[tuple[NDArray[np.int32], TokenizedText, FormattedText]] | None:
    """For each of the ascending `indices`, return leading token ids and the prefix's remainder.

    Return None if the template is not prefix-stable on this conversation.
    """
    try:
        text, offsets = formatter.format_turns(example, indices)
    except InputError:
        return None
    spans = dict(zip(indices, zip(offsets[::2], offsets[1::2], strict=True), strict=True))
    tails = _find_tails(formatter, example, text, spans)
    if tails is None:
        return None
    (full,) = plain.encode([text])
    full_ids = np.array(full.ids, dtype=np.int32)

    def format_remainder(index: int, origin: int) -> FormattedText:
        (start, end), (tail, span_length) = spans[index], tails[index]
        start, length = start - origin, end - origin
        return FormattedText(text[origin:end] + tail, start, length, length + span_length)

    results = []
    for index in indices:
        origin = shared_count = 0
        if (first := _find_token(full, spans[index][0])) > _CONTEXT_TOKENS:
            origin = full.offsets[first - _CONTEXT_TOKENS][0]
        remainder = format_remainder(index, origin)
        (tokens,) = plain.encode([remainder.text])
        if origin:
            # Tokens near a cut may differ, so the two are joined where they agree again.
            joint = full.offsets[first - 2 * _OVERLAP_TOKENS][0]
            shared_count, skipped_count = (
                _find_token(full, joint),
                _find_token(tokens, joint - origin),
            )
            tokens = TokenizedText(tokens.ids[skipped_count:], tokens.offsets[skipped_count:])
            if (
                tokens.ids[:_OVERLAP_TOKENS]
                != full.ids[shared_count : shared_count + _OVERLAP_TOKENS]
            ):
                shared_count, remainder = 0, format_remainder(index, 0)
                (tokens,) = plain.encode([remainder.text])
        results.append((full_ids[:shared_count], tokens, remainder))
    return results


def _find_token(tokens: TokenizedText, offset: int) -> int:
    return bisect_left(tokens.offsets, offset, key=itemgetter(0))


def _find_tails(
    formatter: Formatter, example: Example, text: str, spans: dict[int, tuple[int, int]]
) -> dict[int, tuple[str, int]] | None:
    """Return each prefix's tail and the length of its part within the span, or None if unstable.

    Prefixes are grouped by all that a template can branch on in their newest messages. The first
    and last of each group are rendered in full, and must agree with `text` and with each other.
    """
    groups: dict[Hashable, list[int]] = {}
    previous = -1
    for index in spans:
        *history, last = (
            tuple(_list_features(message, formatter.template.tested_literals))
            for message in example.messages[previous + 1 : index + 1]
        )
        groups.setdefault((frozenset(history), last), []).append(index)
        previous = index
    tails: dict[int, tuple[str, int]] = {}
    for group in groups.values():
        for index in dict.fromkeys([group[0], group[-1]]):
            actual = formatter.format_last_turn(example.truncate(index))
            start, end = spans[index]
            tail = actual.text[end:], actual.span_end - end
            is_prefix = actual.text[: actual.turn_end] == text[:end] and actual.turn_start == start
            if not is_prefix or tails.get(index, tail) != tail:
                return None
            tails |= dict.fromkeys(group, tail)
    return tails


def _list_features(message: Message, literals: set[str]) -> Iterator[Hashable]:
    content = message["content"]
    yield from (message["role"], frozenset(message), bool(content.strip()))
    yield content[len(content.rstrip()) :]  # trailing whitespace is part of the tail
    yield isinstance(calls := message.get("tool_calls"), list) and len(calls) > 1
    yield frozenset(literal for literal in literals if literal in content)
