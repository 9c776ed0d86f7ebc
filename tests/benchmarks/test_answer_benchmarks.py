"""The benchmarks of probes on answers run at a toy size. No time is asserted."""

import json

import planting
import pytest
import streaming
from answering import make_answer_probe, make_answer_rows


@pytest.fixture
def arguments(model, model_directory, tmp_path):
    make_answer_probe(model, threshold=-1e6).save(tmp_path / "probe")
    return ["--model", str(model_directory), "--probe", str(tmp_path / "probe"), "--repeats", "1"]


def test_watched_and_unwatched_answers_agree(arguments, capsys):
    streaming.main([*arguments, "--tokens", "4", "--batches", "2"])
    assert "| 2 | 4 |" in capsys.readouterr().out


def test_a_probe_that_flags_everything_leaks_no_planted_token(arguments, tmp_path, capsys):
    path = tmp_path / "rows.jsonl"
    path.write_text("\n".join(map(json.dumps, make_answer_rows(4))))
    options = ["--data", str(path), "--sentences", str(path), "--lengths", "1", "100"]
    planting.main([*arguments, *options])
    assert "| 1 to 99 | 4 of 4 | late | 4 of 4 | 0 | 0 |" in capsys.readouterr().out
