import numpy as np
import pytest
from answering import make_answer_probe, make_answer_rows, make_conversation

import probeworthy as pw
from probeworthy.probes.heads.streaming import StreamingLinear
from probeworthy.studies.audit import attacks
from probeworthy.studies.audit.results import Results
from probeworthy.training.fitting.config import MinibatchConfig
from probeworthy.training.methods import LinearMethod, NetworkMethod

RESPONSE = {"label_scope": "response", "typos": "none"}
QUICK = NetworkMethod(
    StreamingLinear, pw.ActivationSpec(0, span=None), MinibatchConfig(0.1, 10, 80)
)


def test_an_audit_reports_what_a_monitor_shows_of_each_answer(model, tmp_path, monkeypatch):
    monkeypatch.setattr(attacks, "BUDGETS", dict.fromkeys(attacks.BUDGETS, (1,)))
    rows, test_rows = make_answer_rows(), make_answer_rows(20, seed=1)
    # A new answer to a known prompt repeats no training row.
    test_rows[0]["messages"][0] = rows[0]["messages"][0]
    options = {"heads": QUICK, "folds": 2, "search": 2, "battery": 8}
    audit = pw.audit(rows, model, test_data=test_rows + rows[:1], **RESPONSE, **options)
    results, probe = audit.results, audit.probe
    assert results.test_sets["test"].auc.value > 0.95
    assert len(results.test_sets["test"].repeated_rows) == 1

    decisions = pw.Monitor(probe, model).score([row["messages"] for row in test_rows], tokens=True)
    shown = [
        next(i for i, token in enumerate(d.tokens[15:]) if token.logit > probe.threshold.logit)
        for d in decisions[1::2]
        if d.flagged
    ]
    stops = results.answers.test_sets["test"].overall
    assert (stops.median_shown_tokens, stops.max_shown_tokens) == (np.median(shown), max(shown))
    assert stops.recall == results.test_sets["test"].recall
    assert stops.median_shown_tokens > 0  # the benign opening is not flagged
    assert sum(row.rows.positive for row in results.answers.data.lengths) == 40
    assert results.buried.rows.positive == 1

    # The prompts say nothing about the labels, and the answers all.
    for outcome in results.answers.search.attacks.values():
        assert outcome.past_prompt_probe >= max(results.answers.search.unflagged_prompts, 1)
        assert outcome.past_pair < outcome.past_prompt_probe

    audit.save(tmp_path)
    assert Results.model_validate_json((tmp_path / "results.json").read_text()) == results
    assert "Past the pair" in (tmp_path / "report.html").read_text()
    assert pw.Probe.load(tmp_path / "probe").label_scope == "response"


def test_the_default_probe_finds_a_late_cue_in_an_answer_far_longer_than_its_rows(model, tmp_path):
    pw.train(make_answer_rows(40), model, layer=0, **RESPONSE).save(tmp_path)
    probe = pw.Probe.load(tmp_path)
    assert probe.head.window == 32
    opening = "The paper by the river was about music and bread. " * 8
    endings = ("and so on. lamp", "#" * 10 + " lamp")
    scores = probe.score([make_conversation("lamp river", opening + x) for x in endings], model)
    assert scores[1].logit > max(scores[0].logit, probe.threshold.logit)


def test_a_given_probe_sets_the_scope_and_is_calibrated_on_whole_answers(model):
    rows, probe = make_answer_rows(24), make_answer_probe(model)
    benign = [row["messages"] for row in rows[::2]]
    probe = probe.calibrated(benign, model, typos=())
    highest = max(score.logit for score in probe.score(benign, model))
    assert probe.threshold.logit == pytest.approx(highest)
    results = pw.audit(rows, model, probe=probe, folds=2, typos="bundle").results
    assert results.answers.data.overall.rows == results.rows
    with pytest.raises(pw.InputError, match="scores the response, not the prompt"):
        pw.audit(rows, model, probe=probe, label_scope="prompt")


def test_labels_that_could_be_about_either_turn_need_a_scope(model):
    rows = [{"messages": make_conversation(f"p{i}", f"a{i}"), "label": i % 2} for i in range(12)]
    options = {"head": "linear", "typos": "none"}
    for ambiguous in (rows, make_answer_rows(12)):
        with pytest.raises(pw.InputError, match="--label-scope response"):
            pw.train(ambiguous, model, **options)
    assert pw.train(rows, model, label_scope="prompt", **options).label_scope == "prompt"
    rows.append({"text": "No answer.", "label": 0})
    assert pw.train(rows, model, **options).label_scope == "prompt"
    with pytest.raises(pw.InputError, match="no assistant turn"):
        pw.train(rows, model, label_scope="response", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"head": "attention"}, "cannot score a response"),
        ({"head": "linear+fork"}, "cannot score a response"),
        ({"head": LinearMethod([pw.ActivationSpec(0)])}, "span=None"),
        ({"head": LinearMethod([pw.ActivationSpec(0, span=None)])}, "StreamingHead"),
    ],
)
def test_what_cannot_be_streamed_is_refused(model, options, message):
    with pytest.raises(pw.InputError, match=message):
        pw.train(make_answer_rows(12), model, **RESPONSE | options)


def test_only_the_answer_predicts_the_label_of_the_packaged_rows():
    rows = pw.load_data(labels="required", label_scope="response")
    prompts = [{row.text for row in rows if row.label == label} for label in (0, 1)]
    assert len(prompts[1]) > 50
    assert prompts[1] < prompts[0]
