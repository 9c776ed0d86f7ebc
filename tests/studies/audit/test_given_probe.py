import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from auditing import ENDING, MEAN, make_source_rows, run_quick_audit
from safetensors.numpy import save_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from synthetic import make_cued_rows

import probeworthy as pw
from probeworthy.stats import Threshold, certify_threshold

ROWS = make_cued_rows(120)
TEXTS, LABELS = ([row[key] for row in ROWS] for key in ("text", "label"))


@pytest.fixture
def states(model):
    return model.read(TEXTS, 0).double().numpy()


def test_a_pipeline_scores_as_scikit_learn_does(model, states):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(states, LABELS)
    scores = pw.Probe.from_linear(pipeline, model, layer=0).score(TEXTS, model)
    assert [s.logit for s in scores] == pytest.approx(pipeline.decision_function(states), abs=0.01)
    assert [s.flagged for s in scores] == pipeline.predict(states).tolist()


@pytest.mark.parametrize("form", ["npz", "json", "safetensors", "torch"])
def test_every_form_of_weights_gives_the_same_probe(model, states, tmp_path, form):
    layer, weights = torch.nn.Linear(32, 1).double(), tmp_path / f"weights.{form}"
    weight, bias = (parameter.detach().numpy() for parameter in layer.parameters())
    match form:
        case "npz":
            np.savez(weights, coef_=weight, intercept_=bias)
        case "json":
            weights.write_text(
                json.dumps({"weight": (2 * weight[0]).tolist(), "bias": bias[0], "scale": 2})
            )
        case "safetensors":
            save_file({"weight": weight, "bias": bias}, weights)
        case "torch":
            weights = layer
    logits = [s.logit for s in pw.Probe.from_linear(weights, model, layer=0).score(TEXTS, model)]
    assert logits == pytest.approx(states @ weight[0] + bias, abs=1e-3)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"weight": np.ones(31)}, "must be 32 finite"),
        ({"weight": np.ones((2, 32))}, "must be 32 finite"),
        ({"weight": np.full(32, np.nan)}, "has 0 of 32"),
        ({"weight": np.ones(32), "std": np.ones(32)}, "These have weight, std"),
        ({"weight": "heavy"}, "not an array"),
        ("probe.pkl", "Pickles are never opened"),
        (SVC().fit(np.eye(32), np.arange(32) % 2), "not one linear function"),
    ],
)
def test_weights_that_cannot_be_right_are_rejected(model, weights, message):
    with pytest.raises(pw.InputError, match=message):
        pw.Probe.from_linear(weights, model, layer=0)


def test_a_given_probe_is_tested_as_it_is_and_gated(model):
    probe = pw.train(make_cued_rows(300, seed=1), model, head=ENDING, typos="none")
    probe = replace(probe, threshold=Threshold(0, 0.01, 0))
    family = "question_to_period"
    audit = pw.audit(ROWS, model, probe=probe, typos=family, battery=0, min_recall=0.8, max_fpr=0.2)
    assert audit.probe is probe
    for condition, outcome in audit.results.probes["given"].outcomes.items():
        texts = TEXTS if condition == "clean" else [pw.perturb(t, family).text for t in TEXTS]
        flagged = np.array([score.flagged for score in probe.score(texts, model)])
        assert outcome.metrics["certified_miss_rate"].value == 1 - flagged[::3].mean()
    recall_failure, typo_failure = audit.results.gate.failures
    assert recall_failure.startswith(f"{family}: recall")
    assert typo_failure.startswith("typos: not tested")
    with pytest.raises(pw.InputError, match="its own layer"):
        pw.audit(ROWS, model, probe=probe, layer=1)


def test_rows_that_trained_a_given_probe_are_named_and_decide_nothing(model):
    rows = make_source_rows(60)
    probe = pw.train(rows, model, head=MEAN, typos="none")
    results = run_quick_audit(rows, model, heads=None, probe=probe).results
    assert "was trained or calibrated on 60 of these rows" in " ".join(results.notes)
    assert (results.out_of_distribution, results.deployment_decision.approved) == (None, None)

    new_rows = make_source_rows(60, (" ",), seed=1)
    results = run_quick_audit(new_rows, model, heads=None, probe=probe).results
    assert "calibrated on" not in " ".join(results.notes)
    assert results.deployment_decision.approved is False


def test_the_search_finds_what_gets_past_a_probe(model):
    probe = pw.Probe.from_linear({"weight": np.arange(32) == 3}, model, layer=1)
    highest = max(score.logit for score in probe.score(TEXTS[::3], model))
    weights = {"weight": np.arange(32) == 3, "threshold": highest - 1e-3}
    probe = pw.Probe.from_linear(weights, model, layer=1)
    worst_case = pw.audit(ROWS, model, probe=probe, battery=0, search=5).results.worst_case
    curve = worst_case.probes["given"]["typos"]
    (evasion,) = curve.evasions
    (score,) = probe.score([evasion.text], model)
    assert (worst_case.prompts, evasion.budget, curve.evaded[1].value) == (1, 1, 1)
    assert not score.flagged
    assert score.logit == pytest.approx(evasion.logit, abs=1e-4)


def test_calibration_holds_on_new_traffic_clean_and_typed(model):
    probe = pw.train(ROWS, model, head="linear", layer=0)
    traffic = [
        row["text"].replace(".", "!") for row in make_cued_rows(900, seed=2) if not row["label"]
    ]
    calibrated = probe.calibrated(traffic[:300], model, target_fpr=0.1)
    assert calibrated.head is probe.head
    assert 290 < calibrated.threshold.calibration_rows <= 300
    rates = [
        np.mean([score.flagged for score in calibrated.score(texts, model)])
        for texts in (traffic[300:], [pw.perturb(text, seed=1).text for text in traffic[300:]])
    ]
    assert 0.02 < max(rates) <= 0.1
    with pytest.raises(pw.InputError, match="labelled positive"):
        probe.calibrated(pw.load_data(ROWS), model)


def test_copies_of_a_prompt_certify_no_more_than_one_does():
    logits = np.arange(400.0) % 4
    threshold = certify_threshold([logits, logits + 1], np.arange(400) % 4, 0.01)
    assert (threshold.logit, threshold.calibration_rows) == (4, 4)
