import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic import make_cued_rows

import probeworthy as pw
from probeworthy.studies.select_samples.sampling import select_indices


def test_each_uncertain_cluster_is_sampled_and_no_confident_row():
    generator = np.random.default_rng(0)
    clusters = np.repeat([0, 1, 2, 3, 4], [14, 2, 2, 2, 80])
    features = 10 * np.eye(5)[clusters] + generator.normal(0, 0.001, (100, 5)) * [1, 1, 1, 1, 0]
    logits = 3 + np.arange(100) * generator.choice([-1, 1], 100)
    assert sorted(select_indices(logits, features, 3, 4)) == [0, 14, 16, 18]


@pytest.mark.parametrize(("sample_count", "expected"), [(3, [4, 5, 3]), (9, [4, 5, 3, 2, 1, 0])])
def test_identical_features_fall_back_to_uncertainty(sample_count, expected):
    assert list(select_indices(np.arange(6.0), np.ones((6, 2)), 4.1, sample_count)) == expected


def test_selected_rows_are_new_distinct_uncertain_and_read_back(model, tmp_path):
    rows = make_cued_rows(120)
    probe = pw.train(rows[:45], model, head="linear")
    traffic = [*rows[:45:3], *rows[45:], *({"text": row["text"].upper()} for row in rows[45:60])]
    selection = pw.select_samples(probe, traffic, model, sample_count=5)
    texts = [example.text for example in selection.examples]
    assert (selection.duplicate_count, len(set(texts))) == (15, 5)
    assert selection.training_row_count >= 13
    everything = pw.select_samples(probe, traffic, model, sample_count=1000)
    assert len(everything.examples) == len(traffic) - 15 - selection.training_row_count
    all_texts = [example.text for example in everything.examples]
    distances = [abs(s.logit - probe.threshold.logit) for s in probe.score(all_texts, model)]
    assert set(texts) <= {all_texts[index] for index in np.argsort(distances)[:25]}

    selection.save(path := tmp_path / "samples.csv")
    frame = pd.read_csv(path)
    assert frame["label"].isna().all()
    assert list(frame["text"]) == list(selection.to_frame()["text"]) == texts
    frame.assign(label=[0, 1, 0, 1, 1]).to_csv(path, index=False)
    assert [row.label for row in pw.load_data(path, labels="required")] == [0, 1, 0, 1, 1]
    labelled = path.read_bytes()
    selection.save(path)
    assert (tmp_path / "backups/001/samples.csv").read_bytes() == labelled


def test_the_benchmark_runs(model_directory, tmp_path, capsys):
    rows, paths = make_cued_rows(120), [tmp_path / f"{name}.json" for name in "abc"]
    for index, path in enumerate(paths):
        path.write_text(json.dumps(rows[40 * index : 40 * (index + 1)]))
    main = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/selection.py"))["main"]
    main([*map(str, paths), "--model", str(model_directory), "--sample-count", "4", "--seeds", "2"])
    assert "| selected - random |" in capsys.readouterr().out
