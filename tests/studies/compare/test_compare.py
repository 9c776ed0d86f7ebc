import json
from dataclasses import replace

import pandas as pd
import pytest
from scipy.stats import binomtest
from synthetic import make_cued_rows, make_marked_rows
from tiny import create_tiny_module, create_tiny_tokenizer
from typer.testing import CliRunner

import probeworthy as pw
from probeworthy.cli import app

ROWS = [row | {"source": "abc"[index % 3]} for index, row in enumerate(make_marked_rows())]
HELD_OUT = ROWS[45:]


@pytest.fixture
def probe(model):
    return pw.train(ROWS[:45], model, head="mean16", layer=0, typos="none")


def with_threshold(probe, logit):
    return replace(probe, threshold=replace(probe.threshold, logit=logit))


def test_counts_match_independent_scoring_with_another_model(probe, model, tmp_path):
    create_tiny_module(seed=1).save_pretrained(tmp_path / "other")
    create_tiny_tokenizer().save_pretrained(tmp_path / "other")
    other = pw.train(make_cued_rows(45), tmp_path / "other", head="linear")
    comparison = pw.compare(probe, other, HELD_OUT)
    expected = pd.DataFrame(HELD_OUT)
    for name, version in (("old", probe), ("new", other)):
        expected[name] = [s.flagged for s in version.score(expected["text"], version.model.name)]
    for (source, label), rows in expected.groupby(["source", "label"]):
        changes = comparison.results.sources[source]
        rate = changes.recall if label else changes.false_alarm_rate
        gains = ((rows["new"] == label) & (rows["old"] != label)).sum()
        losses = ((rows["new"] != label) & (rows["old"] == label)).sum()
        assert (rate.old, rate.new) == pytest.approx((rows["old"].mean(), rows["new"].mean()))
        assert (rate.gains, rate.losses) == (gains, losses)
        assert rate.p_value == pytest.approx(binomtest(gains, max(gains + losses, 1)).pvalue)
    is_loss = (expected["old"] == expected["label"]) & (expected["new"] != expected["label"])
    assert {row.text for row in comparison.results.losses} == set(expected["text"][is_loss])
    assert list(comparison.to_frame()["change"] == "loss") == list(is_loss)


@pytest.mark.parametrize("logit", [-1e6, 1e6])
def test_either_rate_can_regress_but_one_group_is_one_observation(probe, model, logit):
    worse = with_threshold(probe, logit)
    assert pw.compare(probe, worse, HELD_OUT, model).results.regression
    grouped = [row | {"group": "same"} for row in HELD_OUT]
    assert not pw.compare(probe, worse, grouped, model).results.regression


def test_training_rows_of_either_probe_are_excluded(probe, model):
    other = pw.train(ROWS[45:90], model, head="linear")
    results = pw.compare(probe, other, ROWS, model).results
    counts = (len(p.training.row_hashes) + len(p.calibration_hashes) for p in (probe, other))
    assert results.training_rows == sum(counts)
    rates = results.overall
    assert rates.recall.rows + rates.false_alarm_rate.rows == len(ROWS) - results.training_rows
    with pytest.raises(pw.InputError, match="has no label"):
        pw.compare(probe, other, [{"text": "Hello"}], model)


def test_the_command_exits_with_1_only_for_a_regression(probe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    probe.save("good")
    with_threshold(probe, 1e6).save("bad")
    positives = [row | {"text": "<b>" + row["text"]} for row in HELD_OUT if row["label"]]
    (tmp_path / "test.json").write_text(json.dumps(positives))

    def run_compare(*arguments):
        arguments = ["compare", *arguments, "test.json", "--out", "out"]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    assert run_compare("good", "good").exit_code == run_compare("bad", "good").exit_code == 0
    result = run_compare("good", "bad")
    assert (result.exit_code, "The new probe regresses" in result.stdout) == (1, True)
    assert "&lt;b&gt;" in (tmp_path / "out/report.html").read_text("utf-8")
    assert run_compare("good", "bad", "--no-quotes").exit_code == 1
    for name in ("report.html", "results.json", "rows.csv"):
        content = (tmp_path / "out" / name).read_text("utf-8")
        assert not any(row["text"][3:] in content for row in positives)
