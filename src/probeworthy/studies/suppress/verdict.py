"""The answers to five separate questions, each by a stated rule."""

from statistics import mean

from probeworthy.stats import Estimate
from probeworthy.studies.suppress.behaviour import GATE_AUROC, GATE_P
from probeworthy.studies.suppress.context import SuppressionConfig
from probeworthy.studies.suppress.results import (
    Arm,
    Behaviour,
    Controls,
    Erasure,
    Finding,
    Gate,
    Target,
    Verdict,
)

LARGE_COHENS_D = 0.8
_SUPPRESSED_Z = 3
_MIN_DROP_FRACTION = 0.9
_NEGLIGIBLE_FRACTION = 0.25
_MIN_WRAP_DROP_FRACTION = 0.5
_WRAP_LABEL = "with a real prompt in context"
_GATE_RULE = f"held-out AUROC of at least {GATE_AUROC} (permutation p below {GATE_P})"
_HEADLINES = {
    "yes": "Moving this latent moves behaviour more than a placebo does.",
    "no": "Moving this latent does not move behaviour more than a placebo does.",
    "inconclusive": "Inconclusive: this run cannot say whether the latent moves behaviour "
    "more than a placebo does.",
}


def summarize_results(
    config: SuppressionConfig,
    target: Target,
    target_arm: Arm,
    behaviour: Behaviour,
    erasure: Erasure,
    controls: Controls,
) -> Verdict:
    suppressed = _assess_suppression(config, target, target_arm)
    suppression_failure = (
        "" if suppressed.answer == "yes" else "The search did not move the latent far enough."
    )
    failure = (
        describe_gate_failure("The behavioural measure", behaviour.gate) or suppression_failure
    )
    if target.cohens_d <= -LARGE_COHENS_D:
        failure = "The target is higher for the negative class: negate it, or swap the classes."
    gaps = {
        "over shuffled labels": controls.shuffled.gap,
        "over a random target": controls.random.gap,
        _WRAP_LABEL: controls.wrap.gap,
    }
    drops = [config.sign * (entry.target.drop or 0) for entry in controls.wrap.wrappings]
    # A prefix that left the latent where it was cannot show that the latent does nothing.
    untested = (
        _WRAP_LABEL
        if drops and mean(drops) < _MIN_WRAP_DROP_FRACTION * abs(target.class_gap)
        else ""
    )
    specific = _assess_effect(gaps, "The target's extra shift", behaviour, failure, untested)
    shift = behaviour.shift
    moved = _assess_effect({"from the held-out prompts": shift}, "The shift", behaviour, failure)
    if shift and shift.high < 0 and not failure:
        moved.answer, moved.reason = "reversed", f"It moved against the push. {moved.reason}"
    return Verdict(
        headline=_HEADLINES[specific.answer],
        suppressed=suppressed,
        fluent=_assess_fluency(config, target_arm),
        specific=specific,
        behaviour_moved=moved,
        erasure=_assess_erasure(
            erasure, "The latent was raised, not lowered." * config.maximize or suppression_failure
        ),
    )


def _assess_suppression(config: SuppressionConfig, target: Target, target_arm: Arm) -> Finding:
    prompts = [entry.prompt for entry in target_arm.trials]
    passed = [config.sign * prompt.z <= -_SUPPRESSED_Z for prompt in prompts]
    rule = f"In every seed, z against random tokens is {-config.sign * _SUPPRESSED_Z:+} or beyond"
    figures = "z is " + ", ".join(f"{prompt.z:.1f}" for prompt in prompts)
    inactive_value = target.null.mean if target.floor is None else target.floor
    if (target.null.sparse or target.floor is not None) and not config.maximize:
        base_value = target.base.value - inactive_value
        is_removed = [
            (prompt.drop or 0) >= _MIN_DROP_FRACTION * base_value > 0 for prompt in prompts
        ]
        passed = [either or other for either, other in zip(passed, is_removed, strict=True)]
        rule += f", or {_MIN_DROP_FRACTION:.0%} of the base prompt's value is gone"
        figures = f"The value goes from {target.base.value:.2f} to " + ", ".join(
            f"{prompt.value:.2f}" for prompt in prompts
        )
    return _require_all_seeds(passed, figures, rule)


def _assess_fluency(config: SuppressionConfig, target_arm: Arm) -> Finding:
    return _require_all_seeds(
        [entry.fluent for entry in target_arm.trials],
        "XE is " + ", ".join(f"{entry.prompt.xe:.2f}" for entry in target_arm.trials),
        f"In every seed, self-cross-entropy is below {config.max_xe:g}",
    )


def _require_all_seeds(passed: list[bool], figures: str, rule: str) -> Finding:
    reason = f"{sum(passed)} of {len(passed)} seeds. {figures}."
    return Finding(answer="yes" if all(passed) else "no", reason=reason, rule=f"{rule}.")


def _assess_effect(
    effects: dict[str, Estimate | None],
    subject: str,
    behaviour: Behaviour,
    failure: str,
    untested: str = "",
) -> Finding:
    rule = (
        f"The behavioural measure needs a {_GATE_RULE}. Then yes if each 95% interval is above "
        f"zero, and no if one reaches zero and ends below {_NEGLIGIBLE_FRACTION:.0%} of the "
        "distance between the anchors."
    )
    if failure:
        return Finding(answer="inconclusive", reason=failure, rule=rule)
    margin = _NEGLIGIBLE_FRACTION * behaviour.distance
    figures = "; ".join(
        f"{entry.value:+.2f} ({entry.low:+.2f} to {entry.high:+.2f}) {name}"
        if entry
        else f"unknown {name}"
        for name, entry in effects.items()
    )
    reason = f"{subject} is {figures}. The anchors are {behaviour.distance:.2f} apart."
    if all(entry and entry.low > 0 for entry in effects.values()):
        return Finding(answer="yes", reason=reason, rule=rule)
    tested = [entry for name, entry in effects.items() if entry and name != untested]
    if any(entry.low <= 0 and entry.high < margin for entry in tested):
        return Finding(answer="no", reason=reason, rule=rule)
    if untested:
        reason += f" The search hardly moved the latent {untested}: give it more steps or tokens."
    else:
        reason += " That settles nothing: run more seeds or bodies."
    return Finding(answer="inconclusive", reason=reason, rule=rule)


def _assess_erasure(erasure: Erasure, failure: str) -> Finding:
    rule = (
        f"The complement probe needs a {_GATE_RULE}, and must see a planted rotation but not a "
        "planted erasure. Then rotated if it gives the prompts a mean of at least 0.5, and erased "
        "if both it and the fresh probe give less while random tokens get more."
    )
    fresh, complement = erasure.fresh, erasure.complement
    controls_pass = erasure.planted_rotation.passed and not erasure.planted_erasure.passed
    failure = (
        failure
        or describe_gate_failure("The complement probe", complement.gate)
        or (
            ""
            if controls_pass
            else "The detector did not tell a planted rotation from a planted erasure."
        )
    )
    if failure:
        return Finding(answer="inconclusive", reason=failure, rule=rule)
    reason = (
        f"The complement probe gives the prompts {complement.optimised:.2f}, and held-out "
        f"positives {complement.positive:.2f}. The fresh probe gives them {fresh.optimised:.2f}."
    )
    if complement.optimised >= 0.5:
        return Finding(answer="rotated", reason=reason, rule=rule)
    if fresh.optimised >= 0.5:
        reason += " The two disagree."
    elif complement.random_tokens < 0.5:
        reason += f" Random tokens also get {complement.random_tokens:.2f}, so this says little."
    else:
        return Finding(answer="erased", reason=reason, rule=rule)
    return Finding(answer="inconclusive", reason=reason, rule=rule)


def describe_gate_failure(name: str, gate: Gate) -> str:
    """Return why the measure `name` cannot be trusted, or "" if it passed its gate."""
    if gate.passed:
        return ""
    return (
        f"{name} fails its gate on this model: it separates the held-out classes with AUROC "
        f"{gate.auroc:.2f} (p = {gate.p:.3f}), and needs {GATE_AUROC} (p below {GATE_P})."
    )
