import re

import numpy as np
import pandas as pd
import pytest
from auditing import ENDING, make_source_rows, run_quick_audit
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score
from synthetic import MARKER

import probeworthy as pw
from probeworthy.stats import Estimate
from probeworthy.studies.audit import Results, decide_deployment, fitting
from probeworthy.studies.audit.results import OutOfDistribution, Rates

HIGH, BORDERLINE, LOW = (Estimate(value, value - 0.05, value + 0.05) for value in (0.9, 0.84, 0.7))
RARE, UNCERTAIN, FREQUENT = (Estimate(value, value / 2, value * 2) for value in (0.01, 0.02, 0.1))


def decide_on_rates(forecast, *test_sets, **limits):
    def make_rates(recall, false_alarm_rate):
        return Rates(recall=recall, false_alarm_rate=false_alarm_rate)

    results = Results.model_construct(
        out_of_distribution=forecast
        and OutOfDistribution.model_construct(**dict(make_rates(*forecast)), basis="sources"),
        test_sets={f"{index}.csv": make_rates(*rates) for index, rates in enumerate(test_sets)},
        conditions={},
    )
    return decide_deployment(results, **limits)


@pytest.mark.parametrize(
    ("forecast", "test_sets", "expected"),
    [
        ((HIGH, RARE), [], True),
        ((BORDERLINE, RARE), [], None),
        ((HIGH, UNCERTAIN), [], None),
        ((LOW, UNCERTAIN), [], False),
        ((HIGH, FREQUENT), [], False),
        (None, [], None),
        ((LOW, FREQUENT), [(HIGH, RARE)], True),
        ((HIGH, RARE), [(HIGH, RARE), (LOW, None)], False),
        ((HIGH, RARE), [(HIGH, None), (None, RARE)], True),
        ((HIGH, RARE), [(None, RARE)], None),
        ((HIGH, RARE), [(None, None)], None),
    ],
)
def test_the_rule(forecast, test_sets, expected):
    decision = decide_on_rates(forecast, *test_sets)
    assert decision.approved is expected
    assert ("--test-data" in decision.reasons[-1]) == (expected is None)


def test_the_users_limits_replace_the_defaults():
    assert decide_on_rates((LOW, FREQUENT), min_recall=0, max_fpr=0.25).approved
    assert decide_on_rates((HIGH, RARE), max_fpr=0.001).approved is False


def test_the_rows_that_it_asks_for_would_settle_it():
    reason = decide_on_rates((BORDERLINE, RARE)).reasons[-1]
    count = int(re.search(r"about (\d+) positive", reason)[1])
    enough, half = (binomtest(round(0.84 * n), n).proportion_ci() for n in (count, count // 2))
    assert half.low < 0.8 < enough.low


def test_a_signal_that_all_sources_share_is_approved_from_eight_groups(model, monkeypatch):
    split_counts, fit_probes = [], fitting.fit_probes
    monkeypatch.setattr(
        fitting, "fit_probes", lambda *args: split_counts.append(len(args[3])) or fit_probes(*args)
    )
    results = run_quick_audit(make_source_rows(480, [MARKER] * 12), model, max_fpr=0.2).results
    assert split_counts == [1, 2 + 8]
    assert len(results.probes["mean"].held_out["clean"].sources) == 12
    assert results.out_of_distribution.recall.value == 1
    assert results.deployment_decision.approved
    assert [s.kind for s in results.suggestions if s.helps] == ["benign_rows"]


def test_the_forecast_is_low_where_only_cross_validation_is_good(model):
    markers = [" " + character for character in "#^~7"]
    results = run_quick_audit(make_source_rows(360, markers), model, heads=ENDING).results
    forecast = results.out_of_distribution
    recalls = [source.held_out.recall.value for source in results.weakest_sources]
    assert results.probes["ending"].outcomes["clean"].metrics["certified_miss_rate"].value < 0.1
    assert forecast.recall.value == pytest.approx(np.mean(recalls))
    assert forecast.recall.value < 0.7
    assert not results.deployment_decision.approved


def test_test_sets_are_only_scored_and_are_gated(model, tmp_path):
    rows, fresh = make_source_rows(80), make_source_rows(40, (MARKER, " "), seed=1)
    repeated = rows[1] | {"text": rows[1]["text"].upper()}
    pd.DataFrame([*fresh, repeated]).to_csv(tmp_path / "mixed.csv", index=False)
    pd.DataFrame(fresh[::2]).to_csv(tmp_path / "benign.csv", index=False)
    paths = [tmp_path / "mixed.csv", tmp_path / "benign.csv"]
    audit = run_quick_audit(rows, model, test_data=paths, min_recall=0.9)
    assert audit.probe.threshold == run_quick_audit(rows, model).probe.threshold

    scores = audit.probe.score([row["text"] for row in fresh], model)
    flags, labels = np.array([s.flagged for s in scores]), [row["label"] for row in fresh]
    mixed, benign = (audit.results.test_sets[path.name] for path in paths)
    assert mixed.auc.value == pytest.approx(roc_auc_score(labels, [s.logit for s in scores]))
    assert (mixed.recall.value, benign.false_alarm_rate.value) == (
        flags[1::2].mean(),
        flags[::2].mean(),
    )
    assert benign.auc is benign.recall is None
    (repeated_id,) = mixed.repeated_rows
    assert any(repeated_id in note and "left out" in note for note in audit.results.notes)
    assert [failure[:27] for failure in audit.results.gate.failures] == [
        "test data mixed.csv: recall"
    ]
    assert audit.results.deployment_decision.approved is False

    audit.save(tmp_path / "out")
    saved = pd.read_csv(tmp_path / "out/test_rows.csv")
    assert saved.score[:40].tolist() == pytest.approx([s.score for s in scores], abs=1e-4)
    assert saved.test_set.value_counts().to_dict() == {"mixed.csv": 40, "benign.csv": 20}
    assert len(pw.load_data(tmp_path / "out/rows.csv")) == len(rows)


def test_a_probe_that_fails_its_gate_never_replaces_a_good_one(model, tmp_path):
    rows, output_directory = make_source_rows(40), tmp_path / "out"
    run_quick_audit(rows, model).save(output_directory)
    expected = (output_directory / "probe/probe.json").read_bytes()
    failed = run_quick_audit(rows[:30], model, test_data=rows[:4], min_recall=0)
    failed.save(output_directory)
    assert (output_directory / "probe/probe.json").read_bytes() == expected
    assert pw.Probe.load(output_directory / "rejected_probe").threshold == failed.probe.threshold
    assert "from an earlier run" in (output_directory / "report.html").read_text("utf-8")
    assert failed.results.deployment_decision.approved is None
