import numpy as np
import pytest
from own_states import extract_hidden_states, pool_states
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from synthetic import make_cued_rows, make_marked_rows

import probeworthy as pw
from probeworthy.data import cross_validation


def test_each_layers_auc_is_scikit_learns(model):
    rows = make_cued_rows(45)
    texts, labels = ([row[key] for row in rows] for key in ("text", "label"))
    options = {"position": "generation_prompt", "pooling": "mean", "shuffle_count": 1}
    frame = pw.sweep_layers(rows, model, layers=[2, 0], **options).to_frame()
    splits = cross_validation(labels, np.arange(45), seed=0)
    folds = [(np.setdiff1d(np.arange(45), split.test), split.test) for split in splits]
    estimator = LogisticRegression(alpha=30, class_weight="balanced")
    for layer, auc in zip([0, 2], frame["auc"], strict=True):
        states = pool_states(
            extract_hidden_states(model, texts, "generation_prompt", layer + 1), "mean"
        )
        pipeline = make_pipeline(StandardScaler(), estimator)
        logits = cross_val_predict(pipeline, states, labels, cv=folds, method="decision_function")
        assert auc == pytest.approx(roc_auc_score(labels, logits), abs=0.01)


def test_one_pass_separates_the_true_labels_and_not_shuffled_ones(model, pass_token_counts):
    rows = make_marked_rows(60)
    model.read([row["text"] for row in rows], 3)
    single_layer_tokens = sum(pass_token_counts)
    frame = pw.sweep_layers(rows, model).to_frame()
    assert sum(pass_token_counts) == 2 * single_layer_tokens
    assert frame["layer"].tolist() == [0, 1, 2, 3]
    assert frame["auc_low"].min() > 0.9 > frame["shuffled_auc_high"].max()
    assert frame["shuffled_auc"].tolist() == pytest.approx([0.5] * 4, abs=0.15)


def test_a_sample_is_reported_and_invalid_layers_are_refused(model):
    rows = make_marked_rows(60)
    sweep = pw.sweep_layers(rows, model, layers=[1], max_rows=30, shuffle_count=1)
    assert "30 rows (a sample of 60)" in sweep._repr_html_()
    for layers, message in (([4], "out of range"), ([], "at least one")):
        with pytest.raises(pw.InputError, match=message):
            pw.sweep_layers(rows, model, layers=layers)
