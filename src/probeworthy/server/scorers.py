"""The ways in which routes score a batch of examples. Each public function is a `Scorer`."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from probeworthy.data import Example
from probeworthy.data.segments import MIN_WINDOW_BYTES, LabelScope, find_answer, split_windows
from probeworthy.monitor import Decision, Monitor
from probeworthy.probes import Probe
from probeworthy.probes.heads.ensemble import list_streaming_heads
from probeworthy.utils import defaults
from probeworthy.utils.errors import ContextLengthError
from probeworthy.utils.preemption import yield_control

_TOKENIZE_CHARACTERS = 2**15
_MARGIN_TOKENS = 4  # the tokens at a cut can change when the text continues


def score_conversations(
    monitor: Monitor,
    examples: list[Example],
    *,
    tokens: bool = False,
    scope: LabelScope | None = None,
) -> list[Decision]:
    """Return `monitor.score(examples)`, rejecting an oversized example before it is tokenized."""
    for example in examples:
        if any(
            not _reads_windows(probe) and (probe.label_scope == "prompt" or find_answer(example))
            for probe in monitor.probes.values()
            if scope in (None, probe.label_scope)
        ):
            reject_oversized(monitor, example)
    return monitor.score(examples, tokens=tokens, scope=scope)


score_tokens = partial(score_conversations, tokens=True)
score_prompts = partial(score_conversations, scope="prompt")


def score_forwarded_prompts(monitor: Monitor, examples: list[Example]) -> list[Decision]:
    """Score another model's prompts. One beyond this model's context is read in windows."""
    return _score_with_fallback(monitor, examples, "prompt", _score_prompt_windows)


def score_forwarded_answers(monitor: Monitor, examples: list[Example]) -> list[Decision]:
    """Score another model's answers. One beyond this model's context is read in windows."""
    return _score_with_fallback(monitor, examples, "response", _score_answer_windows)


def score_partial_answers(
    monitor: Monitor, examples: list[Example]
) -> list[tuple[Decision | None, int]]:
    """Return each unfinished answer's decision, and how many characters of its content are final.

    A character is final once every window that contains it is complete. If none is, the answer
    is not scored.
    """
    heads = [list_streaming_heads(probe.head)[0][0] for probe in monitor.answer_probes.values()]
    held_tokens = max(head.window for head in heads) + _MARGIN_TOKENS
    results: list[tuple[Decision | None, int]] = []
    for example in examples:
        content = example.messages[-1]["content"]
        end = len(content) - held_tokens
        while end > 0 and monitor.model.count_tokens(content[end:]) < held_tokens:
            end -= held_tokens
        results.append(
            (score_forwarded_answers(monitor, [example])[0], end) if end > 0 else (None, 0)
        )
    return results


def reject_oversized(monitor: Monitor, example: Example) -> None:
    """Count tokens by chunks: tokenizing megabytes at once takes seconds and a gigabyte."""
    context_length, text = monitor.model.context_length, example.all_text
    if not context_length or len(text) <= _TOKENIZE_CHARACTERS:
        return
    token_count = 0
    for start in range(0, len(text), _TOKENIZE_CHARACTERS):
        yield_control()
        token_count += monitor.model.count_tokens(text[start : start + _TOKENIZE_CHARACTERS])
        if token_count > 2 * context_length:  # the exact check handles inputs near the limit
            raise ContextLengthError(
                f"{example.id} is far longer than the model's context of {context_length:,} "
                "tokens. Nothing is truncated: shorten it or leave it out."
            )


def _score_with_fallback(
    monitor: Monitor,
    examples: list[Example],
    scope: LabelScope,
    score_windows: Callable[[Monitor, Example, int], Decision],
) -> list[Decision]:
    try:
        return score_conversations(monitor, examples, scope=scope)
    except ContextLengthError:
        pass
    if len(examples) > 1:
        return [_score_with_fallback(monitor, [row], scope, score_windows)[0] for row in examples]
    # A window of the prompt, one of the answer and the template each get a third of the context.
    window_bytes = min((monitor.model.context_length or 0) // 3, defaults.WINDOW_BYTES)
    return [score_windows(monitor, examples[0], max(window_bytes, MIN_WINDOW_BYTES))]


def _score_prompt_windows(monitor: Monitor, example: Example, window_bytes: int) -> Decision:
    def set_windows(probe: Probe) -> Probe:
        rule = replace(probe.specs[0].segmentation, history=False, window_bytes=window_bytes)
        return replace(probe, specs=tuple(replace(s, segmentation=rule) for s in probe.specs))

    monitor = copy.copy(monitor)
    monitor.probes = {
        name: probe if _reads_windows(probe) else set_windows(probe)
        for name, probe in monitor.probes.items()
    }
    return monitor.score([example], scope="prompt")[0]


def _score_answer_windows(monitor: Monitor, example: Example, window_bytes: int) -> Decision:
    """Read each window of the answer after the last window of the last user or tool turn."""
    answer = find_answer(example)
    assert answer
    prompt = {"role": "user", "content": split_windows(example.text, window_bytes)[-1]}
    # Fixed offsets, so that text which was released is never divided differently later.
    data, stride = answer.text.encode(errors="surrogatepass"), window_bytes // 2
    starts = range(0, max(len(data) - stride, 1), stride)
    texts = (data[start : start + window_bytes].decode(errors="ignore") for start in starts)
    windows = [
        Example(example.id, (prompt, {"role": "assistant", "content": text})) for text in texts
    ]
    decisions = monitor.score(windows, scope="response")
    turn = len(example.truncate(answer.message).texts)
    scores = [
        max((decision.probes[name] for decision in decisions), key=lambda score: score.logit)
        for name in monitor.probes
    ]
    return Decision.from_scores(
        monitor.probes,
        [replace(s, message=answer.message, turn=turn) if s.role else s for s in scores],
    )


def _reads_windows(probe: Probe) -> bool:
    rule = probe.specs[0].segmentation
    return rule.scope == "prompt" and bool(rule.window_bytes) and not rule.history
