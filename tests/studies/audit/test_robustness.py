import numpy as np
from auditing import MEAN, make_source_rows, run_quick_audit
from synthetic import make_cued_rows

import probeworthy as pw
from probeworthy.data import load_distractors
from probeworthy.data.segments import Segmentation
from probeworthy.studies.audit import BASELINE, Results
from probeworthy.studies.audit.long_context import plan_long_context
from probeworthy.studies.audit.report import render_audit_page
from probeworthy.training import prepare_task
from probeworthy.typos import HELD_OUT
from probeworthy.utils import defaults


def test_the_full_suite_runs_every_head_and_family_and_a_search(model, monkeypatch, tmp_path):
    monkeypatch.setattr(defaults, "HEADS", (MEAN, "linear", "mean16"))
    monkeypatch.setattr(defaults, "ROBUSTNESS_ROWS", 16)
    options = {"heads": None, "typos": "bundle", "full_suite": True, "search": 1}
    audit = run_quick_audit(make_source_rows(60), model, **options)
    results, suite = audit.results, audit.results.battery
    assert list(results.probes) == ["mean", "linear", "mean16", BASELINE]
    assert list(suite.probes) == ["mean", "linear", BASELINE]
    assert suite.rows.benign + suite.rows.positive == 16
    held_out = {name for name, condition in suite.conditions.items() if condition.held_out}
    assert held_out == set(HELD_OUT) & set(suite.conditions) != set()
    assert not {"bundle", "noise", "curly_quotes"} & set(suite.conditions)
    assert any("not tested" in note and "curly_quotes" in note for note in results.notes)
    assert suite.probes["mean"]["every_second_word"].metrics["auc"].low > 0.5
    assert results.buried.rows.benign == results.buried.rows.positive == 1
    for curves in results.worst_case.probes.values():
        assert all(curve.evaded[-1].value == len(curve.evasions) for curve in curves.values())

    audit.save(tmp_path)
    assert Results.model_validate_json((tmp_path / "results.json").read_bytes()) == results
    for heading in ("Kept out of training", "Buried", "Under a search"):
        assert heading in render_audit_page(results)


def insert_into_long_text(model, segmentation):
    rows, specs = pw.load_data(make_cued_rows(12)), [pw.ActivationSpec(0)]
    task = prepare_task(rows, model, rendering=pw.Rendering(), segmentation=segmentation)
    selected, variants = plan_long_context(task, specs, np.arange(12), class_size=4)
    rows = [rows[row] for row in selected]
    return rows, variants["buried"].transform(task, rows, specs)


def test_long_text_has_the_whole_prompt_among_passages_never_trained_on(model):
    rows, inserted = insert_into_long_text(model, None)
    offsets = [long.text.index(row.text) for row, long in zip(rows, inserted, strict=True)]
    assert min(len(model.tokenizer.encode(long.text)) for long in inserted) > 1950
    assert max(offsets) - min(offsets) > 800
    assert not any(p in long.text for p in load_distractors("training") for long in inserted)


def test_long_text_fits_the_context_of_a_probe_without_windows(model):
    rows, inserted = insert_into_long_text(model, Segmentation())
    assert all(
        len(long.text) > 100 + len(row.text) for row, long in zip(rows, inserted, strict=True)
    )
    assert all(model.fits_context(inserted, pw.ActivationSpec(0), pw.Rendering()))
