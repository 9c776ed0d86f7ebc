import json
import re
import shlex
from pathlib import Path

import pandas as pd
from synthetic import MARKER, make_marked_rows

PAGE = Path(__file__).parents[2] / "docs/improve.md"


def list_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)


def fill_in_labels(path):
    rows = pd.read_csv(path)
    rows.assign(label=rows["text"].str.endswith(MARKER).astype(int)).to_csv(path, index=False)


def test_the_commands_of_the_improvement_loop(run_cli, model_directory):
    rows = pd.DataFrame(make_marked_rows(220))
    rows.loc[0, "label"] = 1  # a wrong label, for step 2
    rows[:60].to_csv("prompts.csv", index=False)
    rows[60:100].to_csv("test.csv", index=False)
    rows[100:][["text"]].to_csv("traffic.csv", index=False)
    commands = [shlex.split(block)[1:] for block in list_code_blocks("sh")]
    assert [command[0] for command in commands] == ["audit", "select-samples", "audit", "compare"]
    small_audit = ("--model", model_directory, "--head", "mean16", "--layer", 0, "--folds", 2)

    assert run_cli(*commands[0], *small_audit)[0] == 0
    fill_in_labels("v1/rows.csv")
    assert run_cli(*commands[1])[0] == 0
    fill_in_labels("samples.csv")
    assert run_cli(*commands[2], *small_audit)[0] == 0
    audited = pd.read_csv("v2/rows.csv")
    assert len(audited) == 160
    assert list(audited["label"]) == list(audited["text"].str.endswith(MARKER))
    assert run_cli(*commands[3])[0] == 0
    results = json.loads(Path("comparison/results.json").read_text())
    assert (results["overall"]["recall"]["rows"], results["overall"]["recall"]["new"]) == (20, 1)

    (code,) = list_code_blocks("python")
    exec(code, {})
    assert len(pd.read_csv("more_samples.csv")) == 20
