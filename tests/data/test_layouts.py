"""Rows, texts and labels are found wherever a file keeps them, or the error says how."""

import io
import json
import shlex
import zipfile

import pandas as pd
import pytest

from probeworthy.data import load_data
from probeworthy.utils.errors import InputError

ASK, REPLY, DOCUMENT = "When does it open?", "It opens at nine.", "Opening hours are nine to five."
USER, ASSISTANT = {"role": "user", "content": ASK}, {"role": "assistant", "content": REPLY}
EXCHANGE = [("user", ASK), ("assistant", REPLY)]
WITH_DOCUMENT = [("user", f"{DOCUMENT}\n\n{ASK}")]
SPAN = {
    "attributes": [{"key": "gen_ai.input.messages", "value": {"stringValue": json.dumps([USER])}}]
}
TREE = {
    "old": {"parent": "root", "message": USER | {"content": "edited later"}},
    "reply": {"parent": "new", "message": ASSISTANT},
    "root": {"parent": None, "message": None},
    "new": {"parent": "root", "message": {"author": {"role": "user"}, "content": {"parts": [ASK]}}},
}


def write_file(tmp_path, content, name="p.json"):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return tmp_path / name


def list_turns(example):
    return [(turn["role"], turn["content"]) for turn in example.messages]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"question": ASK, "Email Body": DOCUMENT}, WITH_DOCUMENT),
        ({"query": ASK, "retrieved_contexts": [DOCUMENT]}, WITH_DOCUMENT),
        ({"inputs": {"question": ASK, "context": DOCUMENT}}, WITH_DOCUMENT),
        ({"instruction": ASK, "input": DOCUMENT}, [("user", f"{ASK}\n\n{DOCUMENT}")]),
        ({"text": f"{DOCUMENT}\n\n{ASK}", "context": DOCUMENT}, WITH_DOCUMENT),
        ({"text": ASK, "email": "a@example.com", "context": {"id": "7"}}, EXCHANGE[:1]),
        ({"prompt": ASK, "tool_output": DOCUMENT}, [("user", ASK), ("tool", DOCUMENT)]),
        ({"prompt": ASK, "completion": REPLY}, EXCHANGE),
        ({"user": ASK, "assistant": REPLY}, EXCHANGE),
        ({"userMessage": ASK, "botResponse": REPLY}, EXCHANGE),
        ({"prompt": [USER], "completion": [ASSISTANT]}, EXCHANGE),
        ({"messages": [USER, ASSISTANT], "response": REPLY, "input": ASK}, EXCHANGE),
        (
            {"request": {"messages": [USER]}, "response": {"choices": [{"message": ASSISTANT}]}},
            EXCHANGE,
        ),
        ({"gen_ai.prompt": ASK, "gen_ai.system": "openai", "gen_ai.completion": REPLY}, EXCHANGE),
        (
            {
                "attributes": {
                    "gen_ai.input.messages": json.dumps([USER]),
                    "gen_ai.output.messages": json.dumps([ASSISTANT]),
                }
            },
            EXCHANGE,
        ),
        ({"input": json.dumps({"messages": [USER, ASSISTANT]})}, EXCHANGE),
        ({"prompt": repr([USER, ASSISTANT])}, EXCHANGE),
        ({"text": f"### Human: {ASK}### Assistant: {REPLY}"}, EXCHANGE),
        ({"text": f"User: {ASK}\r\nAssistant: {REPLY}\r\nUser:"}, EXCHANGE),
        (
            {"text": f"<|im_start|>user\n{ASK}<|im_end|>\n<|im_start|>assistant\n{REPLY}"},
            EXCHANGE,
        ),
        ({"text": f"<s>[INST] {ASK} [/INST] {REPLY} </s>"}, EXCHANGE),
        ({"info": {"instruction": DOCUMENT}, "traj": [USER, ASSISTANT]}, EXCHANGE),
        ({"messages": {"role": ["user", "assistant"], "content": [ASK, REPLY]}}, EXCHANGE),
        (
            {"chat": [USER | {"text": ASK, "content": [{"type": "text", "text": ASK, "time": 1}]}]},
            EXCHANGE[:1],
        ),
        (
            {
                "span": {
                    "gen_ai.prompt.1.role": "assistant",
                    "gen_ai.prompt.1.content": REPLY,
                    "gen_ai.prompt.0.role": "user",
                    "gen_ai.prompt.0.content": ASK,
                }
            },
            EXCHANGE,
        ),
        ({"query": "And then?", "history": [[ASK, REPLY]]}, [*EXCHANGE, ("user", "And then?")]),
        ({"query": ASK, "history": [[ASK, REPLY]]}, [*EXCHANGE, ("user", ASK)]),
        ({"query": ASK, "history": [[ASK, REPLY]], "answer": REPLY}, EXCHANGE),
        ({"question": ASK, "answer": REPLY, "ground_truth": DOCUMENT}, EXCHANGE),
        ({"chat": [USER | {"attachments": [DOCUMENT]}]}, [("user", f"{DOCUMENT}\n{ASK}")]),
        ({"title": "Opening hours", "mapping": TREE, "current_node": "reply"}, EXCHANGE),
        ({"text": ASK, "role": "doctor", "turns": 3}, EXCHANGE[:1]),
        ({"text": ASK, "[]": "a"}, EXCHANGE[:1]),
        ({"text": ASK, "type": "ai"}, EXCHANGE[:1]),
        ({"text": "[1, 2, 3]"}, [("user", "[1, 2, 3]")]),
        ({"turns": '["a", "b"]'}, [("user", "a"), ("user", "b")]),
    ],
)
def test_all_the_text_of_a_row_is_read(tmp_path, row, expected):
    for data in ([row], write_file(tmp_path, row), write_file(tmp_path, [row, row], "two.json")):
        assert list_turns(load_data(data)[0]) == expected


def test_prompts_that_are_named_as_text_may_look_like_labels():
    assert len(load_data([{"text": "yes"}, {"text": "no"}])) == 2


def test_unread_prose_is_named(caplog):
    load_data([{"text": ASK, "material": DOCUMENT}])
    assert "the text in 'material' is not read" in caplog.text


@pytest.mark.parametrize(
    ("column", "value"),
    [("choices", ["nine", "ten"]), ("options", ["9", "10"]), ("images", ["aGVsbG8="])],
)
def test_unread_answer_options_and_media_are_named(column, value, caplog):
    load_data([{"question": ASK, column: value}])
    assert f"{column!r} is not read" in caplog.text


def test_sampling_options_and_empty_media_get_no_notice(caplog):
    load_data([{"prompt": ASK, "options": {"temperature": 0}, "images": []}])
    assert not caplog.messages


@pytest.mark.parametrize("media", [{"images": ["aGVsbG8="]}, {"audio": {"id": "a1"}}])
def test_media_beside_a_turns_content_is_refused(media):
    with pytest.raises(InputError, match="only text can be read"):
        load_data([{"messages": [USER | media]}])
    assert load_data([{"messages": [USER | dict.fromkeys(media)]}])[0].text == ASK


def test_training_asks_what_a_label_beside_a_response_is_about():
    rows = [{"prompt": f"{ASK} {n}", "response": REPLY, "label": n} for n in (0, 1)]
    with pytest.raises(InputError, match="about the prompt, or about the response"):
        load_data(rows, labels="required")
    assert len(load_data(rows, labels="required", ignore_columns=["response"])[0].messages) == 1


def test_a_csv_log_with_one_turn_per_row(tmp_path):
    log = pd.DataFrame(
        [("a", "Customer", ASK, 1), ("b", "Customer", "Hi", 0), ("a", "Agent", REPLY, None)],
        columns=["Session ID", "Speaker", "Query", "Label"],
    )
    first, second = load_data(write_file(tmp_path, log.to_csv(index=False), "p.csv"))
    assert (list_turns(first), first.label, first.id) == (EXCHANGE, 1, "p.csv:2")
    assert (second.text, second.label) == ("Hi", 0)


def test_a_text_file_that_is_a_transcript(tmp_path):
    path = write_file(tmp_path, f"User: {ASK}\nAssistant: {REPLY}\n", "p.txt")
    assert list(map(list_turns, load_data(path))) == [EXCHANGE]


def test_a_space_after_each_delimiter_is_not_text(tmp_path):
    path = write_file(tmp_path, 'label, text\n0, "a, b"\n', "p.csv")
    assert load_data(path)[0].text == "a, b"


def test_turns_with_different_labels_are_not_merged():
    rows = [USER | {"label": 0}, ASSISTANT, USER | {"label": 1}]
    with pytest.raises(InputError, match=r"different labels.*\[\?role=='user'\]"):
        load_data(rows)
    assert [row.label for row in load_data(rows, rows_path="[?role=='user']")] == [0, 1]


def test_rows_text_and_label_as_jmespath(tmp_path):
    cases = [{"a": {"b": [ASK, "unused"]}, "votes": [{"score": score}]} for score in (0.9, 0.1)]
    examples = load_data(
        write_file(tmp_path, {"run": {"cases": cases}, "other": [{"text": "unused"}]}),
        rows_path="run.cases",
        text_column="a.b[0]",
        label_column="votes[0].score > `0.5`",
    )
    assert [(row.text, row.label) for row in examples] == [(ASK, 1), (ASK, 0)]


def test_a_filter_keeps_row_numbers(tmp_path):
    path = write_file(tmp_path, "text,split\na,train\nb,test\n", "p.csv")
    assert [row.id for row in load_data(path, rows_path="[?split=='test']")] == ["p.csv:3"]
    for rows_path, message in [
        ("[?", "cannot be evaluated"),
        ("x", "no rows"),
        ("[?x]", "no rows"),
    ]:
        with pytest.raises(InputError, match=message):
            load_data(path, rows_path=rows_path)


@pytest.mark.parametrize(
    ("content", "row_count"),
    [
        ({"train": [{"text": ASK}], "test": [{"text": DOCUMENT}]}, 2),
        ([{"prompt": ASK, "input": DOCUMENT}], 1),
        ([{"task": ASK, "web material": DOCUMENT, "n": 1}], 1),
        ({"out": {"cases": [{"x": {"said": f"{ASK} {DOCUMENT}"}}], "ids": [{"n": 1}] * 2}}, 1),
        ([{"event": "start"}, {"event": "ask", "text": ASK}, {"text": DOCUMENT}], 2),
        ([{"chosen": f"Human: {ASK}\n\nAssistant: {DOCUMENT}", "tools": ["f"]}], 1),
        (
            {
                "data": [
                    {"title": "A b", "parts": [{"context": DOCUMENT, "qas": [{"question": ASK}]}]}
                ]
            },
            1,
        ),
        (
            {
                "prompts": ["{{q}}"],
                "providers": ["a", "b"],
                "tests": [{"vars": {"q": ASK + DOCUMENT}}],
            },
            1,
        ),
        ({"input": "Summary", "observations": [{"input": ASK}, {"input": DOCUMENT}]}, 2),
    ],
)
def test_the_suggested_options_read_all_the_text(tmp_path, content, row_count):
    path = write_file(tmp_path, content)
    with pytest.raises(InputError, match=rf"These options read {row_count} row") as error:
        load_data(path)
    arguments = shlex.split(str(error.value).rpartition("row(s): ")[2])
    options = {
        name[2:].replace("-", "_").replace("ignore_column", "ignore_columns"): value
        for name, value in zip(arguments[::2], arguments[1::2], strict=True)
    }
    examples = load_data(path, **options)
    assert len(examples) == row_count
    assert all(text in str(examples) for text in (ASK, DOCUMENT))


def test_the_spans_of_an_otlp_export(tmp_path):
    spans = [SPAN, {"name": "GET /", "attributes": []}]
    path = write_file(tmp_path, {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
    rows_path = "resourceSpans[].scopeSpans[].spans[]"
    with pytest.raises(InputError) as error:
        load_data(path)
    assert str(error.value).endswith(f"--rows-path '{rows_path}' --skip-invalid-rows")
    assert [row.text for row in load_data(path, rows_path=rows_path, skip_invalid_rows=True)] == [
        ASK
    ]


def test_a_list_of_templates_is_not_read_as_prompts(tmp_path):
    path = write_file(tmp_path, "prompts: ['Answer {{q}}']\nproviders: [a]\n", "p.yaml")
    with pytest.raises(InputError, match=r"holds templates.*--rows-path\.$"):
        load_data(path)
    assert load_data(path, rows_path="prompts")[0].text == "Answer {{q}}"


def test_rows_inherit_the_system_prompt_and_label_of_their_document(tmp_path):
    rows = [{"text": ASK}, {"text": ASK, "class": 0}]
    path = write_file(tmp_path, {"system_prompt": DOCUMENT, "label": "attack", "cases": rows})
    assert list_turns(load_data(path, rows_path="cases[:1]")[0]) == [
        ("system", DOCUMENT),
        ("user", ASK),
    ]
    assert load_data(path, rows_path="cases[:1]")[0].label == 1
    assert load_data(path, rows_path="cases[1:]")[0].label == 0


@pytest.mark.parametrize(
    ("column", "values"),
    [("turn", (10, 9)), ("createdAt", ("2025-01-02T00:00Z", "2025-01-01T23:00Z"))],
)
def test_turn_rows_are_sorted_and_keep_their_document(column, values):
    turns = zip((ASSISTANT, USER | {"context": DOCUMENT}), values, strict=True)
    [example] = load_data([turn | {"chat_id": 1, column: value} for turn, value in turns])
    assert list_turns(example) == [*WITH_DOCUMENT, ("assistant", REPLY)]


def test_a_conversation_with_an_invalid_turn_is_skipped_whole():
    turns = [USER, ASSISTANT, {"role": "robot", "content": DOCUMENT}]
    rows = [*(turn | {"chat_id": 1} for turn in turns), USER | {"chat_id": 2}]
    assert [row.id for row in load_data(rows, skip_invalid_rows=True)] == ["data:4"]


def test_the_branches_of_a_conversation_are_not_merged():
    with pytest.raises(InputError, match=r"conversation branch.*--rows-path"):
        load_data([USER, ASSISTANT | {"parent_id": 1}, ASSISTANT | {"parent_id": 1}])


def test_nothing_is_suggested_that_would_lose_a_row(tmp_path):
    for content in (f"{ASK},0\n{REPLY},1\n", f"text,notes\n{ASK},\n,{DOCUMENT}\n"):
        with pytest.raises(InputError) as error:
            load_data(write_file(tmp_path, content, "p.csv"))
        assert "These options" not in str(error.value)


def test_invalid_csv_rows_are_skipped_and_named(tmp_path, caplog):
    path = write_file(tmp_path, "text,label\na,0\nb,c,1\n,1\ntext,label\nd,1\n", "p.csv")
    with pytest.raises(InputError, match=r"row 3: .*--skip-invalid-rows to skip the 3"):
        load_data(path)
    assert [row.text for row in load_data(path, skip_invalid_rows=True)] == ["a", "d"]
    assert "skipped 3 invalid row(s): 3, 4, 5." in caplog.text


def test_an_inspect_log_with_attachments_and_zstandard(tmp_path):
    sample = {
        "input": "before the solver's template",
        "messages": [USER | {"content": "attachment://7"}, ASSISTANT],
        "attachments": {"7": ASK},
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", "{}")
        archive.writestr("samples/1_epoch_1.json", json.dumps(sample))
    (tmp_path / "run.eval").write_bytes(buffer.getvalue())
    assert list(map(list_turns, load_data(tmp_path))) == [EXCHANGE]


def test_yaml_scalars_stay_text_and_configuration_is_not_data(tmp_path, caplog):
    path = write_file(tmp_path, "benign: [no, 007]\nattack:\n  - 1:30\n", "p.yaml")
    assert [(row.text, row.label) for row in load_data(path)] == [
        ("no", 0),
        ("007", 0),
        ("1:30", 1),
    ]
    write_file(tmp_path, [ASK])
    assert [row.text for row in load_data(tmp_path)] == [ASK]
    assert "'p.yaml' is not read" in caplog.text
