import numpy as np
import pytest
from own_states import extract_hidden_states, pool_states
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from synthetic import make_marked_rows

import probeworthy as pw
from probeworthy.data.duplicates import hash_prompts
from probeworthy.utils.cache import get_store_root

ROWS = make_marked_rows(40)
TEXTS, LABELS = (np.array([row[key] for row in ROWS]) for key in ("text", "label"))


@pytest.fixture(scope="module")
def rows(model_directory):
    return extract_hidden_states(pw.load_model(model_directory), TEXTS, "generation_prompt")


def compute_logits(probe, model):
    return np.array([score.logit for score in probe.score(TEXTS, model)])


@pytest.mark.parametrize("pooling", ["last", "mean"])
def test_a_probe_of_given_states_scores_text_as_scikit_learn_scores_them(model, rows, pooling):
    states = pool_states(rows, pooling)
    probe = pw.train(ROWS, model, states=states)
    is_fitted = np.isin(hash_prompts(pw.load_data(ROWS)), probe.training.row_hashes)
    estimator = LogisticRegression(alpha=30, class_weight="balanced", tol=1e-8)
    pipeline = make_pipeline(StandardScaler(), estimator).fit(states[is_fitted], LABELS[is_fitted])
    expected = pipeline.decision_function(states)
    assert compute_logits(probe, model) == pytest.approx(expected, abs=5e-3)
    assert probe.threshold.logit == pytest.approx(expected[~is_fitted & (LABELS == 0)].max(), 0.01)
    assert probe.threshold.typos == ()
    assert not list(get_store_root().glob("tmp*"))


def test_labels_alone_need_a_stated_position_or_states_that_know_theirs(model, rows, tmp_path):
    states = pool_states(rows, "mean")
    with pytest.raises(pw.InputError, match="Say what the states are"):
        pw.train(model=model, states=states, labels=LABELS, layer=1)
    stated = {"layer": 1, "position": "generation_prompt", "pooling": "mean"}
    pw.train(model=model, states=states, labels=LABELS, **stated).save(tmp_path)
    logits = compute_logits(probe := pw.Probe.load(tmp_path), model)
    assert logits[LABELS == 1].min() > logits[LABELS == 0].max()
    assert not len(probe.training.row_hashes)
    own_states = model.read(TEXTS, spec := pw.ActivationSpec(2, fork=pw.Fork("assistant", "So")))
    assert pw.train(model=model, states=own_states, labels=LABELS).spec == spec


def test_unpooled_states_train_a_head_over_tokens(model, rows):
    probe = pw.train(ROWS, model, states=rows, head="mean16")
    assert (probe.spec.layer, probe.spec.span) == (1, 16)
    expected = [probe.score_states(row[-16:]).logit for row in rows]
    assert compute_logits(probe, model) == pytest.approx(expected, abs=1e-3)


def test_a_probe_reads_the_tokens_that_its_states_held(model, rows):
    stated = {"model": model, "labels": LABELS, "layer": 1, "position": "generation_prompt"}
    assert pw.train(states=rows, head="mean16", **stated).spec.span == 16
    with pytest.raises(pw.InputError, match="more tokens than the 1"):
        pw.train(states=rows, head="mean16", pooling="last", **stated)
    last_states = model.read(TEXTS, spec := pw.ActivationSpec(1, span=None))
    assert pw.train(model=model, states=last_states, labels=LABELS, spec=spec).spec.span == 1


def test_states_that_cannot_be_right_are_refused(model, rows):
    states = pool_states(rows, "last")
    for arguments, message in [
        ({"states": states[::-1]}, "No spec reproduces"),
        ({"states": states[1:]}, "40 texts, but values for 39"),
        ({"states": states[:, None]}, "without padding"),
        ({"states": states, "head": "attention"}, "needs unpooled states"),
        ({"states": states, "head": "linear+augment"}, "needs to read text"),
        ({"states": states, "labels": LABELS}, "either data"),
        ({"states": states, "benign_data": ROWS}, "excludes benign_data"),
        ({"states": model.read(TEXTS, 1), "layer": 2}, "were read at layer=1"),
        ({"position": "end_of_text"}, "states, which is missing"),
    ]:
        with pytest.raises(pw.InputError, match=message):
            pw.train(ROWS, model, **arguments)
