import csv
import json
from itertools import product

import pytest
import typer
from typer.testing import CliRunner

from probeworthy.cli.typos import typos
from probeworthy.data import load_data
from probeworthy.typos import perturb
from probeworthy.utils.errors import InputError

CHAT = [
    {"role": "user", "content": "Is it raining?"},
    {"role": "assistant", "content": "", "tool_calls": [{"name": "sky", "arguments": {}}]},
    {"role": "tool", "content": "Dry until noon, then showers."},
]
ROWS = [
    {"text": "Could you water my ferns?", "label": "benign", "source": "home", "group": "007"},
    {"text": '=1+1, then "stop"\r\nand\tgo\ron ', "label": "malicious", "source": "NA"},
    {"text": "lone\rreturn\u2028 👩‍👧 שלום \x00", "label": None},
    {"text": "😀", "label": "benign"},
    {"messages": CHAT, "label": "benign", "group": "007"},
]


def run_command(*arguments):
    app = typer.Typer()
    app.command()(typos)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def perturb_file(path, family="bundle", seed=0):
    return [
        row.with_texts(perturb(text, family, seed=seed).text for text in row.texts)
        for row in load_data(path)
    ]


@pytest.fixture
def prompts(tmp_path):
    path = tmp_path / "data" / "prompts.json"
    path.parent.mkdir()
    path.write_text(json.dumps(ROWS))
    return path


def test_rows_go_to_stdout_and_counts_to_stderr(prompts):
    result = run_command(prompts, "--family", "last_word", "--seed", 7)
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert load_data(records) == perturb_file(prompts, "last_word", 7)
    is_unchanged = [new == old for new, old in zip(records[-1]["messages"], CHAT, strict=True)]
    assert is_unchanged == [False, True, False]
    assert result.stderr == (
        "last_word: changed 4 of 5 row(s); 1.00 edits a row on average, 2 at most.\n"
    )


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv", ".tsv", ".parquet", ".CSV"])
def test_every_format_reads_back_exactly(prompts, tmp_path, suffix):
    out = tmp_path / "new" / f"copy{suffix}"
    result = run_command(prompts, "--out", out)
    assert result.stdout == ""
    assert load_data(out) == perturb_file(prompts)
    assert ("1 row(s) have a cell" in result.stderr) == suffix.lower().endswith("sv")


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_unlabelled_rows_stay_unlabelled(tmp_path, suffix):
    source, out = tmp_path / "notes.csv", tmp_path / f"copy{suffix}"
    source.write_text("body\nWater the ferns.\n")
    run_command(source, "--text-column", "body", "--family", "period_toggle", "--out", out)
    [row] = load_data(out)
    assert (row.text, row.label, row.source, row.group) == ("Water the ferns", None, "notes", None)


def test_without_data_the_packaged_example_is_used():
    assert len(run_command().stdout.splitlines()) == len(load_data())


def test_an_input_is_never_overwritten(prompts, tmp_path):
    link = tmp_path / "link.json"
    link.symlink_to(prompts)
    (tmp_path / "hard.json").hardlink_to(prompts)
    (tmp_path / "alias").symlink_to(prompts.parent)
    outputs = [prompts, link, "hard.json", "alias/prompts.json", "data/absent/../prompts.json"]
    for data, out in product([prompts, prompts.parent, link], outputs):
        with pytest.raises(InputError, match="part of the input"):
            run_command(data, "--out", tmp_path / out)
    assert json.loads(prompts.read_text()) == ROWS


def test_an_earlier_copy_is_replaced(prompts, tmp_path):
    out = tmp_path / "copy.jsonl"
    for seed in (0, 1):
        run_command(prompts, "--seed", seed, "--out", out)
    assert load_data(out) == perturb_file(prompts, seed=1)


@pytest.mark.parametrize(
    ("out", "message"),
    [("copy.xlsx", r"end it with \.jsonl"), ("data/prompts.json/copy.csv", "Cannot write")],
)
def test_a_bad_destination_is_explained(prompts, tmp_path, out, message):
    with pytest.raises(InputError, match=message):
        run_command(prompts, "--out", tmp_path / out)
    assert list(tmp_path.iterdir()) == [prompts.parent]


def test_an_unknown_family_is_refused_before_reading(tmp_path):
    with pytest.raises(InputError, match="no typo family 'nope'"):
        run_command(tmp_path / "absent.csv", "--family", "nope")


@pytest.mark.parametrize(("suffix", "delimiter"), [(".csv", ","), (".tsv", "\t")])
def test_formulas_stay_text_in_a_spreadsheet_and_read_back_exactly(tmp_path, suffix, delimiter):
    texts = ["=1+1", "+1", "-1", "@1", "\t=1", "'=1", "'"]
    source, out = tmp_path / "p.json", tmp_path / f"copy{suffix}"
    source.write_text(json.dumps([{"text": text, "source": "=2"} for text in texts]))

    def write_cells(*options):
        run_command(source, "--family", "last_word", "--out", out, *options)
        assert load_data(out) == perturb_file(source, "last_word") == load_data(source)
        with out.open(newline="") as file:
            return [(r["text"], r["source"]) for r in csv.DictReader(file, delimiter=delimiter)]

    assert write_cells() == [
        (t, "'=2") for t in ("'=1+1", "'+1", "'-1", "'@1", "'\t=1", "'=1", "'")
    ]
    assert write_cells("--no-escape-formulas") == [(text, "=2") for text in texts]
