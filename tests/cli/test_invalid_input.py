"""Each kind of invalid input, in each command that can receive it."""

import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from synthetic import make_contrast_rows
from tiny import create_tiny_module, create_tiny_tokenizer

import probeworthy as pw
from probeworthy.cli import main

PROBE_COMMANDS = [
    "score probe DATA",
    "calibrate probe DATA --label-column zero",
    "select-samples probe DATA",
    "compare probe probe DATA",
    "audit DATA --probe probe",
    "suppress DATA --target probe",
]
SERVE = "serve probe --port 0"
LAYER_COMMANDS = ["audit DATA", "train DATA", "trace DATA", "suppress DATA", "export DATA"]
RECIPE = "reproduce geometry --data DATA"


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory, model_directory):
    directory = tmp_path_factory.mktemp("mistakes")
    rows = pd.DataFrame(make_contrast_rows()).assign(zero=0)
    rows.to_csv(directory / "rows.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(directory / "cache"))
        pw.train(rows, model_directory, head="linear", segmentation=pw.Segmentation()).save(
            directory / "probe"
        )
    rows.loc[len(rows) - 1, "text"] = "far too long " * 50
    rows.to_csv(directory / "long.csv", index=False)
    shutil.copytree(model_directory, directory / "model")
    create_tiny_module(seed=1).save_pretrained(directory / "other")
    create_tiny_tokenizer().save_pretrained(directory / "other")
    return directory


@pytest.fixture
def get_error(input_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(input_directory, tmp_path / "work"))

    def get_error(command, data="rows.csv", model="model"):
        arguments = [*command.replace("DATA", data).split(), "--model", model]
        monkeypatch.setattr(sys, "argv", ["probeworthy", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capsys.readouterr()
        assert (exit_info.value.code, out) == (2, "")
        assert not list(tmp_path.glob("cache/**/*.safetensors"))
        assert not list(tmp_path.glob("cache/probeworthy/**/*.json"))
        (error,) = (line for line in err.splitlines() if line.startswith("Error: "))
        assert err.endswith(error + "\n")
        return error

    return get_error


@pytest.mark.parametrize("command", [*LAYER_COMMANDS, *PROBE_COMMANDS, SERVE, RECIPE])
def test_an_unknown_model(get_error, command):
    assert "no model directory './absent'" in get_error(command, model="./absent")


@pytest.mark.parametrize("command", LAYER_COMMANDS)
@pytest.mark.parametrize("layer", [4, -1])
def test_a_layer_out_of_range(get_error, command, layer):
    assert "this model has 0 to 3" in get_error(f"{command} --layer {layer}")


@pytest.mark.parametrize("command", [*LAYER_COMMANDS, *PROBE_COMMANDS])
def test_a_prompt_beyond_the_context(get_error, command):
    if command in ("audit DATA", "train DATA"):  # by default these read long turns in windows
        command += " --with-history"
    assert "context is 512" in get_error(command, data="long.csv")


@pytest.mark.parametrize("command", [*PROBE_COMMANDS, SERVE])
def test_a_probe_of_another_model(get_error, command):
    if command.startswith("audit"):  # it measures other weights, but never gates on them
        command += " --min-recall 0.5"
    assert "another set of weights" in get_error(command, data="long.csv", model="other")


@pytest.mark.parametrize("command", [*PROBE_COMMANDS, SERVE])
@pytest.mark.parametrize("file", ["probe.json", "probe.safetensors"])
def test_a_damaged_probe(get_error, command, file):
    Path("probe", file).write_bytes(Path("probe", file).read_bytes()[:50])
    assert f"{file} is damaged" in get_error(command)


@pytest.mark.parametrize(
    ("command", "package", "extra"),
    [
        ("audit DATA --workers 2", "distributed", "cluster"),
        ("export DATA --workers 2", "cryptography", "cluster"),
        ("suppress DATA --sae release:name", "sae_lens", "sae"),
        ("trace DATA --judge name --judge-url unused", "openai", "judge"),
        ("train hf://a/b", "datasets", "hub"),
    ],
)
def test_a_missing_extra(get_error, monkeypatch, command, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    assert f"pip install 'probeworthy[{extra}]'" in get_error(command)
