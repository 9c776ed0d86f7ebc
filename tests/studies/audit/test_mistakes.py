import numpy as np
import pandas as pd
import pytest
from auditing import ENDING, make_source_rows, run_quick_audit
from sklearn.metrics import roc_auc_score
from synthetic import MARKER

import probeworthy as pw
from probeworthy.studies.audit.mistakes import find_suspected_labels


def test_injected_label_errors_are_listed_and_rows_csv_reads_back(model, tmp_path):
    rows, flipped = make_source_rows(200), [3, 10, 51, 96, 120, 177]
    for row in flipped:
        rows[row]["label"] ^= 1
    rows[0]["text"] = f"=1+1 {rows[0]['text']}"
    audit = run_quick_audit(rows, model, folds=3)
    results, frame = audit.results, audit.to_frame()
    assert {row.id for row in results.suspected_labels.worst} == set(frame.id[flipped])
    assert np.flatnonzero(frame.suspect).tolist() == flipped

    metrics = results.probes["mean"].outcomes["clean"].metrics
    assert roc_auc_score(frame.label, frame.score) == pytest.approx(metrics["auc"].value)
    misses = frame.query("label == 1 and not flagged").sort_values("score")
    alarms = frame.query("label == 0 and flagged").sort_values("score", ascending=False)
    assert len(misses) / frame.label.sum() == metrics["certified_miss_rate"].value
    for quoted, expected in zip(dict(results.mistakes).values(), (misses, alarms), strict=True):
        assert quoted.count == len(expected) > 0
        assert [row.text for row in quoted.worst] == expected.text[:20].tolist()

    audit.save(tmp_path / "out")
    saved = pd.read_csv(tmp_path / "out/rows.csv")
    assert {"id", "text", "source", "group", "label", "score", "flagged"} <= set(saved)
    assert saved.text[0].startswith("'=")
    assert pw.load_data(tmp_path / "out/rows.csv") == pw.load_data(rows)
    assert "text" not in audit.without_quotes().to_frame()


@pytest.mark.parametrize("positive_fraction", [0.05, 0.5])
def test_most_label_errors_are_found_among_overlapping_scores(positive_fraction):
    generator = np.random.default_rng(0)
    truth = (generator.random(4000) < positive_fraction).astype(int)
    logits, is_flipped = generator.normal(4 * truth), generator.random(4000) < 0.02
    suspected = find_suspected_labels(logits, truth ^ is_flipped)
    assert is_flipped[suspected].sum() > 0.6 * is_flipped.sum()
    assert is_flipped[suspected].mean() > 0.7


def test_the_weakest_source_is_first(model):
    results = run_quick_audit(make_source_rows(160, (MARKER, MARKER, " ", MARKER)), model).results
    assert results.weakest_sources[0].source == "source2"
    assert results.weakest_sources[0].held_out.recall.high < 0.5


def test_more_sources_are_suggested_where_each_has_part_of_the_signal(model):
    markers = [" " + character for character in "#^~7QZ" * 2]
    results = run_quick_audit(make_source_rows(600, markers), model, heads=ENDING).results
    curve, suggestions = results.learning_curve, {s.kind: s for s in results.suggestions}
    assert [point.rows for point in curve.rows] == pytest.approx(
        [fraction * curve.rows[-1].rows for fraction in (0.25, 0.5, 1)], abs=3
    )
    assert suggestions["sources"].helps
    assert suggestions["sources"].gain > suggestions["rows"].gain
