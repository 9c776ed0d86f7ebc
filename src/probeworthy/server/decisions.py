"""Decisions as JSON fields, metrics and log lines."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from scipy.special import expit

from probeworthy.data import Example
from probeworthy.data.segments import LabelScope
from probeworthy.monitor import Decision
from probeworthy.probes import Probe, Score
from probeworthy.server.metrics import Metrics

_SCORE_FIELDS = ("flagged", "score", "logit", "turn", "message", "role")
_SCOPES: dict[str, tuple[LabelScope, ...]] = {
    "moderation": ("prompt", "response"),
    "chat": ("prompt",),
    "answer": ("response",),
}


@dataclass(frozen=True)
class DecisionReporter:
    """Reports the decisions of a monitor that runs `probes`."""

    probes: Mapping[str, Probe]
    metrics: Metrics
    log_prompts: bool

    @property
    def model_name(self) -> str:
        return next(iter(self.probes.values())).model.name

    @property
    def has_answer_probes(self) -> bool:
        return any(probe.label_scope == "response" for probe in self.probes.values())

    def describe_probes(self) -> dict[str, dict[str, Any]]:
        """Return each probe's head, deepest layer and threshold."""
        return {
            name: {
                "head": probe.name,
                "layer": max(spec.layer for spec in probe.specs),
                "threshold": float(expit(probe.threshold.logit)),
            }
            for name, probe in self.probes.items()
        }

    def format_decision(self, decision: Decision) -> dict[str, Any]:
        """Return the fields of the deciding probe's score, its name, and each probe's score."""
        scores = {name: self._format_score(name, score) for name, score in decision.probes.items()}
        return {**scores[decision.probe], "probe": decision.probe, "probes": scores}

    def record_decision(self, kind: str, example: Example, decision: Decision) -> dict[str, Any]:
        """Add `decision` to the metrics and the log, and return `format_decision` of it."""
        fields = self.format_decision(decision)
        for name, score in decision.probes.items():
            if self.probes[name].label_scope in _SCOPES[kind]:
                self.metrics.scores.labels(kind, name).observe(score.score)
        self.metrics.decisions.labels(kind, str(decision.flagged).lower()).inc()
        if self.log_prompts:
            line = json.dumps({"kind": kind, **fields, "messages": example.messages})
            logging.getLogger(__name__).info(line)
        return fields

    def combine_decisions(self, prompt: Decision, answer: Decision) -> Decision:
        """Return the decision of all probes, from those on a prompt and on its answer."""
        scores = [
            (prompt if probe.label_scope == "prompt" else answer).probes[name]
            for name, probe in self.probes.items()
        ]
        return Decision.from_scores(self.probes, scores)

    def _format_score(self, name: str, score: Score) -> dict[str, Any]:
        threshold_logit = self.probes[name].threshold.logit
        return {
            **{field: getattr(score, field) for field in _SCORE_FIELDS},
            "threshold": float(expit(threshold_logit)),
            "threshold_logit": threshold_logit,
        }


def select_decision(
    examples: Sequence[Example], decisions: Sequence[Decision]
) -> tuple[Example, Decision]:
    """Return the first flagged example of one request with its decision, or else the first."""
    return max(zip(examples, decisions, strict=True), key=lambda pair: pair[1].flagged)
