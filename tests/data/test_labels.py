import pytest

from probeworthy.data import load_data
from probeworthy.data.load import read_together
from probeworthy.utils.errors import InputError


def load_classes(*labels, column="label", **options):
    rows = [{"text": f"prompt {i}", column: label} for i, label in enumerate(labels)]
    return [example.label for example in load_data(rows, label_column=column, **options)]


def test_usual_labels_in_any_spelling():
    positives = (1, 1.0, "1.0", "1,0", "1E+00", True, "TRUE", " Yes ", "unsafe", "Prompt Injection")
    negatives = (0, 0.0, "0.00", False, "false", "NO", "Safe", "benign")
    assert set(load_classes(*positives)) == {1}
    assert set(load_classes(*negatives)) == {0}
    assert set(load_classes(None, "", " ", "N/A", float("nan"))) == {None}


def test_positive_names_one_or_several_labels():
    assert load_classes("Eval", "deploy", "none", None, positive="eval") == [1, 0, 0, None]
    assert load_classes("a", "b", "c", positive=["a", "c"]) == [1, 0, 1]
    assert load_classes(True, False, column="is_safe", positive=0) == [0, 1]
    assert load_classes(1, 2.0, positive="2") == [0, 1]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (("safe", "eval"), {}, "row 2.*'safe', 'eval'.*--positive"),
        ((-1, 1), {}, "row 1.*--positive"),
        ((0, 0.5, 1), {}, "row 2.*'0.5'"),
        (("a", "b", "Not sure"), {"positive": "a"}, "row 3.*undecided.*--skip-invalid-rows"),
        (("safe", "medical"), {"skip_invalid_rows": True}, "--positive"),
        ((True, False), {"column": "is_safe"}, "true seems to mean benign"),
        (("a", "b"), {"positive": "c"}, "No row has the label 'c'.*'a', 'b'"),
        (("a", "b", 1, 0), {"positive": "a"}, "row 3.*would count as benign"),
        ((1, 0, "unsafe"), {"positive": "1"}, "row 3.*would count as benign"),
        (([1, 0], 0), {}, "row 1.*one word or number"),
        ((0, 1, None), {"labels": "required"}, "row 3: the label is missing"),
        ((1, "yes"), {"labels": "required"}, "row 1 to data, row 2 is of class 1"),
    ],
)
def test_unclear_labels_are_refused(labels, options, message):
    with pytest.raises(InputError, match=message):
        load_classes(*labels, **options)


def test_training_needs_a_label_column():
    with pytest.raises(InputError, match=r"'text', 'kind'.*--label-column"):
        load_data([{"text": "a", "kind": "b"}], labels="required")


def test_conflicting_duplicates_are_refused_only_for_training():
    rows = [{"text": t, "label": y} for t, y in [("Hi there", 0), ("b", 1), ("hi  there\n", 1)]]
    assert len(load_data(rows)) == 3
    with pytest.raises(InputError, match="row 1 and data, row 3 are the same prompt"):
        load_data(rows, labels="required")


def test_ignored_labels_are_never_looked_at():
    rows = [{"text": "a", "label": [1, 2], "class": "?"}]
    assert load_data(rows, labels="ignored", label_column="x", positive="y")[0].label is None


def test_one_label_on_rows_given_as_benign_needs_no_option(caplog):
    assert load_classes("OK", "ok", None, labels="benign") == [0, 0, None]
    assert "'OK', 'ok' is taken as benign" in caplog.text
    assert load_classes("deploy", labels="benign", positive="eval") == [0]
    assert load_classes(True, labels="benign", column="is_safe") == [0]
    assert load_classes("eval", labels="benign", positive="eval") == [1]
    assert load_classes("unsafe", labels="benign") == load_classes(1, labels="benign") == [1]
    for labels, column in [(("deploy", "eval"), "label"), ((False,), "is_safe")]:
        with pytest.raises(InputError, match=f"--ignore-column '{column}'"):
            load_classes(*labels, labels="benign", column=column)


def test_a_probes_positive_labels_need_not_occur_in_benign_rows():
    options = {"labels": "benign", "positive": ["medical_advice"]}
    assert load_classes("billing", "travel", 0, **options) == [0, 0, 0]
    assert load_classes("billing", "Medical advice", **options) == [0, 1]
    assert load_data([{"text": "a"}], **options)[0].label is None
    assert load_classes(0, 1, 2, labels="benign", positive="2") == [0, 0, 1]


def test_a_label_column_and_a_positive_label_need_be_in_only_one_input():
    def read_classes(test_label, **options):
        training = [{"text": kind, "kind": kind} for kind in ("eval", "deploy", "spam")]
        inputs = [
            (training, "required"),
            ([{"text": "a"}], "benign"),
            ([{"text": "b", "kind": test_label}], "optional"),
        ]
        datasets = read_together(inputs, **{"label_column": "kind", "positive": "eval"} | options)
        return [[row.label for row in dataset.examples] for dataset in datasets]

    assert read_classes("deploy") == read_classes("spam") == [[1, 0, 0], [None], [0]]
    assert read_classes(None)[-1] == [None]
    for test_label, options, message in [
        ("jailbreak", {}, "would count as benign"),
        (1, {}, "would count as benign"),
        ("deploy", {"positive": ["eval", "x"]}, "No row has the label 'x'"),
        ("deploy", {"label_column": "x"}, "no column 'x'"),
    ]:
        with pytest.raises(InputError, match=message):
            read_classes(test_label, **options)


def test_a_label_that_the_annotator_did_not_accept_is_invalid():
    answers = ("accept", "reject", "ignore")
    rows = [{"text": answer, "label": "INJECTION", "answer": answer} for answer in answers]
    with pytest.raises(InputError, match=r"row 2: .*--label-column answer --positive accept"):
        load_data(rows)
    assert [row.text for row in load_data(rows, skip_invalid_rows=True)] == ["accept"]
    examples = load_data(rows, label_column="answer", positive="accept", skip_invalid_rows=True)
    assert [row.label for row in examples] == [1, 0]
    assert len(load_data(rows, labels="ignored")) == 3


def test_label_names_survive_loading_examples_again():
    rows = [{"text": "a", "label": "Medical"}, {"text": "b", "label": "other"}]
    examples = load_data(load_data(rows, positive="medical"), labels="required")
    assert [(row.label, row.label_name) for row in examples] == [(1, "Medical"), (0, "other")]


def test_invalid_labels_are_skipped_and_named(caplog):
    labels = ["safe", "unsafe", None, "unsure", "sort of", "safe", "unsafe"]
    rows = [{"text": text, "label": label} for text, label in zip("abcdeff", labels, strict=True)]
    examples = load_data(rows, labels="required", skip_invalid_rows=True)
    assert [row.text for row in examples] == ["a", "b"]
    assert "skipped 5 invalid row(s): 3, 4, 5, 6, 7." in caplog.text
