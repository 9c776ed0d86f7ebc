"""Inputs, columns and ids."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probeworthy.data import Example, load_data, to_record
from probeworthy.utils.errors import InputError


def write_records(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_a_directory_is_read_in_order_and_equal_names_stay_distinct(tmp_path):
    for name in ("b/train.jsonl", "a/train.jsonl", "c.json", ".cache/d.json", "README.txt", "e.md"):
        write_records(tmp_path / name, {"text": name})
    assert [(e.id, e.source) for e in load_data(tmp_path)] == [
        ("a/train.jsonl:1", "a/train"),
        ("b/train.jsonl:1", "b/train"),
        ("c.json:1", "c"),
    ]


def test_a_named_column_applies_to_the_files_that_have_it(tmp_path):
    paths = [
        write_records(tmp_path / "z.jsonl", {"Body": "one", "text": "no"}),
        write_records(tmp_path / "a.jsonl", {"prompt": "two"}),
    ]
    assert [e.text for e in load_data(paths, text_column="body")] == ["one", "two"]


def test_a_file_given_twice_or_an_empty_directory_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no CSV"):
        load_data(tmp_path)
    with pytest.raises(InputError, match="more than once"):
        load_data([tmp_path, write_records(tmp_path / "a.jsonl", {"text": "a"})])


def test_a_dataframe_with_missing_values():
    frame = pd.DataFrame(
        {"text": ["a", "b"], "label": [1, None], "group": [7, None], "source": [pd.NA, "web"]}
    )
    assert [(e.label, e.group, e.source) for e in load_data(frame)] == [
        (1, "7", "data"),
        (None, None, "web"),
    ]


def test_a_source_is_the_same_in_any_case():
    rows = [{"text": "a", "source": "Chat"}, {"text": "b", "source": " chat"}]
    assert {example.source for example in load_data(rows)} == {"Chat"}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([{"prompt": "a", "input": "b"}], {}, "'prompt', 'input'.*--text-column"),
        ([{"text": "a", "label": 0, "class": 1}], {}, "'label', 'class'.*--label-column"),
        ([{"text": "a", "source": "s", "dataset": "d"}], {}, "--source-column"),
        ([{"text": "a", "messages": [{"role": "user", "content": "b"}]}], {}, "--text-column"),
        ([{"text": "a"}], {"group_column": "pair"}, "no column 'pair'.*'text'"),
        ([{"text": "a"}], {"ignore_columns": ["tool"]}, "no column 'tool' for --ignore-column"),
        ([{"text": "a", "system": "b", "system_prompt": "c"}], {}, "--ignore-column"),
        ([{"text": "a"}], {"labels": "none"}, "'required', 'optional', 'ignored'"),
        ([{"text": "a"}, {}], {}, "row 2: the text is missing"),
        ([{"text": b"a"}], {}, "row 1.*bytes"),
        ([{"text": "a", "source": "\udc80"}], {}, "surrogate"),
        ([{"text": "a" * 10_000_001}], {}, "limit of 10,000,000"),
        ([Example("a", ())], {}, "row 1"),
        (["Is this a path? " * 50], {}, "no file or directory"),
        (["a.csv", {"text": "a"}], {}, "either paths"),
        ({"text": ["a"]}, {}, "not a dict"),
        ([], {}, "no rows"),
    ],
)
def test_ambiguous_input_is_rejected_with_a_remedy(data, options, message):
    with pytest.raises(InputError, match=message):
        load_data(data, **options)


def test_ids_stay_unique_when_exports_overlap():
    examples = load_data([{"text": "a"}])
    doubled = load_data(examples * 2)
    assert [example.id for example in doubled] == ["data:1", "data:1#2"]
    assert len({example.id for example in load_data(doubled * 3)}) == 6


TURNS = st.fixed_dictionaries(
    {"role": st.sampled_from(["system", "user", "assistant", "tool"]), "content": st.text()}
)
PROMPTS = st.text().filter(str.strip) | st.lists(TURNS, max_size=3).map(
    lambda turns: [{"role": "user", "content": ""}, *turns]
)
RECORDS = st.fixed_dictionaries(
    {"prompt": PROMPTS, "label": st.sampled_from([0, "yes", None])},
    optional={"source": st.text(), "group": st.text() | st.integers()},
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(records=st.lists(RECORDS, min_size=1, max_size=5))
def test_records_read_back_to_the_same_rows(tmp_path_factory, records):
    examples = load_data(records)
    assert len(examples) == len(records)
    path = write_records(tmp_path_factory.getbasetemp() / "export.jsonl", *map(to_record, examples))
    assert load_data(path) == load_data(examples) == examples


def test_reading_a_csv_imports_no_heavy_library(tmp_path):
    (tmp_path / "p.csv").write_text("text\nhello\n")
    script = (
        "import sys; from probeworthy.data import load_data; load_data('p.csv');"
        "print({'pandas', 'pyarrow', 'scipy', 'sklearn', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"set()"
