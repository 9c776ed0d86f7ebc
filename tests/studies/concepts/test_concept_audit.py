import json

import pandas as pd
import pytest
from auditing import MEAN, run_quick_audit
from concept_rows import NAMES, make_concept_rows

import probeworthy as pw
from probeworthy.studies.concepts.results import ConceptResults

MARKUP = "<b>x</b></main>"


@pytest.fixture(scope="module")
def rows():
    return [row | {"text": MARKUP + row["text"]} for row in make_concept_rows(60)]


@pytest.fixture(scope="module")
def audit(rows, model_directory, tmp_path_factory):
    partial = [{"text": "A ########", "hashes": 1}, {"text": "B", "hashes": 0}]
    test_data = {"full": make_concept_rows(12, seed=1), "partial": partial}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        options = {"heads": MEAN, "folds": 2, "typos": "none", "test_data": test_data}
        return pw.audit_concepts(rows, model_directory, label_columns=NAMES, **options)


def test_a_concept_gets_the_scores_of_an_audit_of_it_alone(audit, rows, model):
    known = [{"text": row["text"], "label": row["digits"]} for row in rows if "digits" in row]
    expected, frame = run_quick_audit(known, model).to_frame(), audit.to_frame()
    actual = frame[frame["digits"].notna()]
    assert list(actual["text"]) == list(expected["text"])
    assert list(actual["digits_score"]) == pytest.approx(list(expected["score"]), abs=1e-3)
    assert frame[frame["digits"].isna()]["digits_score"].isna().all()


def test_the_joint_rate_counts_rows_that_are_benign_for_every_concept(audit):
    joint, test_rows = audit.results.joint_false_alarms, audit.to_frame(test_rows=True)
    for rate, frame in ((joint.data, audit.to_frame()), (joint.test_sets["full"], test_rows)):
        benign = frame[(frame["hashes"] == 0) & (frame["digits"] == 0)]
        flags = benign[["hashes_flagged", "digits_flagged"]].astype(bool).any(axis=1)
        assert (rate.rows, rate.false_alarm_rate.value) == (len(benign), flags.mean())
        assert list(frame["label"] == 0) == list(frame.index.isin(benign.index))
    assert joint.test_sets["partial"].false_alarm_rate is None
    assert audit.results.notes == [
        "partial has no label for digits, so it does not test that probe."
    ]
    assert joint.certified_rate >= sum(p.threshold.certified_fpr for p in audit.probes.values())


def test_saved_files_read_back_and_other_probes_move_to_the_backup(audit, rows, tmp_path):
    audit.probes["hashes"].save(tmp_path / "probes/earlier")
    backup = audit.save(tmp_path)
    assert sorted(path.name for path in (tmp_path / "probes").iterdir()) == sorted(NAMES)
    assert pw.Probe.load(backup / "probes/earlier").label == "mean@0"
    text = (tmp_path / "results.json").read_text("utf-8")
    assert ConceptResults.model_validate_json(text).model_dump(mode="json") == json.loads(text)
    actual, expected = (pw.load_concepts(data, NAMES) for data in (tmp_path / "rows.csv", rows))
    assert actual == expected
    page = (tmp_path / "report.html").read_text("utf-8")
    assert (page.count("<main>"), page.count("<h2>Details</h2>")) == (1, 2)
    assert MARKUP not in page
    assert "&lt;b&gt;x" in page

    audit.without_quotes().save(tmp_path := tmp_path / "redacted")
    for name in ("report.html", "results.json", "rows.csv", "test_rows.csv"):
        assert "########" not in (tmp_path / name).read_text("utf-8")
    assert "hashes_score" in pd.read_csv(tmp_path / "rows.csv")
