"""One answer during decoding: tokens in, and text that is safe to show out."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future

import numpy as np

from probeworthy.model import ActivationSpec, FinishReason, TokenStates
from probeworthy.monitor.results import Decision, Prefilled, Reply
from probeworthy.monitor.stop_sequences import StopSequenceFilter
from probeworthy.probes import Probe, Score
from probeworthy.probes.streaming import AnswerScorer


class AnswerStream:
    """A `Generation` that turns its tokens into text. Create one with `Monitor.open_stream`.

    If it blocks, a token is held back until every window that contains it has passed.
    """

    def __init__(
        self,
        prompt: Prefilled,
        probes: Mapping[str, Probe],
        max_new_tokens: int,
        detokenize: Callable[[int], str],
        stop_sequences: Sequence[str],
        on_text: Callable[[str], bool | None] | None,
        *,
        block: bool,
    ) -> None:
        self.prefix, self.max_new_tokens = prompt.prefix, max_new_tokens
        self.specs: Sequence[ActivationSpec] = list(prompt.context)
        self.result: Future[Reply] = Future()
        """The reply, or the exception that ended this answer alone."""
        self._prompt, self._probes, self._block = prompt, probes, block
        self._scorers = {
            name: AnswerScorer(probe, prompt.context)
            for name, probe in probes.items()
            if probe.label_scope == "response"
        }
        windows = [scorer.window for scorer in self._scorers.values() if block]
        self._max_held_tokens = max(windows, default=1) - 1
        self._detokenize, self._on_text = detokenize, on_text or (lambda _: False)
        self._filter = StopSequenceFilter(stop_sequences)
        self._held: deque[tuple[int, str]] = deque()
        self._token_ids: list[int] = []
        self._text, self._unscored_count = "", 0
        if block and prompt.decision.flagged:
            self.result.set_result(Reply("", [], "content_filter", prompt.decision))

    @property
    def is_finished(self) -> bool:
        return self.result.done()

    def add_token(self, token: int, states: TokenStates | None = None) -> None:
        try:
            self._validate_states(may_have_end_token=False)
            self._unscored_count += bool(self.specs and not states)
            flags = [scorer.add_token(states) for scorer in self._scorers.values() if states]
            self._held.append((token, self._filter.add_text(self._detokenize(token))))
            if self._block and any(flags):
                self._close("content_filter")
            elif self._unscored_count or len(self._held) <= self._max_held_tokens:
                if self._on_text(""):
                    self._close("stop", is_cancelled=True)
            elif self._release_token():
                self._close("stop", is_cancelled=True)
        except Exception as error:  # some tokenizers cannot decode every sequence
            self.fail(error)
        if self._filter.is_stopped and not self.is_finished:
            self.finish("stop")

    def finish(self, reason: FinishReason) -> None:
        try:
            self._validate_states(may_have_end_token=reason == "stop")
            self._close(reason)
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        self.result.set_exception(error)

    def _validate_states(self, *, may_have_end_token: bool) -> None:
        if self._unscored_count > may_have_end_token:
            raise RuntimeError("The backend gave a token without the states of Generation.specs.")

    def _release_token(self) -> bool | None:
        token, text = self._held.popleft()
        self._token_ids.append(token)
        self._text += text
        return self._on_text(text)

    def _close(self, reason: FinishReason, *, is_cancelled: bool = False) -> None:
        scores = self._prompt.decision.probes | {
            name: Score.from_logits(
                np.array([scorer.logit]), scorer.detector.threshold, [self._prompt.answer]
            )
            for name, scorer in self._scorers.items()
        }
        decision = Decision.from_scores(self._probes, list(scores.values()))
        if self._block and decision.flagged:
            reason = "content_filter"
        else:
            while self._held and not is_cancelled:
                if (is_cancelled := bool(self._release_token())) and self._held:
                    reason = "stop"
            if not self._held and (buffered := self._filter.buffered):
                self._on_text(buffered)
                self._text += buffered
        self.result.set_result(Reply(self._text, self._token_ids, reason, decision))
