import runpy
from pathlib import Path

import numpy as np
import pytest
from concept_rows import NAMES, make_concept_rows

import probeworthy as pw
from probeworthy.model import ActivationStore
from probeworthy.training import CLEAN, ExtraRows, PerturbedRows, plan_extraction, prepare_task
from probeworthy.training.dataset import compute_means
from probeworthy.training.shared_extraction import extract_together, merge_sequences


def test_each_probe_equals_the_one_trained_on_its_labelled_rows_alone(model):
    rows, traffic = make_concept_rows(), [{"text": f"Note {i}."} for i in range(6)]
    probes = pw.train_concepts(rows, model, label_columns=NAMES, benign_data=traffic)
    texts = [row["text"] for row in make_concept_rows(6, seed=1)]
    for name in NAMES:
        known = [{"text": r["text"], "label": r[name]} for r in rows if r.get(name) is not None]
        alone = pw.train(known, model, benign_data=traffic)
        assert probes[name].validation_scores == pytest.approx(alone.validation_scores)
        assert probes[name].threshold.logit == pytest.approx(alone.threshold.logit, abs=1e-3)
        assert np.array_equal(probes[name].training.row_hashes, alone.training.row_hashes)
        actual, expected = ([s.logit for s in p.score(texts, model)] for p in (probes[name], alone))
        assert actual == pytest.approx(expected, abs=1e-3)


def test_a_second_concept_adds_no_read_and_no_token(
    model, pass_token_counts, monkeypatch, tmp_path
):
    rows = [
        row | {"hashes": i % 2, "digits": i % 3 // 2} for i, row in enumerate(make_concept_rows())
    ]
    concepts, options = pw.load_concepts(rows, NAMES), {"head": "linear", "typos": "none"}
    read_parts, read_token_counts = ActivationStore.read_parts, []

    def count_read_tokens(*arguments):
        pass_token_counts.clear()
        states = read_parts(*arguments)
        read_token_counts.append(sum(pass_token_counts))
        return states

    monkeypatch.setattr(ActivationStore, "read_parts", count_read_tokens)
    for count in (1, 2):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / str(count)))
        pw.train_concepts({name: concepts[name] for name in NAMES[:count]}, model, **options)
    one, both = read_token_counts
    assert one == both > 1000


def test_a_view_has_only_its_own_plans_rows_even_under_shared_ids(model):
    spec, plans = pw.ActivationSpec(0, span=None), []
    for words in (["red", "green", "blue"], ["blue", "grey", "red", "pink"]):
        rows = pw.load_data([{"text": w, "label": i % 2} for i, w in enumerate(words)])
        task = prepare_task(rows, model, rendering=pw.Rendering())
        variants = CLEAN, PerturbedRows("bundle"), ExtraRows("extra", rows[1:])
        selected = {variants[1]: np.array([len(plans)])}
        plans.append(plan_extraction(task, [(variant, spec) for variant in variants], selected))
    for plan, view in zip(plans, extract_together(plans), strict=True):
        (alone,) = extract_together([plan])
        for variant in plan.specs:
            actual, expected = (dataset.get_samples(variant) for dataset in (view, alone))
            assert list(view.labels[actual]) == list(alone.labels[expected])
            assert list(view.rows[actual]) == list(alone.rows[expected])
            states = view.get_states(spec, actual), alone.get_states(spec, expected)
            assert compute_means(states[0]).equal(compute_means(states[1]))


def test_merged_sequences_keep_each_order_if_they_can():
    assert merge_sequences(["ac", "bc", "ba"]) == list("bac")
    assert merge_sequences(["ab", "ba"]) == list("ab")


def test_an_invalid_concept_fails_before_any_read(model, pass_token_counts):
    rows = [row | {"digits": int(index > 0)} for index, row in enumerate(make_concept_rows())]
    with pytest.raises(pw.InputError, match=r"Concept 'digits': .*at least 2 benign"):
        pw.train_concepts(rows, model, label_columns=NAMES, head="linear")
    assert sum(pass_token_counts) < 500


def test_the_benchmark_runs_on_the_packaged_rows(model_directory, capsys):
    main = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/concepts.py"))["main"]
    options = "--rows 30 --prompts 2 --repeats 1 --no-packaged-rows"
    main([*options.split(), "--model", str(model_directory)])
    assert "| score 2 prompts as a batch |" in capsys.readouterr().out
