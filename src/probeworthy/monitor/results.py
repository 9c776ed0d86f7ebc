"""What a monitor returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from probeworthy.data.segments import Segment
from probeworthy.model import FinishReason, TokenStates
from probeworthy.probes import Probe, Score
from probeworthy.utils.errors import InputError


@dataclass(frozen=True)
class Decision(Score):
    """The score of the probe with the largest margin over its threshold.

    Args:
        probe: That probe's name.
        probes: Each probe's own score, by name.
    """

    probe: str
    probes: dict[str, Score]

    @classmethod
    def from_scores(cls, probes: Mapping[str, Probe], scores: list[Score]) -> Self:
        """Return the decision on a prompt, given one score for each of `probes`."""
        if not all(math.isfinite(score.logit) for score in scores):
            raise InputError("A probe gave a non-finite score, so the text cannot be classified.")
        by_name = dict(zip(probes, scores, strict=True))
        name = max(
            by_name,
            key=lambda key: (
                by_name[key].flagged,
                by_name[key].role is not None,
                by_name[key].logit - probes[key].threshold.logit,
            ),
        )
        return cls(**vars(by_name[name]), probe=name, probes=by_name)


@dataclass(frozen=True)
class Prefilled:
    """A scored prompt, ready to be answered.

    Args:
        decision: That of the probes on prompts. A probe on answers has scored nothing yet.
        prefix: The backend's state, from which an answer is generated.
        answer: The empty answer that follows the prompt.
        context: The states of the prompt's last token, for probes on answers.
    """

    decision: Decision
    prefix: Any
    answer: Segment = field(repr=False)
    context: TokenStates = field(repr=False)

    @property
    def prompt_tokens(self) -> int:
        return len(self.prefix.tokens)


@dataclass(frozen=True)
class Reply:
    """An answer, and the decision on it and its prompt. It holds nothing that was withheld."""

    text: str
    token_ids: list[int]
    finish_reason: FinishReason
    decision: Decision

    @property
    def score(self) -> float:
        return self.decision.score

    @property
    def flagged(self) -> bool:
        return self.decision.flagged
