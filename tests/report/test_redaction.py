"""Whatever field a prompt ends up in, results without quotes must not hold it."""

import json

import pytest
from pydantic import BaseModel
from rich.console import Console
from synthetic import make_contrast_rows, make_cued_rows

import probeworthy as pw
from probeworthy.report.redaction import without_quotes
from probeworthy.studies.audit.report import render_audit_page, render_audit_summary
from probeworthy.studies.suppress.report import render_suppression_page, render_suppression_summary
from probeworthy.studies.trace.report import render_trace_page, render_trace_summary

MARKER = "§"  # no typo changes it
RENDERING = pw.Rendering(system=MARKER)


class Echo:
    name = "echo"

    def __call__(self, questions):
        return [f"Yes {MARKER}"] * len(questions)


def mark_rows(rows):
    return [{**row, "text": f"{MARKER} {row['text']}"} for row in rows]


def run_audit(model):
    rows = mark_rows(make_cued_rows(60))
    study = pw.audit(rows, model, heads="linear", folds=2, search=1, rendering=RENDERING)
    return study, render_audit_page, render_audit_summary


def run_trace(model):
    rows = [{"text": row["text"].replace(" ", f" {MARKER} ")} for row in make_cued_rows(2)]
    study = pw.trace(rows, model, judge=Echo(), answer_tokens=2, rendering=RENDERING)
    return study, render_trace_page, render_trace_summary


def run_suppression(model):
    sizes = {"length": 4, "steps": 4, "batch": 4, "seeds": 1, "bodies": 1, "windows": 20}
    study = pw.suppress(mark_rows(make_contrast_rows()), model, target="subspace", rank=2, **sizes)
    return study, render_suppression_page, render_suppression_summary


def list_leaves(value, key=None):
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else ((key, v) for v in value):
            yield from list_leaves(item, name)
    else:
        yield key, value


def list_figures(results):
    dropped = ("tokens", "activations", "base_activations")
    leaves = list_leaves(results.model_dump(mode="json"))
    return [leaf for leaf in leaves if not isinstance(leaf[1], str) and leaf[0] not in dropped]


@pytest.mark.parametrize("run_study", [run_audit, run_trace, run_suppression])
def test_without_quotes_no_prompt_is_left_and_every_figure_is(run_study, model, tmp_path):
    study, render_page, render_summary = run_study(model)
    study.without_quotes().without_quotes().save(tmp_path)
    assert MARKER in study.results.model_dump_json()
    assert "results.json quote prompts" in render_page(study.results)

    saved, report = ((tmp_path / n).read_text("utf-8") for n in ("results.json", "report.html"))
    reopened = type(study.results).model_validate_json(saved)
    console = Console(width=300)
    with console.capture() as terminal:
        console.print(render_summary(reopened))
    assert not [p for p in tmp_path.glob("*.csv") if MARKER in p.read_text("utf-8")]
    for output in (saved, report, terminal.get()):
        assert MARKER not in output
        assert output.count("Written without quotes") == 1
    assert "quote prompts" not in report
    assert render_page(reopened) == report
    assert list_figures(reopened) == list_figures(study.results)
    unmarked = ("text", "tokens", "answers", "activations")  # what a model or a search wrote
    assert not [leaf for leaf in list_leaves(json.loads(saved)) if leaf[0] in unmarked and leaf[1]]


def test_template_options_keep_only_their_switches():
    class Results(BaseModel):
        rendering: pw.Rendering
        notes: list[str] = []

    rendering = pw.Rendering(template_options={"documents": [MARKER], "enable_thinking": False})
    redacted = without_quotes(Results(rendering=rendering)).rendering
    assert redacted.template_options == {"documents": "(left out)", "enable_thinking": False}
