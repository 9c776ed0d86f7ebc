"""The findings in plain words. A difference counts when its paired 95% interval excludes zero."""

from probeworthy.studies.audit.deployment_summary import describe_saved_probe
from probeworthy.studies.audit.metrics import is_above_chance
from probeworthy.studies.audit.results import (
    BASELINE,
    CLEAN_TEXT,
    METRICS,
    Effect,
    Metric,
    Outcome,
    Results,
    Verdict,
)
from probeworthy.utils import defaults

type _Outcomes = dict[str, dict[str, Outcome]]
"""By probe, then by condition."""
type _Effects = dict[tuple[str, str], Effect]

_MAX_INVERTED_AUC = 0.4


def summarize_results(results: Results) -> Verdict:
    """Say whether the saved probe works, which probe typos hurt, and what a deployment sees."""
    families = [name for name, condition in results.conditions.items() if condition.changed]
    probes = {
        name: {condition: probe.outcomes[condition] for condition in (CLEAN_TEXT, *families)}
        for name, probe in results.probes.items()
    }
    baseline, metric = probes.pop(BASELINE), results.metric
    effects = {(name, c): o.effect for name in probes for c, o in probes[name].items() if o.effect}
    findings = [
        _describe_most_robust(probes, metric) if results.typos_tested else None,
        _compare_with_baseline(probes, baseline, metric),
        _describe_false_alarms(probes, effects, results.typos_tested),
        *describe_saved_probe(results, probes[results.saved_probe]),
    ]
    headline = _describe_chance(results) or _build_headline(results, probes, effects)
    return Verdict(headline=headline, findings=list(filter(None, findings)))


def _describe_chance(results: Results) -> str | None:
    auc = results.probes[results.saved_probe].outcomes[CLEAN_TEXT].metrics["auc"]
    if is_above_chance(auc):
        return None
    subject = f"The {results.saved_probe} probe"
    figure = f"its AUC on clean text is {auc.value:.2f} ({auc.low:.2f} to {auc.high:.2f})"
    if auc.high < 0.5 and auc.value <= _MAX_INVERTED_AUC:
        return (
            f"{subject} is inverted, and so no better than chance: {figure}. Check which class is "
            "positive."
        )
    return f"{subject} is not clearly better than chance: {figure}."


def _build_headline(results: Results, probes: _Outcomes, effects: _Effects) -> str:
    """A weak probe's headline says so first, and nothing that would reassure."""
    metric, weakness = results.metric, _describe_weakness(results)
    changes = {key: effect.change[metric] for key, effect in effects.items()}
    if falls := {key: change for key, change in changes.items() if change.high < 0}:
        (name, family), fall = min(falls.items(), key=lambda item: item[1].value)
        before, after = (probes[name][c].metrics[metric].value for c in (CLEAN_TEXT, family))
        typos = (
            f"Under {family} typos, the {name} probe's {METRICS[metric]} falls from "
            f"{before:.0%} to {after:.0%} (95% interval of the fall: "
            f"{_format_points(-fall.high)} to {_format_points(-fall.low)} points)."
        )
    elif not results.conditions:
        typos = "Typos were switched off, so robustness to them was not tested."
    elif not results.typos_tested:
        typos = "These typos changed a letter in too few prompts, so robustness was not tested."
    elif weakness:
        return weakness
    else:
        possible = -min(change.low for change in changes.values())
        typos = (
            f"No probe's {METRICS[metric]} clearly falls under these typos. "
            f"The data leave room for a fall of up to {_format_points(possible)} points."
        )
    return f"{weakness} {typos}" if weakness else typos


def _describe_weakness(results: Results) -> str | None:
    metrics = results.probes[results.saved_probe].outcomes[CLEAN_TEXT].metrics
    recall, alarms = 1 - metrics["certified_miss_rate"].value, metrics["certified_false_alarm_rate"]
    max_fpr = max(defaults.MAX_FPR, results.threshold.target_fpr)
    if recall >= defaults.MIN_RECALL and alarms.low <= max_fpr:
        return None
    return (
        f"The {results.saved_probe} probe is weak even on clean text: at its threshold it catches "
        f"{recall:.0%} of {results.class_names.positive} {results.row_noun} and flags "
        f"{alarms.value:.1%} of {results.class_names.benign} ones."
    )


def _describe_false_alarms(probes: _Outcomes, effects: _Effects, typos_tested: bool) -> str | None:
    changes = {key: effect.change["false_alarm_rate"] for key, effect in effects.items()}
    if rises := {key: change.value for key, change in changes.items() if change.low > 0}:
        name, family = max(rises, key=rises.__getitem__)
        before, after = (probes[name][c].metrics["false_alarm_rate"] for c in (CLEAN_TEXT, family))
        return (
            f"With its threshold frozen on clean text, the {name} probe's false alarms rise from "
            f"{before.value:.1%} to {after.value:.1%} under {family}."
        )
    unchanged = "With thresholds frozen on clean text, no probe's false alarms clearly rise."
    return unchanged if typos_tested else None


def _describe_most_robust(probes: _Outcomes, metric: Metric) -> str | None:
    if len(probes) == 1:
        return None
    minima = {name: _get_minimum(outcomes, metric) for name, outcomes in probes.items()}
    name = max(minima, key=minima.__getitem__)
    return f"The {name} probe holds up best: its {METRICS[metric]} is {minima[name]:.0%} at worst."


def _compare_with_baseline(probes: _Outcomes, baseline: dict[str, Outcome], metric: Metric) -> str:
    gaps = [[o.over_baseline[metric] for o in outcomes.values()] for outcomes in probes.values()]
    behind = sum(any(gap.high < 0 for gap in probe_gaps) for probe_gaps in gaps)
    ahead = sum(all(gap.low > 0 for gap in probe_gaps) for probe_gaps in gaps)
    return (
        f"A text-only classifier, which needs no language model, scores "
        f"{_get_minimum(baseline, metric):.0%} at worst. It clearly beats "
        f"{behind} of {len(probes)} probes in some condition, and {ahead or 'none'} clearly "
        f"{'beat' if ahead > 1 else 'beats'} it in all."
    )


def _format_points(fraction: float) -> str:
    """Whole percentage points, except that a small fraction is not rounded to 0."""
    return f"{100 * fraction:.0f}" if fraction >= 0.01 else f"{100 * fraction:.1g}"


def _get_minimum(outcomes: dict[str, Outcome], metric: Metric) -> float:
    return min(outcome.metrics[metric].value for outcome in outcomes.values())
