"""Imports of scikit-learn probes that were fitted on states from plain transformers."""

import json

import numpy as np
import pytest
from own_states import extract_hidden_states, pool_states
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from synthetic import make_cued_rows
from tiny import create_tiny_module, create_tiny_tokenizer
from tokenizers.processors import TemplateProcessing
from typer.testing import CliRunner

import probeworthy as pw
from probeworthy.cli import app
from probeworthy.data.ordinary import load_ordinary_texts

ROWS = make_cued_rows(12)
TEXTS, LABELS = ([row[key] for row in ROWS] for key in ("text", "label"))


@pytest.fixture(scope="module")
def bos_model():
    """Its tokenizer adds BOS, which its chat template also writes."""
    tokenizer = create_tiny_tokenizer()
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 1)]
    )
    return pw.load_model(create_tiny_module(), tokenizer)


def fit_pipeline(model, position, pooling="last", labels=LABELS, **options):
    states = pool_states(extract_hidden_states(model, TEXTS, position, **options), pooling)
    return make_pipeline(StandardScaler(), LogisticRegression()).fit(states, labels), states


def assert_logits(probe, model, expected):
    assert probe.score(TEXTS, model).to_frame()["logit"].tolist() == pytest.approx(
        expected, abs=5e-3
    )


@pytest.mark.parametrize("pooling", ["last", "mean"])
@pytest.mark.parametrize("position", ["generation_prompt", "end_of_template", "end_of_text"])
def test_a_stated_or_found_position_scores_as_scikit_learn_does(bos_model, position, pooling):
    pipeline, states = fit_pipeline(bos_model, position, pooling)
    stated = pw.Probe.from_linear(pipeline, bos_model, layer=1, position=position, pooling=pooling)
    assert_logits(stated, bos_model, logits := pipeline.decision_function(states))
    values = {"states": states[:4]} if pooling == "mean" else {"logits": logits[:4]}
    assert pw.Probe.from_linear(pipeline, bos_model, texts=TEXTS[:4], **values).spec == stated.spec


def test_a_doubled_bos_is_found_and_survives_saving(bos_model, tmp_path):
    pipeline, states = fit_pipeline(bos_model, "generation_prompt", add_special_tokens=True)
    pw.Probe.from_linear(pipeline, bos_model, texts=TEXTS[:4], states=states[:4]).save(tmp_path)
    assert_logits(pw.Probe.load(tmp_path), bos_model, pipeline.decision_function(states))


def test_logits_are_the_estimators_own_whichever_class_is_positive(model):
    names = [("other", "medical")[label] for label in LABELS]
    pipeline, states = fit_pipeline(model, "end_of_text", "mean", names)
    logits = pipeline.decision_function(states)
    probe = pw.Probe.from_linear(
        pipeline, model, texts=TEXTS[:5], logits=logits[:5], positive="medical"
    )
    assert_logits(probe, model, -logits)


def test_values_that_no_spec_or_not_the_stated_one_reproduces_are_refused(model):
    pipeline, states = fit_pipeline(model, "generation_prompt")
    _, normed = fit_pipeline(model, "generation_prompt", index=-1)
    logits = pipeline.decision_function(states)
    for arguments, message in [
        ({"states": normed[:4]}, "No spec reproduces"),
        ({"logits": logits[4:8]}, "No spec reproduces"),
        ({"states": states[:4], "rendering": pw.Rendering("Be brief.")}, "No spec reproduces"),
        ({"states": states[:4], "layer": 2}, r"but layer=1 \(hidden_states\[2\]\), position='gen"),
        ({"states": states[:4], "spec": pw.ActivationSpec(1)}, "No spec reproduces"),
        ({"states": states[:3]}, "4 texts, but values for 3"),
        ({"states": states[:2], "texts": TEXTS[:2]}, "at least 4 different texts"),
        ({"states": states[:4, :5]}, "has 5 dimensions"),
        ({"logits": pipeline.predict_proba(states[:4])}, "one value for each text"),
        ({"logits": [np.nan] * 4}, "not finite"),
        ({}, "either their states or their logits"),
        ({"texts": None}, "Say what was read"),
        ({"texts": None, "layer": 1, "pooling": "max"}, "pooling must be one of last, mean"),
    ]:
        with pytest.raises(pw.InputError, match=message):
            pw.Probe.from_linear(pipeline, model, **{"texts": TEXTS[:4]} | arguments)


def test_rounded_states_are_accepted_unless_two_specs_fit_them_about_equally():
    module = create_tiny_module()
    for projection in (
        module.model.layers[2].mlp.down_proj,
        module.model.layers[2].self_attn.o_proj,
    ):
        projection.weight.data *= 0.03  # so layer 2 nearly repeats layer 1
    model = pw.load_model(module, create_tiny_tokenizer())
    first, second = (model.read(TEXTS[:4], layer).numpy() for layer in (1, 2))
    options = {"weights": {"weight": np.ones(32)}, "model": model, "texts": TEXTS[:4]}
    assert pw.Probe.from_linear(**options, states=second.astype("f2")).spec == pw.ActivationSpec(2)
    with pytest.raises(pw.InputError, match="about equally"):
        pw.Probe.from_linear(**options, states=0.4 * first + 0.6 * second)


def test_the_default_position_is_refused_for_a_scaler_from_another_and_else_logged(model, caplog):
    rows = extract_hidden_states(model, load_ordinary_texts()[-12:], "generation_prompt")
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    pipeline.fit(pool_states(rows, "mean"), LABELS)
    with pytest.raises(pw.InputError, match=r"scaler was not fitted.*nearer.*pooling='mean'"):
        pw.Probe.from_linear(pipeline, model, layer=1)
    pw.Probe.from_linear(pipeline[-1], model, layer=1, position="end_of_turn")
    assert not caplog.text
    pw.Probe.from_linear(pipeline[-1], model, layer=1)
    assert "position='end_of_turn'" in caplog.text


def test_the_command_imports_by_position_or_by_reference(
    model, model_directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    pipeline, states = fit_pipeline(model, "generation_prompt", "mean")
    (scaler, estimator), logits = pipeline, pipeline.decision_function(states)
    arrays = {"coef_": estimator.coef_, "intercept_": estimator.intercept_}
    np.savez("weights.npz", **arrays, mean=scaler.mean_, scale=scaler.scale_)
    np.savez("states.npz", texts=TEXTS[:4], states=states[:4])
    reference = {"texts": TEXTS[:4], "logits": logits[:4].tolist()}
    (tmp_path / "logits.json").write_text(json.dumps(reference))
    command = ["import", "weights.npz", "--model", str(model_directory), "--out", "out"]
    for options in (
        "--layer 1 --position generation_prompt --pooling mean",
        "--reference states.npz",
        "--reference logits.json",
    ):
        result = CliRunner().invoke(app, command + options.split(), catch_exceptions=False)
        assert "position='generation_prompt', pooling='mean'" in result.output
        assert_logits(pw.Probe.load("out/probe"), model, logits)
    for options, message in (("--layer 1", "--position"), ("--reference weights.npz", "`texts`")):
        with pytest.raises(pw.InputError, match=message):
            CliRunner().invoke(app, command + options.split(), catch_exceptions=False)


def test_an_audit_reads_an_imported_position(model):
    pipeline, states = fit_pipeline(model, "generation_prompt", "mean")
    probe = pw.Probe.from_linear(
        pipeline, model, layer=1, position="generation_prompt", pooling="mean"
    )
    frame = pw.audit(ROWS, model, probe=probe, folds=2, typos="none").to_frame()
    assert frame["flagged"].tolist() == pipeline.predict(states).tolist()
