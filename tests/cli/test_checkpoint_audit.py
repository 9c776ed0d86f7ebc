import json
from pathlib import Path

import pandas as pd
from synthetic import make_marked_rows
from tiny import create_tiny_module, create_tiny_tokenizer

import probeworthy as pw


def test_only_audit_accepts_a_checkpoint_and_its_probe_is_bound_to_it(run_cli, model):
    rows = make_marked_rows(80)
    pw.train(rows[:40], model, head="mean16", layer=0, target_fpr=0.2).save("probe")
    pd.DataFrame(rows[40:]).to_csv("new.csv", index=False)
    module = create_tiny_module()
    module.model.layers[0].mlp.up_proj.weight.data *= 1.01
    module.save_pretrained("tuned")
    create_tiny_tokenizer().save_pretrained("tuned")
    status, _, err = run_cli("score", "probe", "new.csv", "--model", "tuned")
    assert (status, "up_proj" in err, "audit DATA --probe PROBE --model" in err) == (2, True, True)

    arguments = ("audit", "new.csv", "--probe", "probe", "--model", "tuned", "--out", "out")
    for options, target_fpr in ((["--target-fpr", 0.01], 0.01), ([], 0.2)):
        status, out, err = run_cli(*arguments, "--folds", 2, *options)
        assert (status, "fitted anew" in out) == (0, True), err
        assert pw.Probe.load("out/probe").threshold.target_fpr == target_fpr
    original, tuned = json.loads(Path("out/results.json").read_text())["checkpoints"]
    assert (original["outcome"], tuned["outcome"]) == ("original", "survived")
    assert tuned["threshold"]["typos"] == ["bundle", "every_second_word"]
    assert run_cli("score", "out/probe", "new.csv")[0] == 0
    assert run_cli("score", "out/probe", "new.csv", "--model", model.name)[0] == 2
    for option, value in (("--min-recall", 0), ("--layer", 0), ("--test-data", "rows.csv")):
        status, _, err = run_cli(*arguments, option, value)
        assert (status, f"does not take {option}" in err) == (2, True)
