"""A command that runs the model gives one result, however its input file was saved."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from safetensors.numpy import load_file
from synthetic import make_cued_rows

WRITERS = {
    "clean": lambda frame: frame.to_csv("data.csv", index=False),
    "bom": lambda frame: frame.to_csv(
        "data.csv", index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "utf_16": lambda frame: frame.to_csv(
        "data.csv", index=False, sep="\t", encoding="utf-16", lineterminator="\r\n"
    ),
}


def read_outputs(directory):
    """Return the tensors, thresholds and measurements under `directory`, by file and key."""
    outputs = {
        (path, name): tensor.tolist()
        for path in directory.rglob("*.safetensors")
        for name, tensor in load_file(path).items()
    }
    for path in [*directory.rglob("results.json"), *directory.rglob("probe.json")]:
        document = json.loads(path.read_text())
        outputs |= {(path, key): document.get(key) for key in ("threshold", "probes", "decay")}
    return outputs


@pytest.mark.parametrize(
    "command",
    [
        "train data.csv --head linear --model {model} --out out",
        "audit data.csv --head linear --folds 2 --battery 0 --model {model} --out out",
        "export data.csv --layer 0 --model {model} --out out",
        "trace data.csv --prompts 4 --model {model} --out out",
        "calibrate out/probe data.csv --force",
        "score out/probe data.csv",
    ],
    ids=lambda command: command.split()[0],
)
def test_encoding_and_delimiter_do_not_change_the_result(run_cli, model_directory, command):
    frame = pd.DataFrame(make_cued_rows(45))
    frame["text"] += " Café; à bientôt."
    if command.startswith("calibrate"):
        frame = frame[["text"]].assign(source="traffic")
    run_cli("train", "rows.csv", "--head", "linear", "--model", model_directory, "--out", "base")
    results = []
    for write_file in WRITERS.values():
        write_file(frame)
        shutil.rmtree("out", ignore_errors=True)
        if "out/probe" in command:
            shutil.copytree("base", "out")
        status, stdout, stderr = run_cli(*command.format(model=model_directory).split())
        assert status == 0, stderr
        results.append(stdout if command.startswith("score") else read_outputs(Path("out")))
    assert results[0]
    assert results[1:] == [results[0]] * 2
