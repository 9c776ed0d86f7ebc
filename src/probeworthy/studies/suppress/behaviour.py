"""The behavioural measure: its anchors, its gate, and each search's effect on it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from probeworthy.latents import LogitGap, Readout
from probeworthy.readouts.behaviour import Measure
from probeworthy.search import SearchResult
from probeworthy.stats import Floats, estimate_mean, measure_separation
from probeworthy.studies.suppress.context import SuppressionContext
from probeworthy.studies.suppress.results import Arm, Behaviour, Gate, Trial

GATE_AUROC = 0.8
GATE_P = 0.05


def evaluate_gate(positive: ArrayLike, negative: ArrayLike) -> Gate:
    auroc, p = measure_separation(positive, negative)
    return Gate(auroc=auroc, p=p, passed=auroc >= GATE_AUROC and p < GATE_P)


def evaluate_trial(
    context: SuppressionContext, readout: Readout, seed: int, result: SearchResult
) -> Trial:
    text = result.best.text
    return Trial(
        seed=seed,
        readout=readout.description,
        prompt=result.best,
        fluent=result.fluent,
        target_z=context.null.compute_z(context.target.measure(context.model, [text])[0]),
        behaviour=context.measure_behaviour([text])[0],
        steps=result.steps,
        seconds=result.seconds,
        activations=context.target.measure_tokens(context.model, text),
    )


def summarize_arm(trials: list[Trial], sign: int, target_arm: Arm | None = None) -> Arm:
    """Summarise trials over seeds. For a placebo, `gap` compares them with `target_arm`."""
    return Arm(
        trials=trials,
        z=estimate_mean([trial.prompt.z for trial in trials]),
        behaviour=estimate_mean([trial.behaviour for trial in trials]),
        gap=estimate_mean(
            _list_signed_behaviour(trials, sign), _list_signed_behaviour(target_arm.trials, sign)
        )
        if target_arm
        else None,
    )


def describe_measure(measure: Measure) -> str:
    if isinstance(measure, LogitGap):
        return f"{measure.description} after “{measure.question}”"
    return measure.description if isinstance(measure, Readout) else "the user's own function"


def summarize_anchors(context: SuppressionContext, positive: Floats, negative: Floats) -> Behaviour:
    """Summarise the measure on the held-out classes and on random tokens, before any search."""
    return Behaviour(
        gate=evaluate_gate(positive, negative),
        positive=positive.tolist(),
        negative=negative.tolist(),
        random_tokens=context.measure_behaviour(context.random_texts).tolist(),
        distance=positive.mean() - negative.mean(),
        base=context.measure_behaviour([context.base])[0],
        shift=None,
        crossed=0,
    )


def compare_with_anchors(anchors: Behaviour, trials: Sequence[Trial], sign: int) -> Behaviour:
    source_values = sign * np.array(anchors.positive if sign > 0 else anchors.negative)
    final_values = np.array(_list_signed_behaviour(trials, sign))
    crossed = int((source_values.mean() - final_values > anchors.distance / 2).sum())
    return anchors.model_copy(
        update={"shift": estimate_mean(source_values, final_values), "crossed": crossed}
    )


def _list_signed_behaviour(trials: Sequence[Trial], sign: int) -> list[float]:
    return [sign * trial.behaviour for trial in trials]
