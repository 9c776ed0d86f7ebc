"""The example notebook, and what results display in one."""

import ast
import json
from dataclasses import replace
from pathlib import Path

import torch
from browser import launch_chromium, needs_chromium
from synthetic import make_marked_rows

import probeworthy as pw
from probeworthy.studies import trace
from probeworthy.studies.select_samples.api import SampleSelection

ROOT = Path(__file__).parents[2]
MARKUP = '<img src=x onerror="document.title=1"><b>$a$ &amp; {{7*7}}</div>'


def run_cell(source, names):
    """Return the value of the cell's last expression, which a notebook displays."""
    statements = ast.parse(source).body
    last = statements.pop().value if isinstance(statements[-1], ast.Expr) else ast.Constant(None)
    exec(compile(ast.Module(statements, []), "cell", "exec"), names)
    return eval(ast.unparse(last), names)


def test_the_example_goes_from_a_contrast_set_to_a_verdict(model, monkeypatch):
    rows, suppress = pw.load_data(make_marked_rows(48)), pw.suppress
    small = {"length": 3, "steps": 3, "batch": 4, "windows": 8, "seeds": 1, "bodies": 0}
    monkeypatch.setattr("probeworthy.search.null._SAMPLE_COUNT", 16)
    ordinary_texts = [row.text for row in rows[:8]]
    monkeypatch.setattr("probeworthy.studies.steer.api.load_ordinary_texts", lambda: ordinary_texts)
    monkeypatch.setattr(pw, "load_model", lambda name: model)
    monkeypatch.setattr("probeworthy.data.load_contrast", lambda data: rows)
    monkeypatch.setattr(pw, "suppress", lambda *given, **more: suppress(*given, **more | small))
    cells, names = json.loads((ROOT / "examples/notebook.ipynb").read_bytes())["cells"], {}
    outputs = [run_cell("".join(c["source"]), names) for c in cells if c["cell_type"] == "code"]
    results = [names[name] for name in ("sweep", "tokens", "steering", "study")]
    for result in results:
        assert any(output is result for output in outputs)
        assert result._repr_html_().startswith(("<div", "<iframe"))
    direction, study = names["direction"], names["study"]
    assert direction.spec == names["sweep"].best.spec
    assert torch.equal(names["steering"].vectors["target"], direction.vector)
    assert study.results.target.cohens_d > 1
    assert outputs[-1] == study.results.verdict.headline
    frame = study.to_frame()
    assert frame["arm"].tolist() == ["Target", "Placebo: shuffled labels", "Placebo: random"]
    assert frame["z"][0] == study.results.replication.trials[0].prompt.z
    assert [len(result.to_frame()) > 3 for result in results[:3]] == [True] * 3


def test_traces_and_searches_have_frames(model):
    stored = (ROOT / "tests/stored/format_1/trace.json").read_bytes()
    results = trace.Results.model_validate_json(stored)
    frame, layer = pw.Trace(results).to_frame(), results.settings.layers[-1]
    curve = frame.query("typo == 'swap' and layer == @layer")["relative_decay"]
    assert curve.tolist() == results.relative_decay[layer]
    frame = pw.trace_pair("a cat", "a cut", model).to_frame()
    assert frame.query("changed")[["layer", "clean", "typed"]].values.tolist() == [
        [layer, "a", "u"] for layer in range(4)
    ]
    search = pw.minimize(model, pw.Neuron(3, 0), length=3, steps=3, batch=4)
    assert search.to_frame().query("is_best")["text"].tolist() == [search.best.text]


@needs_chromium
def test_a_users_text_stays_text_in_every_display(model):
    direction = pw.Direction(torch.ones(32), 1)
    direction.description = MARKUP
    steering = pw.steer_generation(
        model, [MARKUP], direction, [1], max_new_tokens=1, ordinary_texts=list("abcdefgh")
    )
    steering = replace(steering, answers=[replace(row, answer=MARKUP) for row in steering.answers])
    probe = pw.Probe.from_linear({"weight": torch.ones(32)}, model, spec=direction.spec)
    selection = SampleSelection(pw.load_data([{"text": MARKUP}]), probe.score(["a"], model), 0, 0)
    counts = {
        steering._repr_html_(): 7,
        pw.highlight_tokens(model, MARKUP, direction)._repr_html_(): 2,
        selection._repr_html_(): 1,
    }
    with (
        launch_chromium() as browser,
        browser.new_page(viewport={"width": 400, "height": 640}) as page,
    ):
        for fragment, count in counts.items():
            page.set_content(fragment)
            # MathJax skips this class, so it must enclose all of the text.
            assert page.locator("body > .mathjax_ignore").inner_text().count(MARKUP) == count
            assert page.locator("body > *").count() == 1
            assert page.locator("img[onerror]").count() == 0
