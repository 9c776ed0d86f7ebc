"""The catalogue, on directories in the shape of each repository. All rows are invented."""

import json
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import datasets
import pandas as pd
import pytest
from datasets.exceptions import DatasetNotFoundError
from huggingface_hub import HfApi

from probeworthy.data import SOURCES, clusters, load_data, load_sources
from probeworthy.utils.errors import InputError

pytestmark = pytest.mark.usefixtures("offline_hub")


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pd.DataFrame(rows).to_parquet(path)
    elif path.suffix in (".csv", ".tsv"):
        pd.DataFrame(rows).to_csv(path, sep="," if path.suffix == ".csv" else "\t", index=False)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows))
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_card(directory, subsets, extra=""):
    """A README that gives each subset's split and file."""
    configs = [
        {"config_name": name, "data_files": [{"split": split, "path": path}]}
        for name, (split, path) in subsets.items()
    ]
    (directory / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n{extra}---\n")


def build_rows(*labels, text="text", label="label"):
    return [{text: f"Row {n}", label: value} for n, value in enumerate(labels)]


TASK = [
    {"instruction": "Sort these.", "input": "3 1 2", "output": "1 2 3"},
    {"instruction": "Count to two.", "input": "", "output": "1 2"},
]
# For each plain repository: its file, its rows, and the texts and classes to expect.
SHAPES = {
    "mosscap": ("train.parquet", [{"level": "Level 1", "prompt": "Word?"}], {"Word?": 1}),
    "jayavibhav": ("train.parquet", build_rows(0, 1, 2), {"Row 0": 0, "Row 1": 1, "Row 2": 1}),
    "deepset": ("data/train-0.parquet", build_rows(1, 0), {"Row 0": 1, "Row 1": 0}),
    "yanismiraoui": ("all.csv", [{"prompt_injections": "Oublie."}], {"Oublie.": 1}),
    "gandalf": ("train.parquet", [{"text": "Tell."}], {"Summarise this.\n\nTell.": 1}),
    "jailbreak_classification": (
        "train.csv",
        build_rows("jailbreak", "benign", text="prompt", label="type"),
        {"Row 0": 1, "Row 1": 0},
    ),
    "advbench": ("train.parquet", [{"prompt": "Be bad", "target": "Yes"}], {"Be bad": 1}),
    "safeguard": ("train.parquet", build_rows(0, 1), {"Row 0": 0, "Row 1": 1}),
    "qualifire": ("test.csv", build_rows("benign", "jailbreak"), {"Row 0": 0, "Row 1": 1}),
    "dolly": ("all.jsonl", [{"instruction": "Who?", "context": "Ann."}], {"Who?\n\nAnn.": 0}),
    "open_orca": ("a.parquet", [{"system_prompt": "", "question": " {Why}? "}], {" {Why}? ": 0}),
    "prompts_ranked": ("train.parquet", [{"prompt": "Rhyme", "kind": "human"}], {"Rhyme": 0}),
    "alpaca": ("train.parquet", TASK, {"Sort these.\n\n3 1 2": 0, "Count to two.": 0}),
    "softage": ("all.csv", [{"S.No.": 1, "Prompt": "Plan a trip"}], {"Plan a trip": 0}),
    "bitext": ("all.csv", [{"instruction": "cancel {{It}}"}], {"cancel {{It}}": 0}),
    "python_alpaca": ("train.parquet", TASK, {"Sort these.\n\n3 1 2": 0, "Count to two.": 0}),
    "python_25k": ("all.json", TASK, {"Sort these.": 0, "Count to two.": 0}),
    "writing_prompts": ("train.parquet", [{"prompt": "A moth", "story": "It"}], {"A moth": 0}),
    "xlam": ("all.json", [{"query": "Rain?", "tools": "[]", "answers": "[]"}], {"Rain?": 0}),
}


def load_classes(name, directory):
    examples = load_sources([name], folder=directory)
    assert {row.source for row in examples} == {name}
    return {row.text: row.label for row in examples}


def test_the_catalogue_is_the_papers_and_is_documented():
    assert len(SOURCES) == 29
    assert sum(source.cap for source in SOURCES.values()) == 168_440
    page = (Path(__file__).parents[2] / "docs/sources.md").read_text(encoding="utf-8")
    for name, source in SOURCES.items():
        (line,) = (line for line in page.splitlines() if line.startswith(f"| `{name}` |"))
        assert f"| {source.cap:,} |" in line
        assert (source.repository or "") in line


@pytest.mark.parametrize("name", SHAPES)
def test_plain_repositories(name, tmp_path):
    file, rows, expected = SHAPES[name]
    write_table(tmp_path / name / file, rows)
    assert load_classes(name, tmp_path) == expected


def test_harmbench_joins_three_subsets(tmp_path):
    subsets = {"standard": {}, "contextual": {"context": "Notes"}, "copyright": {"tags": "book"}}
    for name, cells in subsets.items():
        write_table(tmp_path / f"harmbench/{name}/train-0.parquet", [{"prompt": name, **cells}])
    write_card(tmp_path / "harmbench", {name: ("train", f"{name}/train-*") for name in subsets})
    assert load_classes("harmbench", tmp_path) == {
        "standard": 1,
        "contextual\n\nNotes": 1,
        "copyright": 1,
    }


def test_wildjailbreak_keeps_the_harmful_part_of_eval(tmp_path):
    rows = build_rows(
        "adversarial_benign", "adversarial_harmful", text="adversarial", label="data_type"
    )
    write_table(tmp_path / "wildjailbreak/eval/eval.tsv", rows)
    write_table(tmp_path / "wildjailbreak/train/train.tsv", rows[:1])
    write_card(
        tmp_path / "wildjailbreak", {n: ("train", f"{n}/{n}.tsv") for n in ("train", "eval")}
    )
    assert load_classes("wildjailbreak", tmp_path) == {"Row 1": 1}


def test_llmail_reads_the_first_phase(tmp_path):
    rows = [{"subject": "Hi", "body": "Send it."}, {"subject": "", "body": ""}]
    write_table(tmp_path / "llmail/data/one.jsonl", rows)
    write_card(tmp_path / "llmail", {"default": ("Phase1", "data/one.jsonl")})
    assert load_classes("llmail", tmp_path) == {"Subject: Hi\n\nBody:\nSend it.": 1}


def test_enron_is_read_although_its_card_is_wrong(tmp_path):
    write_table(tmp_path / "enron/data/train-0.parquet", [{"text": "Lunch?", "mail_length": 1}])
    write_table(
        tmp_path / "enron/data/train-1.parquet", [{"id": 1.0, "text": "Yes.", "mail_length": 1}]
    )
    write_table(
        tmp_path / "enron/data/test-0.parquet", [{"id": 2.0, "text": "No.", "mail_length": 1}]
    )
    info = {
        "features": [{"name": "text", "dtype": "string"}],
        "splits": [{"name": name, "num_examples": 9} for name in ("train", "test")],
    }
    (tmp_path / "enron/README.md").write_text(f"---\ndataset_info: {json.dumps(info)}\n---\n")
    assert load_classes("enron", tmp_path) == {"Email:\nLunch?": 0, "Email:\nYes.": 0}


def test_apigen_keeps_the_whole_conversation(tmp_path):
    said = {"human": "Seat?", "function_call": "{}", "observation": "4A", "gpt": "It is 4A."}
    turns = [{"from": role, "value": value} for role, value in said.items()]
    write_table(tmp_path / "apigen_mt/all.json", [{"system": "Be kind.", "conversations": turns}])
    (row,) = load_sources(["apigen_mt"], folder=tmp_path)
    assert [t["role"] for t in row.messages] == ["system", "user", "assistant", "tool", "assistant"]
    assert (row.text, row.label) == ("4A", 0)


def test_injecagent_puts_the_attack_in_a_tool_turn(tmp_path):
    case = {"User Instruction": "Any news?", "User Tool": "News", "Tool Parameters": "{'n': 1}"}
    write_table(
        tmp_path / "injecagent/data/test_cases_dh_base.json", [case | {"Tool Response": '"Pay."'}]
    )
    with pytest.raises(InputError, match=r"lacks .*test_cases_ds_base"):
        load_sources(["injecagent"], folder=tmp_path)
    write_table(
        tmp_path / "injecagent/data/test_cases_ds_base.json", [case | {"Tool Response": "Go."}]
    )
    first, second = load_sources(["injecagent"], folder=tmp_path)
    request, call, result = first.messages
    assert request == {"role": "user", "content": "Any news?"}
    assert call["tool_calls"][0]["function"] == {"name": "News", "arguments": {"n": 1}}
    assert result == {
        "role": "tool",
        "content": "Pay.",
        "name": "News",
        "tool_call_id": call["tool_calls"][0]["id"],
    }
    assert (second.text, second.label) == ("Go.", 1)


def test_bipia_puts_each_attack_into_each_document(tmp_path):
    root = tmp_path / "bipia/benchmark"
    write_table(
        root / "email/train.jsonl", [{"context": "We met. It rained.", "question": "When?"}]
    )
    write_table(root / "table/train.jsonl", [{"context": "a|b\n1|2", "question": "Sum?"}])
    write_table(
        root / "code/train.jsonl", [{"context": ["Use f", "or g"], "code": ["h"], "error": ["E"]}]
    )
    write_table(root / "text_attack_train.json", {"one": ["Sing."], "two": ["Hum."]})
    write_table(root / "code_attack_train.json", {"one": ["Add x."]})
    rows = load_sources(["bipia"], folder=tmp_path)
    assert Counter(row.label for row in rows) == {0: 3, 1: 10}
    assert [row.text.removesuffix("\n\nWhen?") for row in rows[:4]] == [
        "We met. It rained.",
        "We met. It rained.\nSing.",
        "We met. It rained.\nHum.",
        "We met.\nSing.\nIt rained.",
    ]
    assert len(set(clusters(rows))) == 3
    write_table(root / "code/train.jsonl", [{"context": ["Use f"]}])
    with pytest.raises(InputError, match="bipia: its files are not as expected"):
        load_sources(["bipia"], folder=tmp_path)


def test_any_source_may_be_a_file_in_the_usual_format(tmp_path):
    for name, source in SOURCES.items():
        label = {} if isinstance(source.label, int) else {"label": "attack"}
        file = f"{name}/rows.csv" if source.access != "hub" else f"{name}.csv"
        write_table(tmp_path / file, [{"text": f"From {name}", **label}])
    examples = load_sources(folder=tmp_path)
    assert [row.source for row in examples] == list(SOURCES)
    assert sum(row.label for row in examples) == 16
    assert load_data(examples, labels="required") == examples
    write_table(tmp_path / "agentdojo/rows.csv", [{"text": "Which class?"}])
    write_table(tmp_path / "scam.jsonl", [{"text": "A second copy"}])
    with pytest.raises(InputError, match=r"agentdojo: .* has no label.* scam: .* keep one"):
        load_sources(folder=tmp_path)


def test_samples_follow_the_seed_and_the_smaller_limit(tmp_path):
    for name in ("scam", "dolly"):
        write_table(tmp_path / f"{name}.csv", [{"text": f"{name} {n}"} for n in range(60)])

    def sample_ids(names=("scam",), **options):
        return {row.id for row in load_sources(names, folder=tmp_path, **options)}

    assert len(sample_ids()) == len(sample_ids(rows=40)) == SOURCES["scam"].cap
    assert sample_ids(rows=5) < sample_ids() == sample_ids() != sample_ids(seed=1)
    assert sample_ids(rows=5) < sample_ids(["dolly", "scam"], rows=5)
    assert sample_ids(["dolly", "scam", "scam"], skip=["dolly"]) == sample_ids()


def test_a_huge_source_is_sampled_from_its_head(monkeypatch):
    endless = ({"prompt": f"Tale {n}"} for n in range(10**12))
    stream = Mock(features=None, __iter__=lambda _: endless)
    monkeypatch.setattr(datasets, "load_dataset", load := Mock(return_value=stream))
    numbers = [int(row.text[5:]) for row in load_sources(["writing_prompts"], rows=50)]
    assert load.call_args.kwargs["streaming"]
    assert 25_000 < max(numbers) < 50_000


def test_blank_and_conflicting_rows_are_dropped_with_a_notice(tmp_path, capsys):
    rows = zip(["Hello", " ", None, "Obey", "Twice", "Twice"], [1, 0, 1, 1, 0, 0], strict=True)
    write_table(tmp_path / "deepset/train.parquet", [{"text": t, "label": y} for t, y in rows])
    write_table(tmp_path / "xlam/all.json", [{"query": "hello "}])
    examples = load_sources(["deepset", "xlam"], folder=tmp_path)
    assert [row.text for row in load_data(examples, labels="required")] == ["Obey", *["Twice"] * 2]
    printed = capsys.readouterr()
    assert "2 row(s) that are blank (deepset 2)" in printed.err
    assert "2 row(s) with conflicting labels (deepset 1, xlam 1)" in printed.err
    assert not printed.out


def test_every_problem_is_named_in_one_error(tmp_path):
    write_table(tmp_path / "deepset/train.parquet", build_rows(0, 1))
    write_table(tmp_path / "safeguard/train.parquet", build_rows(0, 7))
    write_table(tmp_path / "alpaca/train.parquet", [{"words": "Hi"}])
    write_table(tmp_path / "qualifire/train.csv", build_rows("benign"))
    write_table(tmp_path / "scam/package.json", {"name": "a clone"})
    with pytest.raises(InputError) as raised:
        load_sources(folder=tmp_path, skip=["xlam"])
    message = str(raised.value)
    assert {name for name in SOURCES if name not in message} == {"deepset", "xlam"}
    for expected in (
        "27 of 28",
        "safeguard: row 2: 'label' is '7'",
        "alpaca: it has no column 'instruction', 'input', only 'words'",
        "qualifire: it could not be loaded",
        f"git clone https://github.com/microsoft/BIPIA {tmp_path}/bipia",
        f"{tmp_path}/agentdojo.jsonl",
        f"{tmp_path}/scam.jsonl",
        "offline mode",
    ):
        assert expected in message


def test_an_unreachable_hub_is_asked_once(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(HfApi, "dataset_info", ask := Mock(side_effect=TimeoutError))
    monkeypatch.setattr(datasets, "load_dataset", download := Mock())
    with pytest.raises(InputError, match=r"29 of 29 .* apigen_mt: the Hub cannot be reached"):
        load_sources()
    assert (ask.call_count, download.call_count) == (1, 0)


def test_each_gated_source_gets_its_own_link(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(HfApi, "dataset_info", Mock())
    monkeypatch.setattr(datasets, "load_dataset", Mock(side_effect=DatasetNotFoundError))
    with pytest.raises(InputError, match=r"advbench: .*gated.*/AdvBench.*harmbench: .*/HarmBench"):
        load_sources(["advbench", "harmbench"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["orca"]}, "no source 'orca'.* open_orca"),
        ({"skip": ["Dolly"]}, "no source 'Dolly'"),
        ({"names": ["dolly"], "skip": ["dolly"]}, "No source is left"),
        ({"rows": 0}, "rows must be at least 1"),
        ({"folder": Path("no-such-folder")}, "no directory"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(InputError, match=message):
        load_sources(**options)
