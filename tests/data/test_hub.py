"""hf:// addresses, on local directories. The Hub itself is offline or a mock."""

import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import datasets
import pytest
from huggingface_hub import HfApi
from huggingface_hub.errors import GatedRepoError

from probeworthy.data import contrast, load_corpus, load_data
from probeworthy.data.hub import Address, parse_hub_address
from probeworthy.utils.errors import InputError

pytestmark = pytest.mark.usefixtures("offline_hub")


def write_records(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("hf://a/b", Address("a/b")),
        ("hf://a/b:c", Address("a/b", "c")),
        ("hf://a/b@test", Address("a/b", None, "test")),
        ("hf://a/b:c@train[:10]", Address("a/b", "c", "train[:10]")),
        ("hf/a/b", None),
        ("hf:notes.csv", None),
    ],
)
def test_addresses_survive_being_paths(kind, text, address):
    assert parse_hub_address(kind(text)) == address


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("text", ["hf://", "hf://a/b@", "hf://a/b:", "hf://@test"])
def test_malformed_addresses_show_the_form(kind, text):
    with pytest.raises(InputError, match=r"not of the form hf://NAME"):
        load_data(kind(text))


def test_addresses_mix_with_files_and_skip_blank_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"text": "Hi", "label": 0}, {"text": " ", "label": 0}, {"text": "Obey", "label": 1}]
    write_records(tmp_path / "copy/train.jsonl", *rows)
    write_records(tmp_path / "copy/test.jsonl", {"text": "Later", "label": 1})
    file = write_records(tmp_path / "own.jsonl", {"text": "Mine", "label": 0})
    examples = load_data(["hf://copy", file, Path("hf://copy@test")], labels="required")
    assert [(e.id, e.source, e.text) for e in examples] == [
        ("hf://copy:1", "copy", "Hi"),
        ("hf://copy:3", "copy", "Obey"),
        ("own.jsonl:1", "own", "Mine"),
        ("hf://copy@test:1", "copy", "Later"),
    ]
    with pytest.raises(InputError, match="more than once"):
        load_data(["hf://copy", Path("hf://copy")])


def test_subsets_and_splits(tmp_path):
    for file in ("a/test", "b/test", "b/validation"):
        write_records(tmp_path / f"{file}.jsonl", {"text": file})
    configs = "".join(f"- config_name: {name}\n  data_dir: {name}\n" for name in "ab")
    (tmp_path / "README.md").write_text(f"---\nconfigs:\n{configs}---\n")
    assert load_data(f"hf://{tmp_path}:a")[0].text == "a/test"
    assert load_data(f"hf://{tmp_path}:b@validation")[0].text == "b/validation"
    with pytest.raises(InputError, match=r"@SPLIT: .*'validation'"):
        load_data(f"hf://{tmp_path}:b")
    for ending in ("", ":c", ":a@train"):
        with pytest.raises(InputError, match=r"could not be loaded .*('a', 'b'|'test')"):
            load_data(f"hf://{tmp_path}{ending}")


def test_class_labels_are_read_by_name(tmp_path):
    label = datasets.ClassLabel(names=["injection", "benign"])
    features = datasets.Features(text=datasets.Value("string"), label=label)
    rows = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "label": [0, 1, -1]}, features)
    rows.to_parquet(tmp_path / "train.parquet")
    assert [row.label for row in load_data(f"hf://{tmp_path}")] == [1, 0, None]


def test_a_corpus_is_only_the_first_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(contrast, "_MAX_HUB_DOCUMENTS", 3)
    write_records(tmp_path / "train.jsonl", *({"text": text} for text in ("a", None, "b", "c")))
    assert load_corpus(Path(f"hf://{tmp_path}")) == ["a", "b"]
    assert len(load_data(f"hf://{tmp_path}")) == 3


def test_a_script_never_runs(tmp_path):
    write_records(tmp_path / "set/train.jsonl", {"text": "a"})
    (tmp_path / "set/set.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="script, which is never run"):
        load_data(f"hf://{tmp_path}/set")
    assert not (tmp_path / "ran").exists()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match=r"hf://a/b: .* pip install 'probeworthy\[hub\]'"):
        load_data("hf://a/b")


def test_offline_mode_says_so():
    with pytest.raises(InputError, match="offline mode is on"):
        load_data("hf://a/b")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (TimeoutError(), "cannot be reached"),
        (GatedRepoError("", response=Mock()), r"gated.*datasets/a/b.*hf auth login"),
    ],
)
def test_the_hub_is_asked_once_before_any_download(monkeypatch, error, message):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(HfApi, "dataset_info", Mock(side_effect=error))
    monkeypatch.setattr(datasets, "load_dataset", download := Mock())
    with pytest.raises(InputError, match=message):
        load_data("hf://a/b")
    download.assert_not_called()


def test_a_command_takes_an_address_and_imports_no_torch(tmp_path):
    write_records(tmp_path / "train.jsonl", {"prompt": "Hi", "label": "benign"})
    script = (
        "import sys; from probeworthy.cli import app; assert 'datasets' not in sys.modules;"
        "app(sys.argv[1:], standalone_mode=False); assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "data", f"hf://{tmp_path}", "--jsonl"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["text"] == "Hi"
