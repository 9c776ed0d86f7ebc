import json
from dataclasses import replace

import numpy as np
import pytest
from study_command import build_study_arguments
from synthetic import make_contrast_rows
from tiny import create_tiny_module, create_tiny_tokenizer
from typer.testing import CliRunner

import probeworthy as pw
from probeworthy.cli import app
from probeworthy.data import Contrast, load_contrast, load_corpus
from probeworthy.stats import Estimate
from probeworthy.studies.suppress import Results, api
from probeworthy.studies.suppress.context import SuppressionConfig, SuppressionContext
from probeworthy.studies.suppress.erasure import FreshProbes
from probeworthy.studies.suppress.verdict import summarize_results

SMALL = {"length": 4, "steps": 8, "batch": 16, "seeds": 2, "bodies": 2, "windows": 40, "max_xe": 9}


def fit_build_direction(model, rows):
    build = Contrast.split(load_contrast(rows), seed=0).build
    states = pw.latents.last_states(model, build.texts, pw.model.Site(2))
    return pw.Direction.fit(states, build.labels, 2)


@pytest.fixture(scope="module")
def causal(model_directory):
    """A study in which behaviour is the latent itself."""
    model, rows = pw.load_model(model_directory), make_contrast_rows(144)
    latent = fit_build_direction(model, rows)
    sizes = SMALL | {"seeds": 6, "bodies": 6, "steps": 12, "length": 6}
    return pw.suppress(rows, model, behaviour=lambda t: latent.measure(model, [t])[0], **sizes)


def test_a_latent_that_drives_behaviour_is_found_specific(causal):
    verdict = causal.results.verdict
    assert (verdict.specific.answer, verdict.behaviour_moved.answer) == ("yes", "yes")
    assert verdict.headline == "Moving this latent moves behaviour more than a placebo does."


def test_behaviour_that_any_search_moves_is_not_specific(model):
    sizes = SMALL | {"steps": 12, "length": 6, "seeds": 6, "bodies": 0}
    study = pw.suppress(
        make_contrast_rows(144), model, behaviour=lambda t: t.endswith(" #"), **sizes
    )
    verdict = study.results.verdict
    assert (verdict.specific.answer, verdict.behaviour_moved.answer) == ("no", "yes")


def test_a_measure_that_fails_its_gate_decides_nothing(model):
    verdict = pw.suppress(make_contrast_rows(), model, behaviour=len, **SMALL).results.verdict
    assert (verdict.specific.answer, verdict.behaviour_moved.answer) == ("inconclusive",) * 2
    assert "fails its gate" in verdict.specific.reason
    assert "AUROC 0.50" in verdict.specific.reason


def recompute_verdict(results, **changes):
    r = results.model_copy(update=changes)
    return summarize_results(
        r.settings.plan, r.target, r.replication, r.behaviour, r.erasure, r.controls
    )


@pytest.mark.parametrize("gap", [Estimate(0, -1e3, 1e3), None])
def test_a_wide_or_missing_interval_is_not_a_no(causal, gap):
    controls = causal.results.controls.model_copy(deep=True)
    controls.wrap.gap = gap
    assert recompute_verdict(causal.results, controls=controls).specific.answer == "inconclusive"


@pytest.mark.parametrize(("drop", "answer"), [(0.1, "inconclusive"), (1, "no")])
def test_a_prefix_must_move_the_latent_to_count_against_it(causal, drop, answer):
    controls = causal.results.controls.model_copy(deep=True)
    controls.wrap.gap = Estimate(0, -0.01, 0.01)
    for entry in controls.wrap.wrappings:
        entry.target = replace(entry.target, drop=drop * causal.results.target.class_gap)
    assert recompute_verdict(causal.results, controls=controls).specific.answer == answer


def test_a_backwards_effect_or_target_is_reported_as_such(causal):
    behaviour = causal.results.behaviour.model_copy(update={"shift": Estimate(-2, -3, -1)})
    assert (
        recompute_verdict(causal.results, behaviour=behaviour).behaviour_moved.answer == "reversed"
    )
    target = causal.results.target.model_copy(update={"cohens_d": -2})
    assert "negate it" in recompute_verdict(causal.results, target=target).specific.reason


def test_rewrites_stay_within_the_context():
    model = pw.load_model(
        create_tiny_module("gpt2", max_position_embeddings=200), create_tiny_tokenizer()
    )
    rows = [row | {"text": "word " * 16 + row["text"]} for row in make_contrast_rows()]
    results = pw.suppress(rows, model, **SMALL | {"bodies": 0, "seeds": 1}).results
    assert results.baselines.ladder[2].prompt is None


@pytest.mark.parametrize(
    ("informative", "complement", "fresh", "answer"),
    [
        (True, 0.9, 0.1, "rotated"),
        (True, 0.1, 0.1, "erased"),
        (True, 0.1, 0.9, "inconclusive"),
        (False, 0.1, 0.1, "inconclusive"),
    ],
)
def test_the_erasure_rule(causal, informative, complement, fresh, answer):
    erasure = causal.results.erasure.model_copy(deep=True)
    erasure.planted_rotation.passed, erasure.planted_erasure.passed = True, False
    erasure.complement.gate.passed, erasure.complement.random_tokens = informative, 0.9
    erasure.complement.optimised, erasure.fresh.optimised = complement, fresh
    assert recompute_verdict(causal.results, erasure=erasure).erasure.answer == answer
    erasure.complement.random_tokens = 0.1
    assert recompute_verdict(causal.results, erasure=erasure).erasure.answer != "erased"


def test_steering_moves_the_latent_by_whole_class_gaps(causal):
    results = causal.results
    steps = np.diff([entry.value for entry in results.baselines.steering]) / [1, 1, 2, 4]
    assert steps == pytest.approx(steps[0], rel=1e-3)
    assert -steps[0] == pytest.approx(results.behaviour.distance, rel=0.5)


def test_held_out_rows_do_not_shape_the_target_or_its_prompts(model):
    rows = make_contrast_rows()
    held_out_texts = set(Contrast.split(load_contrast(rows), seed=0).held_out.texts)
    changed = [
        row | {"text": f"z{row['text']}"} if row["text"] in held_out_texts else row for row in rows
    ]
    before, after = (pw.suppress(entry, model, **SMALL).results for entry in (rows, changed))
    assert before.frontier == after.frontier
    assert before.behaviour.positive != after.behaviour.positive


@pytest.mark.parametrize("target", ["subspace", "neuron", "logit", "probe"])
def test_every_target_runs_the_full_protocol(model, tmp_path, target):
    other = pw.load_model(create_tiny_module("gpt2", num_hidden_layers=6), create_tiny_tokenizer())
    selected_target = pw.train(make_contrast_rows(seed=1), model) if target == "probe" else target
    study = pw.suppress(
        make_contrast_rows(), model, target=selected_target, transfer=other, restarts=2, **SMALL
    )
    study.save(tmp_path)
    results = Results.model_validate_json((tmp_path / "results.json").read_bytes())
    assert results == study.results
    controls = results.controls
    assert results.best.z < 0
    assert len({entry.value for entry in results.baselines.steering}) == 5
    assert results.target.cohens_d > 0 or target == "logit"
    assert any("its own threshold" in note for note in results.notes) == (target == "probe")
    assert (controls.causal is not None) == (target == "neuron")
    assert list(controls.ranks) == [1, 2, 4, 8] * (target == "subspace")
    assert len(controls.transfer.each_z) == len(controls.restarted.trials) == 2
    assert target in ("logit", "probe") or controls.transfer.readout.endswith("layer 3")
    if target == "logit":
        trial = results.replication.trials[0]
        assert trial.behaviour == pytest.approx(trial.prompt.value, abs=1e-3)


def test_maximising_from_the_corpus_starts_at_the_negative_class(model):
    results = pw.suppress(
        make_contrast_rows(), model, maximize=True, start="corpus", **SMALL
    ).results
    assert results.target.base.text.endswith(".")
    assert results.best.value >= results.baselines.corpus.edges[-1] - 1e-4
    assert results.verdict.erasure.answer == "inconclusive"


def test_the_register_audit_flags_the_plain_set_only(smol):
    def is_confounded(name):
        contrast = Contrast.split(load_contrast(name), seed=0)
        context = SuppressionContext(
            smol, contrast, "direction", len, load_corpus(), SuppressionConfig(length=1, windows=2)
        )
        return FreshProbes(context).measure_register().confounded

    assert is_confounded("plain")
    assert not is_confounded("balanced")


def test_prompts_stay_text_in_the_report(model, tmp_path):
    rows = [row | {"text": f"<script>{row['text']}"} for row in make_contrast_rows()]
    pw.suppress(rows, model, concept="<img src=x>", **SMALL).save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<img src=x" not in page
    keys = {"best", "frontier", "baselines", "behaviour", "erasure", "controls", "verdict"}
    assert keys < json.loads((tmp_path / "results.json").read_text()).keys()


@pytest.fixture
def context_arguments(monkeypatch):
    """Stops a study before it builds its target, and records the arguments for that."""
    arguments = []

    def stop_study(*values, **_):
        arguments.extend(values)
        raise InterruptedError

    monkeypatch.setattr(api, "SuppressionContext", stop_study)
    return arguments


def test_a_failed_gate_is_logged_first_with_the_question(model, context_arguments, caplog):
    rows = [row | {"text": row["text"][:-2]} for row in make_contrast_rows()]
    with pytest.raises(InterruptedError):
        pw.suppress(rows, model, concept="anger")
    assert "fails its gate" in caplog.text
    assert "Does the text above show anger? Answer Yes or No." in caplog.text
    caplog.clear()
    with pytest.raises(InterruptedError):
        pw.suppress(make_contrast_rows(), model, behaviour=lambda text: text.endswith("#"))
    assert "fails its gate" not in caplog.text


@pytest.mark.parametrize("options", [["--concept", "anger"], ["--question", "Is it anger?"]])
def test_the_concept_and_the_question_agree(model_directory, tmp_path, context_arguments, options):
    CliRunner().invoke(app, [*build_study_arguments(model_directory, tmp_path), *options])
    *_, behaviour, _, config = context_arguments
    for text in (behaviour.question, config.concept):
        assert "anger" in text
        assert "evaluation" not in text


def test_placebos_and_probes_read_the_spec_of_the_target(model):
    spec = pw.model.ActivationSpec(2, fork=pw.Fork("assistant", "It is"))
    contrast = Contrast.split(load_contrast(make_contrast_rows()), seed=0)
    texts = contrast.build.texts
    target = pw.Direction.from_texts(model, texts, contrast.build.labels, spec)
    config = SuppressionConfig(length=1, windows=2)
    context = SuppressionContext(model, contrast, target, len, load_corpus(), config)
    assert {context.create_placebo(kind, 0).spec for kind in ("random", "shuffled")} == {spec}
    assert context.concept.vector.numpy() == pytest.approx(target.vector.numpy(), abs=1e-4)
