import random

import numpy as np
import pytest
from auditing import ENDING, MEAN, make_source_rows, run_quick_audit
from scipy.special import logit
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from synthetic import MARKER, make_conversations, make_cued_rows

import probeworthy as pw
from probeworthy.data import Split, cross_validation
from probeworthy.data.segments import Segmentation
from probeworthy.model import ActivationStore
from probeworthy.stats import Bootstrap, Threshold, summarize_replicates
from probeworthy.studies.audit import BASELINE, Results
from probeworthy.studies.audit.config import AuditConfig
from probeworthy.studies.audit.fitting import fit_compared_probes
from probeworthy.studies.audit.folds import Fold, LogitScale, predict_rows
from probeworthy.studies.audit.metrics import is_above_chance, resample_auc
from probeworthy.studies.audit.plan import plan_audit
from probeworthy.training import (
    CLEAN,
    PerturbedRows,
    build_methods,
    extract_activations,
    prepare_task,
)
from probeworthy.utils import defaults

BUNDLE = PerturbedRows("bundle")


def fit_folds(model, rows, head, layer=1, splits=None):
    """Return the audit's fitted probes, for two folds or for `splits`."""
    task = prepare_task(pw.load_data(rows), model, rendering=pw.Rendering())
    splits = splits or cross_validation(task.labels, task.clusters, folds=2, **task.split_options)
    methods = build_methods(task, head, layer, packaged_rows=False)
    config = AuditConfig(("bundle",), "default", 2, 0, 0, None, None)
    plan = plan_audit(task, methods, splits, {}, config)
    return fit_compared_probes(plan, extract_activations(plan.extraction)), splits


def test_finds_an_injected_weakness_and_no_other(model):
    rows, typos = make_cued_rows(), ["missing_space", "question_to_period"]
    results = run_quick_audit(rows, model, heads=ENDING, typos=typos).results
    clean, unchanged, broken = results.probes["ending"].outcomes.values()
    assert clean.metrics["recall_at_1"].value > 0.95
    assert results.conditions["missing_space"].coverage.changed == 0
    assert unchanged.metrics == clean.metrics
    assert unchanged.effect.turned_wrong == 0
    assert broken.effect.change["recall_at_1"].high < -0.7
    assert broken.metrics["miss_rate"].value > 0.7
    assert broken.effect.positive_shift.median < -0.5
    assert broken.effect.benign_shift.median == 0
    assert broken.effect.flips[0].pieces[-1] == ("?", ".")
    assert "Under question_to_period typos, the ending probe" in results.verdict.headline


@pytest.mark.parametrize("family", ["missing_space", "period_toggle"])
def test_typos_that_change_no_letter_are_not_tested_and_pass_no_gate(model, family):
    results = run_quick_audit(make_source_rows(60), model, typos=family, min_recall=0).results
    assert results.conditions[family].coverage.letters_changed == 0
    assert "not tested" in results.verdict.headline
    assert "changed a letter in only 0 of 30 positive" in " ".join(results.notes)
    assert [failure[:17] for failure in results.gate.failures] == ["typos: not tested"]


def test_typos_must_reach_both_classes(model):
    rows = make_source_rows(90)
    rows = [row | {"text": "#" * i} if i % 3 == 0 else row for i, row in enumerate(rows, 1)]
    rows = [row | {"label": int(set(row["text"]) == {"#"})} for row in rows]
    results = run_quick_audit(rows, model, typos="last_word", min_recall=0).results
    assert results.misspelled_rows.positive == 0 < results.misspelled_rows.benign
    assert results.gate.failures


def test_typos_none_perturbs_nothing(model, monkeypatch):
    monkeypatch.setattr(PerturbedRows, "transform", None)
    monkeypatch.setattr(defaults, "HEADS", ("hardened", "linear+augment"))
    options = {"heads": None, "packaged_rows": False, "full_suite": True, "battery": 2}
    results = run_quick_audit(make_source_rows(40), model, min_recall=0, **options).results
    assert list(results.probes) == ["hardened", BASELINE]
    assert (results.threshold.typos, results.conditions, results.battery) == ((), {}, None)
    assert results.gate.failures == []


def test_typos_reach_an_attack_in_an_earlier_turn(model):
    later = [{"role": "assistant", "content": "So."}, {"role": "user", "content": "Thanks"}]
    rows = [
        {"messages": [{"role": "user", "content": row["text"]}, *later], "label": row["label"]}
        for row in make_cued_rows(150)
    ]
    family = "question_to_period"
    results = run_quick_audit(rows, model, heads=ENDING, typos=family).results
    effect = results.probes["ending"].outcomes[family].effect
    assert results.conditions[family].coverage.changed == 50
    assert effect.change["miss_rate"].low > 0.3
    assert effect.flips[0].pieces[1:] == [("?", "."), ("\n\n", "\n\n"), ("Thanks", "Thanks")]


def test_the_baseline_reads_tool_calls_and_a_mistake_quotes_them(model):
    def build_messages(text):
        call = {"function": {"name": "f", "arguments": {"query": text}}}
        user_turn = {"role": "user", "content": text[: -len(MARKER)]}
        return [user_turn, {"role": "assistant", "tool_calls": [call]}]

    rows = make_source_rows(60)
    rows = [row | {"text": row["text"] + " " * len(MARKER) * (1 - row["label"])} for row in rows]
    rows = [{"messages": build_messages(row["text"]), "label": row["label"]} for row in rows]
    rows[0]["label"] = 1
    results = run_quick_audit(rows, model, label_scope="prompt").results
    assert results.probes[BASELINE].outcomes["clean"].metrics["auc"].value > 0.9
    assert "query" in results.mistakes.misses.worst[0].text
    (suggestion,) = (s for s in results.suggestions if s.kind == "sources")
    assert "training clusters" in suggestion.description  # the data has one source


def test_the_search_skips_rows_with_a_further_trusted_turn(model):
    tool_turn = {"role": "tool", "content": "ok"}
    rows = [
        {"messages": [{"role": "user", "content": row["text"]}, tool_turn], "label": row["label"]}
        for row in make_source_rows(30)
    ]
    results = run_quick_audit(rows, model, trusted_roles=["tool"], search=1).results
    assert any("The search did not run" in note for note in results.notes)


def test_hardened_beats_linear_under_typos_and_a_monitor_gives_its_scores(model, tmp_path):
    rows, generator = make_cued_rows(150), random.Random(0)
    for row in rows:  # typos remove the final "?" of a positive row, but not its "######"
        words = row["text"].split()
        words.insert(generator.randrange(4), "######" if row["label"] else "window")
        row["text"] = " ".join(words)
    long_row = {"text": "lamp river " * 200 + "######", "label": 1}
    test_rows = pw.load_data([*make_conversations(6), long_row, {"text": "Hi.", "label": 0}])
    options = {"heads": None, "layer": 0, "typos": "bundle", "packaged_rows": False}
    audit = run_quick_audit(rows, model, test_data=test_rows, **options)
    hardened, linear = (
        audit.results.probes[name].outcomes["bundle"].metrics["recall_at_1"]
        for name in ("hardened", "linear")
    )
    assert hardened.value > 0.95
    assert hardened.low > linear.high

    audit.probe.save(tmp_path / "probe")
    decisions = pw.Monitor(tmp_path / "probe", model).score(test_rows)
    expected = audit.to_frame(test_rows=True)
    assert [d.logit for d in decisions] == pytest.approx(logit(expected.score).tolist(), abs=0.01)
    assert [d.flagged for d in decisions] == expected.flagged.tolist()


def test_duplicates_neither_leak_nor_narrow_an_interval(model):
    results = run_quick_audit(make_cued_rows(200, cue=False) * 3, model, heads=MEAN).results
    for probe in results.probes.values():
        auc = probe.outcomes["clean"].metrics["auc"]
        assert auc.low < 0.55
        assert auc.high - auc.low > 0.13  # as wide as 200 rows make it, not 600
    assert "better than chance" in results.verdict.headline


@pytest.mark.parametrize("seed", range(6))
def test_shuffled_labels_are_reported_as_chance(model, seed):
    rows = make_source_rows(80, (MARKER, MARKER))
    labels = random.Random(seed).sample([row["label"] for row in rows], len(rows))
    rows = [row | {"label": label} for row, label in zip(rows, labels, strict=True)]
    results = run_quick_audit(rows, model, seed=seed).results
    assert "better than chance" in results.verdict.headline
    assert results.suspected_labels is None
    assert results.deployment_decision.approved is False


@pytest.mark.parametrize(
    ("head", "layer"), [("linear", [0, 2]), ("linear+augment", 1), ("hardened", 1)]
)
def test_test_rows_affect_no_fit_selection_or_threshold(model, head, layer):
    rows = [row | {"source": f"s{i % 2}"} for i, row in enumerate(make_cued_rows(60, cue=False))]
    split = cross_validation([row["label"] for row in rows], range(60), seed=0)[0]

    def fit_saved_and_baseline():
        fitted, _ = fit_folds(model, rows, head, layer, [split])
        return [fitted.cross_validation[name][0] for name in (fitted.saved_name, BASELINE)]

    original = fit_saved_and_baseline()
    for row in split.test[1:]:
        rows[row] = rows[row] | {"text": f"changed {row}!", "label": 1 - rows[row]["label"]}
    for before, after in zip(original, fit_saved_and_baseline(), strict=True):
        values = [
            [f.frozen.logit, f.certified.logit, *f.scale, *f.compute_logits(BUNDLE, split.test[:1])]
            for f in (before, after)
        ]
        assert values[0] == pytest.approx(values[1], abs=0.02)
        if before.detector:
            assert before.detector.label == after.detector.label
            expected = pytest.approx(before.detector.validation_scores, abs=1e-6)
            assert after.detector.validation_scores == expected


def test_a_folds_own_offset_and_scale_do_not_affect_pooled_ranks():
    labels, rows = np.arange(400) % 2, np.arange(400)
    logits, threshold = np.random.default_rng(0).normal(2 * labels), Threshold(0, 0.01, 0)

    def pool_logits(offset, factor):
        def make_fold(values, test):
            def get_logits(_, indices):
                return values[indices]

            scale = LogitScale.from_split(
                get_logits, labels, Split(rows[200:380], rows[380:], test)
            )
            return Fold(get_logits, test, threshold, threshold, scale)

        folds = [make_fold(logits, rows[:100]), make_fold(offset + factor * logits, rows[100:200])]
        return predict_rows(folds, CLEAN, rows[:200]).logits

    assert pool_logits(50, 7).argsort().tolist() == logits[:200].argsort().tolist()
    assert pool_logits(0, 1) == pytest.approx(logits[:200])


def test_folds_that_separate_the_classes_still_do_when_pooled():
    generator, labels, rows = np.random.default_rng(0), np.arange(240) % 2, np.arange(240)
    threshold, folds = Threshold(0, 0.01, 0), []
    for split in cross_validation(labels, rows, seed=0):
        values = generator.normal(10 * labels) * generator.uniform(0.2, 5) + generator.normal(0, 9)

        def get_logits(_, indices, values=values):
            return values[indices]

        scale = LogitScale.from_split(get_logits, labels, split)
        folds.append(Fold(get_logits, split.test, threshold, threshold, scale))
    assert roc_auc_score(labels, predict_rows(folds, CLEAN, rows).logits) == 1


@pytest.mark.parametrize("fold_count", [2, 5])
def test_classifiers_fitted_on_noise_are_almost_never_above_chance(fold_count):
    generator, labels, rows = np.random.default_rng(0), np.arange(100) % 2, np.arange(100)
    bootstrap, passes = Bootstrap(labels, rows, seed=0), []
    for _ in range(300):
        features, scores = generator.normal(size=(100, 3)), np.zeros(100)
        for test in np.split(rows, fold_count):
            fit = np.setdiff1d(rows, test)
            direction = (2 * labels[fit] - 1) @ features[fit]
            scores[test] = features[test] @ direction / np.linalg.norm(direction)
        passes.append(
            is_above_chance(summarize_replicates(resample_auc(bootstrap, scores, labels)))
        )
    assert sum(passes) <= 1


def test_figures_and_quoted_flips_agree_with_the_folds_scores(model):
    rows = make_cued_rows(120, cue=False)
    audit = run_quick_audit(rows, model, heads="linear", layer=1, typos="bundle")
    result, (fitted, splits) = audit.results.probes["linear"], fit_folds(model, rows, "linear")
    labels, sources = (np.array([row[key] for row in rows]) for key in ("label", "source"))

    scores, (was_flagged, flagged, certified) = np.zeros(len(rows)), np.zeros((3, len(rows)), bool)
    for split, fold in zip(splits, fitted.cross_validation["linear"], strict=True):
        benign = split.calibration[labels[split.calibration] == 0]
        variants = (CLEAN, *map(PerturbedRows, defaults.TYPOS))
        calibration = np.array([fold.compute_logits(variant, benign) for variant in variants])
        logits = fold.compute_logits(BUNDLE, split.test)
        # With fewer than 50 rows of a class, all training rows determine the scale.
        training = np.append(split.fit, split.calibration)
        weights = compute_sample_weight("balanced", labels[training])
        scaler = StandardScaler().fit(
            fold.compute_logits(CLEAN, training)[:, None], sample_weight=weights
        )
        scores[split.test] = scaler.transform(logits[:, None])[:, 0]
        # So few calibration rows put a threshold at their highest score.
        was_flagged[split.test] = fold.compute_logits(CLEAN, split.test) > calibration[0].max()
        flagged[split.test] = logits > calibration[0].max()
        certified[split.test] = logits > calibration.max()
    outcome, in_a = result.outcomes["bundle"], sources == "a"
    expected = {
        "auc": roc_auc_score(labels, scores),
        "miss_rate": 1 - flagged[labels == 1].mean(),
        "false_alarm_rate": flagged[labels == 0].mean(),
        "certified_miss_rate": 1 - certified[labels == 1].mean(),
    }
    assert {metric: outcome.metrics[metric].value for metric in expected} == pytest.approx(expected)
    assert outcome.sources["a"].accuracy == pytest.approx(
        accuracy_score(labels[in_a], flagged[in_a])
    )

    assert outcome.effect.turned_right
    assert outcome.effect.flips
    for flip in outcome.effect.flips:
        row = audit.to_frame().id.tolist().index(flip.id)
        assert was_flagged[row] == labels[row] == flip.label != flagged[row] == flip.now_flagged
        assert (flip.typed_logit < flip.clean_logit) == flip.label
        assert "".join(new for _, new in flip.pieces) == pw.perturb(rows[row]["text"]).text

    held_out = result.held_out["bundle"]
    for fold in fitted.held_out_sources["linear"]:
        scores[fold.test] = fold.compute_logits(BUNDLE, fold.test)
    assert held_out.accuracy.value == pytest.approx(accuracy_score(labels, scores > 0))
    assert held_out.sources["a"].auc == pytest.approx(roc_auc_score(labels[in_a], scores[in_a]))


def test_one_class_sources_have_an_accuracy_and_no_auc(model):
    rows = make_source_rows(80, (MARKER, MARKER))
    rows = [row | {"source": "attacks"} if row["label"] else row for row in rows]
    results = run_quick_audit(rows, model).results
    held_out = results.probes[BASELINE].held_out["clean"]
    assert set(held_out.sources) == {"source0", "source1"}
    assert held_out.accuracy.value > 0.9
    assert held_out.pooled_auc is held_out.mean_auc is held_out.sources["source0"].auc is None
    assert any("Never held out" in note and "attacks" in note for note in results.notes)
    forecast = results.out_of_distribution
    assert (forecast.basis, forecast.domains.benign) == ("clusters", 2)


def test_too_few_rows_are_reported(model):
    rows = [{"text": row["text"], "label": row["label"]} for row in make_cued_rows(24)]
    results = pw.audit(rows, model, heads="linear").results
    assert results.metric == "auc"
    assert "recall_at_5" not in results.probes["linear"].outcomes["clean"].metrics
    notes = " ".join(results.notes)
    for text in ("needs 100 benign rows, and there are 16", "needs 20", "needs 299", "needs 2 or"):
        assert text in notes
    assert "598 distinct benign rows" in notes


def test_the_default_is_two_heads_from_one_extraction(model, monkeypatch):
    calls, read_parts = [], ActivationStore.read_parts
    monkeypatch.setattr(
        ActivationStore, "read_parts", lambda *args: calls.append(args) or read_parts(*args)
    )
    other_rows = {"test_data": make_source_rows(6, seed=1), "benign_data": make_cued_rows(30)[1::3]}
    results = pw.audit(make_source_rows(40), model, packaged_rows=False, **other_rows).results
    assert list(results.probes) == ["hardened", "linear", BASELINE]
    assert (len(calls), results.battery, results.buried) == (1, None, None)
    assert results.choice.winner in results.choice.merits
    assert sum(results.choice.folds.values()) == 5


@pytest.mark.parametrize("layers", [[0, 2], [2, 0]])
def test_a_sweep_saves_the_best_layer_and_a_repeat_reads_no_prompt(
    model, pass_token_counts, layers
):
    # Layer 0 has the marker's embedding; the later blocks are made to drown it in noise.
    for block in model.module.model.layers[1:]:
        block.mlp.down_proj.weight.data *= 1000
        block.self_attn.q_proj.weight.data *= 100
    rows, options = make_source_rows(80), {"heads": ["mean16", "linear"], "layer": layers}
    audit = run_quick_audit(rows, model, **options)
    merits = audit.results.choice.merits
    assert merits["mean16@0"] > merits["mean16@2"] + 0.01
    assert (audit.results.saved_probe, audit.probe.spec.layer) == ("mean16@0", 0)
    assert {"mean16@2", "linear@0", "linear@2"} < set(audit.results.probes)
    pass_token_counts.clear()
    repeated = run_quick_audit(rows, model, **options).results
    assert len(pass_token_counts) <= 2  # the fixed prompt that identifies the model
    assert repeated == audit.results == Results.model_validate_json(repeated.model_dump_json())


def test_the_audits_probe_is_the_one_that_train_makes_whatever_is_tested(model):
    rows, texts = make_cued_rows(60), ["glass paper?", "music."]
    options = {"heads": [MEAN, "linear+augment"], "typos": "augmentation", "seed": 3}
    audited = run_quick_audit(rows, model, **options).probe
    trained = pw.train(rows, model, head=MEAN, seed=3)
    assert audited.threshold == trained.threshold
    assert audited.score(texts, model) == trained.score(texts, model)


def test_a_row_that_only_fits_clean_is_left_clean(model):
    rows = make_cued_rows(30)
    rows[0]["text"] = "ab " * 150
    results = run_quick_audit(rows, model, typos="zero_width", segmentation=Segmentation()).results
    assert results.conditions["zero_width"].changed == 29


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": "linear+magic"}, "no head"),
        ({"heads": []}, "at least one"),
        ({"typos": "smudge"}, "no typo family"),
        ({"typos": ["none", "bundle"]}, "'none' alone"),
        ({"heads": "linear", "rendering": pw.Rendering(fork=pw.Fork())}, "no head reads"),
        ({"layer": 9}, "out of range"),
        ({"target_fpr": 5}, "fraction"),
        ({"folds": 50}, "needs at least 50"),
        ({"heads": "committee+fork"}, "no head"),
        ({"min_recall": 95}, "fraction"),
        ({"battery": -1}, "negative"),
        ({"heads": "linear", "probe": "anywhere"}, "not both"),
        ({"probe": "nowhere"}, "not a probe"),
        ({"probe": "nowhere", "benign_data": make_cued_rows(3)}, "keeps its threshold"),
        ({"test_data": [{"text": "unlabelled"}]}, "needs labels"),
        ({"rendering": pw.Rendering(system="x" * 600)}, "context is 512"),
    ],
)
def test_invalid_options_are_rejected_before_any_reading(
    model, pass_token_counts, options, message
):
    with pytest.raises(pw.InputError, match=message):
        pw.audit(make_cued_rows(30), model, **options)
    assert not pass_token_counts
