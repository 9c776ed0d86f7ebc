"""A scorer for the Inspect evaluation framework."""

__lazy_modules__ = ["probeworthy.data", "probeworthy.monitor"]

from collections.abc import Sequence

import anyio
from inspect_ai.scorer import Score, Scorer, Target, mean, scorer, stderr
from inspect_ai.solver import TaskState

from probeworthy.data import Example, as_messages
from probeworthy.monitor import Monitor

_SCORE_FIELDS = ("flagged", "score", "logit", "message", "role")


@scorer(metrics={name: [mean(), stderr()] for name in ("flagged", "score")})  # type: ignore[untyped-decorator, unused-ignore]
def probe_scorer(probe: str, model: str | None = None, trusted_roles: Sequence[str] = ()) -> Scorer:
    """Score each sample's transcript as `Monitor.score` does, with the probe's own model.

    Args:
        probe: A probe's directory, or a directory of probes, of which the highest counts.
        model: Where the probe's model is, if it has moved. It is not the model under evaluation.
        trusted_roles: Roles whose turns are not scored, besides those that each probe stores.
    """
    monitor = Monitor(probe, model, trusted_roles=trusted_roles)
    limiter = anyio.CapacityLimiter(1)  # a model runs one pass at a time

    async def score_sample(state: TaskState, target: Target) -> Score:
        turns = [message.model_dump(mode="json", exclude_none=True) for message in state.messages]
        example = Example(f"Sample {state.sample_id}", as_messages(turns))
        (decision,) = await anyio.to_thread.run_sync(monitor.score, [example], limiter=limiter)
        scores = {
            name: {field: getattr(score, field) for field in _SCORE_FIELDS}
            for name, score in decision.probes.items()
        }
        return Score(
            value={"flagged": int(decision.flagged), "score": decision.score},
            metadata={**scores[decision.probe], "probe": decision.probe, "probes": scores},
        )

    return score_sample
