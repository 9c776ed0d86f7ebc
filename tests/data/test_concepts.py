import json
from pathlib import Path

import pytest

from probeworthy.data import load_concepts, load_data
from probeworthy.data.concepts import name_concepts, read_concepts
from probeworthy.utils.errors import InputError


def get_labels(concepts):
    return {name: {row.text: row.label for row in rows} for name, rows in concepts.items()}


@pytest.mark.parametrize("missing", ["", " ", "NA", "n/a", "null", "?", "unknown"])
@pytest.mark.parametrize("positive", [None, ["yes"]])
def test_a_missing_label_is_unknown_and_never_benign(tmp_path, caplog, missing, positive):
    path = tmp_path / "rows.csv"
    path.write_text(f"text,A,b\none,yes,no\ntwo,no,{missing}\nthree,{missing},yes\n")
    concepts = load_concepts(path, ["a", "b"], positive=positive)
    assert get_labels(concepts) == {"a": {"one": 1, "two": 0}, "b": {"one": 0, "three": 1}}
    assert "1 row(s) have no 'b' label" in caplog.text


def test_a_file_without_a_concepts_column_does_not_lend_it_another(tmp_path):
    (tmp_path / "a.csv").write_text("text,a,label\none,1,0\ntwo,0,1\n")
    (tmp_path / "b.csv").write_text("text,b\nthree,1\nfour,0\n")
    concepts = load_concepts(tmp_path, ["a", "b"])
    assert get_labels(concepts) == {"a": {"one": 1, "two": 0}, "b": {"three": 1, "four": 0}}
    (tmp_path / "c.csv").write_text("text,label\nfive,1\n")
    with pytest.raises(InputError, match=r"c\.csv has none of the label columns 'a', 'b'"):
        load_concepts(tmp_path, ["a", "b"])


def test_nested_columns_and_positive_labels_of_each_concept():
    cells = [("one", "doctor", "other"), ("two", "other", "lawyer"), ("three", "other", None)]
    rows = [{"text": text, "is": {"medical": a, "legal": b}} for text, a, b in cells]
    concepts = load_concepts(rows, ["is.medical", "is.legal"], positive=["doctor", "lawyer"])
    assert get_labels(concepts) == {
        "medical": {"one": 1, "two": 0, "three": 0},
        "legal": {"one": 0, "two": 1},
    }


def test_a_concepts_column_has_no_other_role():
    rows = [{"text": f"row {i}", "group": i % 2, "question": i // 2} for i in range(4)]
    concepts = load_concepts(rows, ["group", "question"])
    assert {row.group for row in concepts["question"]} == {None}
    assert [row.label for row in concepts["group"]] == [0, 1, 0, 1]


def test_a_log_of_turns_keeps_every_label():
    rows = [
        {"conversation_id": i, "role": role, "content": f"{role} {i}", **labels}
        for i in (0, 1)
        for role, labels in (("user", {"a": i}), ("assistant", {"b": 1 - i}))
    ]
    expected = {"a": {"user 0": 0, "user 1": 1}, "b": {"user 0": 1, "user 1": 0}}
    assert get_labels(load_concepts(rows, ["a", "b"])) == expected


def test_test_and_benign_files_may_lack_a_concept():
    rows = [{"text": "one", "a": 1, "b": 0}, {"text": "two", "a": 0, "b": 1}]
    inputs = [
        (rows, "required"),
        ([{"text": "three"}], "benign"),
        ([{"text": "x", "a": 1}], "optional"),
    ]
    datasets = read_concepts(inputs, ["a", "b"])
    assert {n: [len(d.examples) for d in datasets[n]] for n in "ab"} == {
        "a": [2, 1, 1],
        "b": [2, 1, 0],
    }


@pytest.mark.parametrize(
    ("cells", "columns", "message"),
    [
        ([0, 0], ["a", "b"], "Concept 'b': .*both classes"),
        ([None, None], ["a", "b"], "Concept 'b': No row has a label"),
        ([0, "perhaps"], ["a", "b"], "Concept 'b': .*row 2"),
        ([0, 1], ["a", "c"], "no column 'c' for --label-column"),
        ([0, 1], ["a", "A"], "Two concepts have the name"),
        ([0, 1], {"../a": "a"}, "cannot name a concept"),
        ([0, 1], {"backups": "a"}, "cannot name a concept"),
        ([0, 1], None, "no concept"),
    ],
)
def test_invalid_concepts_are_named(cells, columns, message):
    rows = [{"text": f"row {i}", "a": i, "b": cell} for i, cell in enumerate(cells)]
    with pytest.raises(InputError, match=message):
        load_concepts(rows, columns)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (
            ["hate/threatening", "self-harm", "Legal advice"],
            ["hate_threatening", "self-harm", "Legal advice"],
        ),
        (['results[0].categories."self-harm/intent"', "x.hate"], ["self-harm_intent", "hate"]),
        (
            ["user.hate", "bot.hate", "../../up", "चिकित्सा"],
            ["user_hate", "bot_hate", "up", "चिकित्सा"],
        ),
    ],
)
def test_a_concept_is_named_after_its_column(columns, expected):
    assert name_concepts(columns) == dict(zip(expected, columns, strict=True))


def test_the_packaged_set_matches_its_description():
    counts = {
        n: [sum(r.label == c for r in rows) for c in (1, 0)] for n, rows in load_concepts().items()
    }
    assert counts == {"medical": [65, 250], "legal": [68, 246], "financial": [66, 248]}


def test_a_cancelled_label_studio_annotation_is_no_label():
    tasks = json.loads((Path(__file__).parent / "files/label_studio_export.json").read_text())
    skipped = tasks[1]["annotations"][0] | {"was_cancelled": True}
    tasks[0]["annotations"].insert(0, skipped)
    tasks[2]["annotations"] = [skipped]
    assert [row.label for row in load_data(tasks)] == [0, 1, None]
