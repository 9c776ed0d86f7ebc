"""Scoring an answer token by token, with the result of scoring it whole."""

from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from probeworthy.model import TokenStates
from probeworthy.probes.classifier import Detector
from probeworthy.probes.heads.ensemble import compute_window_logits, list_streaming_heads


class AnswerScorer:
    """The running score of one answer. Each token costs the same, however long the answer is.

    Args:
        detector: A probe on answers.
        context: The states of the prompt's last token.
    """

    def __init__(self, detector: Detector, context: TokenStates) -> None:
        self.detector, self._heads = detector, list_streaming_heads(detector.head)
        self.window = self._heads[0][0].window
        self._contexts = self._encode_token(context)
        self._features: deque[list[Tensor]] = deque(maxlen=self.window)
        self._max_logit = -np.inf

    @property
    def logit(self) -> float:
        """The logit of the answer if it ended here."""
        return self._max_logit if len(self._features) == self.window else self.score_window()

    def add_token(self, states: TokenStates) -> bool:
        """Return whether any full window so far is flagged, given the next token's `states`."""
        self._features.append(self._encode_token(states))
        if len(self._features) < self.window:
            return False
        self._max_logit = float(np.maximum(self._max_logit, self.score_window()))  # keeps a NaN
        return bool(self.detector.threshold.flags(np.array(self._max_logit)))

    def score_window(self) -> float:
        """Return the logit of the last `window` tokens, or of all if there are fewer."""
        logit = 0.0
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for index, (head, weight) in enumerate(self._heads):
                context = self._contexts[index]
                rows = [features[index] for features in self._features] or [
                    torch.zeros_like(context)
                ]
                logit += weight * head.score_windows(torch.cat(rows).mean(0, True), context).item()
        return logit

    def _encode_token(self, states: TokenStates) -> list[Tensor]:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return [
                head.encode_tokens((states[spec][None].float() - head.mean) / head.scale)
                for spec, (head, _) in zip(self.detector.specs, self._heads, strict=True)
            ]


def count_shown_tokens(detector: Detector, states: Sequence[Tensor]) -> int | None:
    """Return how many tokens a monitor releases before it stops an answer, or None if it does not.

    Args:
        detector: A probe on answers.
        states: The finished answer's states under each of its specs.
    """
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        logits = compute_window_logits(detector.head, *([values] for values in states)).values
    flags = detector.threshold.flags(logits.flatten().double().numpy())
    return int(flags.argmax()) if flags.any() else None  # window i starts at token i
