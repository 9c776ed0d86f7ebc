import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from synthetic import make_cued_rows
from tiny import get_blocks
from typer.testing import CliRunner

import probeworthy as pw
from probeworthy.cli import app
from probeworthy.probes import bulk
from probeworthy.utils.cache import list_cache_entries


def test_scores_in_chunks_but_validates_every_row_first(model, tmp_path, monkeypatch):
    probe = pw.train(make_cued_rows(45), model, head="linear", segmentation=pw.Segmentation())
    probe.save(tmp_path)
    texts, rows = [row["text"] for row in make_cued_rows(45)], tmp_path / "rows.txt"
    monkeypatch.setattr(bulk, "_CHUNK_CHARACTERS", 300)

    def score_texts(texts):
        rows.write_text("\n".join(texts))
        return CliRunner().invoke(app, ["score", str(tmp_path), str(rows)])

    printed = [json.loads(line)["logit"] for line in score_texts(texts).stdout.splitlines()]
    assert printed == pytest.approx([score.logit for score in probe.score(texts, model)], abs=1e-3)
    rejected = score_texts([*texts, "x" * 600])
    assert "Nothing is truncated" in str(rejected.exception)
    assert not rejected.stdout


@pytest.mark.parametrize("change", ["nothing", "text", "weights", "threshold", "hook"])
def test_checkpoints_are_reused_only_by_the_same_job(model, monkeypatch, capsys, change):
    probe, rows = (
        pw.train(make_cued_rows(30), model, head="linear"),
        pw.load_data(make_cued_rows(30)),
    )
    monkeypatch.setattr(bulk, "_CHUNK_CHARACTERS", 300)
    _, before = next(bulk.score_in_chunks([probe], model, rows))
    assert re.search(r"Scoring about [\d,]+ tokens .* about 0:00:\d\d", capsys.readouterr().err)
    assert [entry.kind for entry in list_cache_entries()] == ["activations", "scores"]
    match change:
        case "text":
            rows[0] = rows[0].with_texts([rows[0].text[::-1]])
        case "weights":
            probe.head.readout.bias += 1
        case "threshold":
            probe = replace(probe, threshold=replace(probe.threshold, logit=-1e9))
        case "hook":
            get_blocks(model.module)[0].mlp.register_forward_hook(lambda _, args, out: 2 * out)
    monkeypatch.setattr(bulk, "score_examples", lambda *_, **__: [])
    assert next(bulk.score_in_chunks([probe], model, rows))[1] == before * (change == "nothing")


def test_a_score_names_its_turn_and_trusted_roles_are_skipped(run_cli, model):
    probe = pw.train("rows.csv", model, head="linear")
    probe.save("probe")
    texts = [row["text"] for row in make_cued_rows(9)]
    logits = [score.logit for score in probe.score(texts, model)]
    lowest, highest = texts[np.argmin(logits)], texts[np.argmax(logits)]
    turns = [("user", lowest), ("assistant", highest), ("user", lowest)]
    messages = [{"role": role, "content": text} for role, text in turns]
    Path("chat.jsonl").write_text(json.dumps({"messages": messages}))
    record = json.loads(run_cli("score", "probe", "chat.jsonl")[1])
    assert (record["message"], record["role"]) == (1, "assistant")
    assert record["logit"] == pytest.approx(max(logits), abs=1e-3)
    record = json.loads(run_cli("score", "probe", "chat.jsonl", "--trusted-role", "assistant")[1])
    assert (record["role"], record["logit"]) == ("user", pytest.approx(min(logits), abs=1e-3))
