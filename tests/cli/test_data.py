import json
import shlex
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from probeworthy.cli.data import data
from probeworthy.cli.groups import StrictCommand
from probeworthy.data import load_data, to_record
from probeworthy.utils.errors import InputError
from probeworthy.utils.text import sanitize_text


def run_command(*arguments):
    app = typer.Typer()
    app.command(cls=StrictCommand)(data)
    result = CliRunner().invoke(app, list(map(str, arguments)), env={"COLUMNS": "200"})
    assert result.exit_code == 0, result.exception
    return result.stdout


@pytest.fixture
def prompts(tmp_path):
    path = tmp_path / "prompts.csv"
    path.write_text("body;kind;site;pair;notes\nHi;a;web;1;\n\nhi;b;web;1;\nBye;c;mail;;\n")
    columns = ["--text-column=body", "--label-column=kind", "--source-column=site"]
    return [path, *columns, "--group-column=pair", "--positive=b", "--positive=c"]


def test_the_summary_says_what_was_read(prompts):
    output = " ".join(run_command(*prompts).split())
    for fact in (
        "3 (+1 empty or title) body (as text), kind (as label)",
        "notes",
        "web 2 1 1 0",
        "Class 1 (positive): 2 row(s), labelled 'b', 'c'.",
        "training refuses: 1 (prompts.csv:4 repeats prompts.csv:2)",
    ):
        assert fact in output


def test_jsonl_prints_every_row_in_order(prompts):
    records = [json.loads(line) for line in run_command(*prompts, "--jsonl").splitlines()]
    assert [record["text"] for record in records] == ["Hi", "hi", "Bye"]
    assert records[0] == {
        "text": "Hi",
        "label": 0,
        "source": "web",
        "group": "1",
        "id": "prompts.csv:2",
    }


def test_without_data_the_example_set_is_read():
    printed = [json.loads(line) for line in run_command("--jsonl").splitlines()]
    assert printed == [to_record(example) for example in load_data()]


def test_users_text_stays_text(tmp_path):
    text = "[/bold] :smile: \x1b[2J\x9b\u202e"
    path = tmp_path / "p.jsonl"
    path.write_text(json.dumps({"text": text, "source": text, "label": text, text: 1}))
    output = run_command(path, "--positive", text)
    assert output.count(r"[/bold] :smile: \x1b[2J\x9b\u202e") == 4
    assert not set("\x1b\x9b\u202e") & set(
        output + run_command(path, "--positive", text, "--jsonl")
    )


def test_sanitizing_changes_only_invisible_characters():
    assert sanitize_text("é 猫 [b]\\\n\t\x00\ud800") == r"é 猫 [b]\\n\t\x00\ud800"


def test_an_ignored_column_is_listed_as_not_read(tmp_path):
    path = tmp_path / "p.csv"
    path.write_text("text,system,tools\nHi,Be brief.,search\n")
    assert "p.csv 1 text, system tools" in " ".join(
        run_command(path, "--ignore-column=tools").split()
    )


FILES = Path(__file__).parents[1] / "data" / "files"
EXPECTED = json.loads((FILES / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_exports_of_other_tools_are_read_or_explained(name):
    expected = EXPECTED[name]
    options = expected.get("options", [])
    if options or "error" in expected:
        with pytest.raises(InputError, match=expected.get("error") or options[0]):
            load_data(FILES / name)
        if not options:
            return
    try:
        load_data(FILES / name, skip_invalid_rows=bool(options))
    except InputError as error:
        options = shlex.split(str(error).rpartition("row(s): ")[2])
    output = run_command(FILES / name, "--jsonl", *options)
    labels = [json.loads(line)["label"] for line in output.splitlines()]
    assert labels == expected.get("labels", [None] * expected["row_count"])
    assert [word for word in expected["must_contain"] if word not in output] == []


@pytest.mark.parametrize(
    ("options", "exit_code"),
    [
        (["--source-column", "label", "--source-column=text"], 2),
        (["--rows-path", "@", "--rows-path", "@"], 2),
        (["--positive", "a", "--positive", "b"], 0),
    ],
)
def test_only_a_list_option_may_be_repeated(tmp_path, options, exit_code):
    (tmp_path / "p.csv").write_text("text,label\nHi,a\nBye,b\n")
    app = typer.Typer()
    app.command(cls=StrictCommand)(data)
    result = CliRunner().invoke(app, [str(tmp_path / "p.csv"), *options], env={"COLUMNS": "200"})
    assert result.exit_code == exit_code
    assert (f"{options[0]} takes one value" in result.output) == bool(exit_code)
