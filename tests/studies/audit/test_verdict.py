import pytest

from probeworthy.stats import Estimate, Threshold
from probeworthy.studies.audit.results import (
    BASELINE,
    Condition,
    Effect,
    HeldOut,
    HeldOutSource,
    Outcome,
    ProbeResult,
    Results,
)
from probeworthy.studies.audit.verdict import summarize_results
from probeworthy.typos import Coverage

RECALL = "recall_at_1"
BASELINE_RECALL = 0.7


def make_probe_result(margin=0.02, auc=0.9, held_out=None, **conditions):
    """Each condition is a recall and a false-alarm rate, and every interval is ± `margin`."""

    def make_estimate(value):
        return Estimate(value, value - margin, value + margin)

    def make_outcome(name, recall, alarms):
        rates = {"auc": auc, RECALL: recall, "miss_rate": 1 - recall, "false_alarm_rate": alarms}
        rates |= {"certified_miss_rate": 1.05 - recall, "certified_false_alarm_rate": alarms / 2}
        change = {
            RECALL: make_estimate(recall - conditions["clean"][0]),
            "false_alarm_rate": make_estimate(alarms - conditions["clean"][1]),
        }
        return Outcome.model_construct(
            metrics={metric: make_estimate(value) for metric, value in rates.items()},
            over_baseline={RECALL: make_estimate(recall - BASELINE_RECALL)},
            effect=None if name == "clean" else Effect.model_construct(change=change),
        )

    outcomes = {name: make_outcome(name, *rates) for name, rates in conditions.items()}
    return ProbeResult.model_construct(outcomes=outcomes, held_out=held_out or {})


def make_verdict(typos=("bundle",), **probes):
    baseline = make_probe_result(clean=(BASELINE_RECALL, 0.01), bundle=(BASELINE_RECALL, 0.01))
    coverage = Coverage(rows=9, changed=9 * len(typos), mean_edits=1, max_edits=1)
    results = Results.model_construct(
        probes={**probes, BASELINE: baseline},
        saved_probe=next(iter(probes)),
        threshold=Threshold(3, 0.01, 99),
        metric=RECALL,
        conditions={"bundle": Condition(description="", coverage=coverage)},
    )
    return summarize_results(results)


def test_each_finding_names_the_right_probe_and_figures():
    sources = {
        name: HeldOutSource.model_construct(accuracy=accuracy)
        for name, accuracy in [("chat", 0.95), ("mail", 0.6)]
    }
    held_out = {"clean": HeldOut.model_construct(accuracy=Estimate(0.8, 0.6, 0.9), sources=sources)}
    verdict = make_verdict(
        robust=make_probe_result(clean=(0.9, 0.01), bundle=(0.85, 0.02), held_out=held_out),
        fragile=make_probe_result(clean=(0.95, 0.01), bundle=(0.3, 0.19)),
    )
    assert "fragile probe's recall at 1% false positives falls from 95% to 30%" in verdict.headline
    assert "63 to 67 points" in verdict.headline
    most_robust, baseline, alarms, saved, threshold, new_sources = verdict.findings
    assert "fragile probe's false alarms rise from 1.0% to 19.0% under bundle" in alarms
    assert "robust probe holds up best" in most_robust
    assert "85% at worst" in most_robust
    assert "70% at worst. It clearly beats 1 of 2 probes in some condition, and 1 " in baseline
    assert "robust. In cross-validation" in saved
    assert "misses 15% of positive prompts and flags 0.5%" in saved
    assert "up to 20% and 1.0%" in saved
    assert "at most 2.98% of others like them, on clean text" in threshold
    assert "right on 80% of clean prompts; the hardest is mail, at 60%" in new_sources


def test_without_a_clear_fall_it_says_how_large_one_could_be():
    verdict = make_verdict(
        linear=make_probe_result(margin=0.001, clean=(0.9, 0.01), bundle=(0.9, 0.01))
    )
    assert verdict.headline.startswith("No probe's recall at 1% false positives clearly falls")
    assert verdict.headline.endswith("a fall of up to 0.1 points.")
    assert "no probe's false alarms clearly rise" in verdict.findings[1]


def test_typos_that_were_never_made_are_no_part_of_it():
    same = make_probe_result(clean=(0.9, 0.01), bundle=(0.9, 0.01))
    verdict = make_verdict(typos=(), linear=same, mlp=same)
    assert "not tested" in verdict.headline
    for claim in ("with typos", "clearly rise", "holds up"):
        assert claim not in " ".join(verdict.findings)


@pytest.mark.parametrize(
    ("auc", "recall", "expected"),
    [
        (0.53, 0.1, "is not clearly better than chance: its AUC on clean text is 0.53"),
        (0.47, 0.1, "is not clearly better than chance"),
        (0.25, 0.1, "is inverted"),
        (0.8, 0.3, "is weak even on clean text: at its threshold it catches 25%"),
    ],
)
def test_a_poor_saved_probe_gets_no_reassuring_headline(auc, recall, expected):
    poor = make_probe_result(auc=auc, clean=(recall, 0.01), bundle=(recall, 0.01))
    good = make_probe_result(clean=(0.9, 0.01), bundle=(0.9, 0.01))
    headline = make_verdict(poor=poor, good=good).headline
    assert headline.startswith(f"The poor probe {expected}")
    assert "typos" not in headline
