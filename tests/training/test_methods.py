from dataclasses import dataclass, field
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from synthetic import MARKER, make_conversations, make_cued_rows, make_marked_rows

import probeworthy as pw
from probeworthy.data import Split
from probeworthy.training import (
    CLEAN,
    ExtraRows,
    PerturbedRows,
    build_methods,
    extract_activations,
    fit_probes,
    list_fit_requirements,
    plan_extraction,
    prepare_task,
)
from probeworthy.training.domains import split_for_transfer
from probeworthy.training.methods import (
    AttentionEnsembleMethod,
    AugmentedMethod,
    EnsembleMethod,
    LinearMethod,
    ModelSelection,
    attention_ensemble,
    packaged,
    selection,
)

MEAN, LAST = pw.ActivationSpec(0, span=None), pw.ActivationSpec(2)


def read_dataset(model, rows, method, **options):
    task = prepare_task(pw.load_data(rows), model, rendering=pw.Rendering(), **options)
    return task, extract_activations(plan_extraction(task, list_fit_requirements(task, method)))


@dataclass
class RecordingMethod:
    name, description = "recording", "records its subsets"
    subsets: list = field(default_factory=list)

    def list_requirements(self):
        return [(CLEAN, MEAN)]

    def fit(self, dataset, subsets, *, quick=False):
        self.subsets = subsets
        return LinearMethod([MEAN]).fit(dataset, subsets, quick=quick)


def test_a_linear_method_on_two_specs_is_logistic_regression_on_their_means(model):
    method = LinearMethod([MEAN, LAST])
    task, dataset = read_dataset(model, make_cued_rows(60), method, typos="none")
    samples = dataset.get_samples(CLEAN)
    means = [[row.mean(0) for row in dataset.get_states(spec, samples)] for spec in method.specs]
    features = torch.cat(list(map(torch.stack, means)), dim=1).double()
    solver = LogisticRegression(alpha=method.penalty, class_weight="balanced", tol=1e-8)
    reference = make_pipeline(StandardScaler(), solver).fit(features[:40], task.labels[:40])
    (classifier,) = method.fit(dataset, [samples[:40]])
    expected = reference.decision_function(features)
    assert dataset.score_rows(classifier, CLEAN) == pytest.approx(expected, abs=0.01)


def test_augmentation_adds_the_variants_of_a_subsets_rows_and_all_independent_rows(model):
    extra, inner = ExtraRows("extra", pw.load_data(make_cued_rows(3, seed=1))), RecordingMethod()
    method = AugmentedMethod(inner, [PerturbedRows("bundle"), extra])
    _, dataset = read_dataset(model, make_cued_rows(20), method)
    method.fit(dataset, [dataset.get_samples(CLEAN, np.arange(5))])
    assert sorted(dataset.rows[inner.subsets[0]]) == sorted([-1] * 3 + [*range(5)] * 2)


def test_an_ensemble_averages_logits_on_a_common_scale(model):
    members = [LinearMethod([MEAN], penalty=1), LinearMethod([MEAN, LAST], penalty=1e4)]
    method = EnsembleMethod(members)
    _, dataset = read_dataset(model, make_cued_rows(40), method, typos="none")
    subsets = [dataset.get_samples(CLEAN)]
    a, b, actual = (dataset.score_rows(*m.fit(dataset, subsets), CLEAN) for m in (*members, method))
    expected = (a / a.std() + b / b.std()) / 2 * (a.std() + b.std()) / 2
    assert actual == pytest.approx(expected, abs=1e-3)


def test_selection_takes_the_candidate_that_carries_the_signal(model):
    """The label is in the text, and a suffix's embedding at the first block cannot show it."""
    blind = LinearMethod([pw.ActivationSpec(0, "input")], name="blind")
    method = ModelSelection([blind, LinearMethod([MEAN])])
    _, dataset = read_dataset(model, make_marked_rows(60), method, typos="none")
    (classifier,) = method.fit(dataset, [dataset.get_samples(CLEAN)])
    assert classifier.label == "linear@0"
    assert classifier.validation_scores["blind@0"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("source_count", [1, 6])
def test_transfer_folds_leave_out_whole_sources_and_groups(model, source_count):
    rows = [
        row | {"source": f"s{i // 2 % source_count}", "group": str(i // 2)}
        for i, row in enumerate(make_cued_rows(72))
    ]
    _, dataset = read_dataset(model, rows, LinearMethod([MEAN]), typos="none")
    folds = split_for_transfer(dataset, MEAN, dataset.get_samples(CLEAN))
    assert len(folds) == 3
    for fold in folds:
        assert not set(fold.fit // 2) & set(fold.test // 2)
        assert source_count == 1 or not set(fold.fit // 2 % 6) & set(fold.test // 2 % 6)


def test_selection_uses_a_bounded_number_of_each_class(model, monkeypatch):
    method = ModelSelection([LinearMethod([LAST]), inner := RecordingMethod()])
    _, dataset = read_dataset(model, make_cued_rows(60), method, typos="none")
    monkeypatch.setattr(selection, "_MAX_CLASS_SAMPLES", 8)
    monkeypatch.setattr(selection, "_MARGIN", 1)
    method.fit(dataset, [dataset.get_samples(CLEAN)])
    assert len(set(np.concatenate(inner.subsets))) == 16


@pytest.mark.parametrize(("max_rows", "step_count"), [(225, 60), (1000, 80)])
def test_the_attention_ensembles_steps_stop_growing(model, monkeypatch, max_rows, step_count):
    method = AttentionEnsembleMethod(MEAN, ())
    rows = [{"text": str(i), "label": i % 2} for i in range(400)]
    segmentation = pw.Segmentation(history=False, window_bytes=32)
    _, dataset = read_dataset(model, rows, method, typos="none", segmentation=segmentation)
    monkeypatch.setattr(attention_ensemble, "MAX_ROWS", max_rows)
    spy = Mock(wraps=attention_ensemble._drop_tokens)
    monkeypatch.setattr(attention_ensemble, "_drop_tokens", spy)
    method.fit(dataset, [dataset.get_samples(CLEAN)], quick=True)
    assert spy.call_count == step_count


def test_benign_turns_of_a_positive_conversation_are_not_trained_on(model):
    method = RecordingMethod()
    rows = make_conversations(60)
    for turn in (turn for row in rows for turn in row["messages"]):
        turn["content"] = turn["content"].replace("##", MARKER)
    task, dataset = read_dataset(model, rows, method, typos="none")
    empty = np.empty(0, int)
    fit_probes(task, dataset, {"": method}, [Split(np.arange(60), empty, empty)])
    (samples,) = method.subsets
    expected = [5 * row + 2 * (row % 3) for row in range(1, 60, 2)]
    assert samples[dataset.labels[samples] == 1].tolist() == expected
    assert (dataset.labels[samples] == 0).sum() == 5 * 30


@pytest.mark.parametrize("name", ["mean16+augment", "mlp+augment", "hardened"])
def test_splits_fitted_together_equal_those_fitted_alone(model, name):
    examples = pw.load_data([*make_conversations(12), *make_cued_rows(24)])
    task = prepare_task(examples, model, rendering=pw.Rendering())
    methods = build_methods(task, name, 1, packaged_rows=False)
    dataset = extract_activations(plan_extraction(task, list_fit_requirements(task, methods[name])))
    splits = [Split(rows, rows[:0], rows[:0]) for rows in (np.arange(14, 36), np.arange(2, 30, 3))]
    for split, detector in zip(
        splits, fit_probes(task, dataset, methods, splits)[name], strict=True
    ):
        (expected,) = fit_probes(task, dataset, methods, [split])[name]
        actual_logits, expected_logits = (
            dataset.score_rows(d, CLEAN) for d in (detector, expected)
        )
        assert actual_logits == pytest.approx(expected_logits, abs=2e-3)


@pytest.mark.parametrize("inverted", [False, True])
def test_packaged_pairs_are_candidates_only_for_their_own_concept(model, monkeypatch, inverted):
    pairs = [row | {"group": str(i // 2)} for i, row in enumerate(make_marked_rows(40, seed=1))]
    rows = {"pairs": pw.load_data(pairs), "neutral": pw.load_data([{"text": "Hi"}])}
    monkeypatch.setattr(packaged, "load_packaged_rows", rows.get)
    data = [row | {"label": row["label"] ^ inverted} for row in make_marked_rows(60)]
    probe = pw.train(data, model, layer=0)
    assert any("+pairs" in name for name in probe.validation_scores) != inverted


def test_a_neutral_row_is_dropped_only_if_it_is_like_the_users_positives(model):
    texts = ["lamp stone glass river" + MARKER, "Good morning", "lamp stone glass river"]
    neutral = ExtraRows("neutral", pw.load_data([{"text": text} for text in texts]))
    method = AugmentedMethod(LinearMethod([MEAN]), [neutral])
    _, dataset = read_dataset(model, make_marked_rows(120), method, typos="none")
    candidates, samples = dataset.get_samples(neutral), dataset.get_samples(CLEAN)
    retained = packaged.drop_conflicting_samples(dataset, MEAN, samples, candidates)
    assert retained.tolist() == candidates[1:].tolist()
