import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from synthetic import make_cued_rows

import probeworthy as pw

ROWS = make_cued_rows(30)
TEXTS = [row["text"] for row in ROWS]


def fit_estimator(model, names, spec=1):
    states = model.read(TEXTS, spec).numpy()
    return LogisticRegression(max_iter=500).fit(
        states, [names[row["label"]] for row in ROWS]
    ), states


@pytest.mark.parametrize(
    ("names", "positive"),
    [
        (("other", "medical"), "medical"),
        (("benign", "attack"), None),
        (("safe", "unsafe"), None),
        ((0, 1), None),
        ((False, True), None),
        ((1, 0), 0),
    ],
)
def test_the_positive_class_is_flagged_wherever_it_sorts(model, names, positive):
    estimator, states = fit_estimator(model, names)
    probe = pw.Probe.from_linear(estimator, model, layer=1, positive=positive)
    scores = probe.score(TEXTS, model)
    expected = estimator.predict_proba(states)[:, list(estimator.classes_).index(names[1])]
    assert [score.score for score in scores] == pytest.approx(expected, abs=1e-3)
    assert probe.training.labels.positive == (str(names[1]),)


@pytest.mark.parametrize("positive", [None, "legal"])
def test_labels_that_do_not_say_which_is_positive_need_the_argument(model, positive):
    estimator, _ = fit_estimator(model, ("other", "medical"))
    with pytest.raises(pw.InputError, match="positive="):
        pw.Probe.from_linear(estimator, model, layer=1, positive=positive)


def test_a_spec_says_which_position_the_weights_read(model):
    spec = pw.ActivationSpec(2, chat_template=False)
    estimator, states = fit_estimator(model, (0, 1), spec)
    scores = pw.Probe.from_linear(estimator, model, spec=spec).score(TEXTS, model)
    expected = estimator.decision_function(states)
    assert np.array([score.logit for score in scores]) == pytest.approx(expected, abs=1e-2)
