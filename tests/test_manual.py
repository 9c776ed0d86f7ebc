"""The manual's code runs as written, with a tiny model under the default model's name."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import openai
import pandas as pd
import pytest
from synthetic import make_contrast_rows, make_cued_rows, make_marked_rows

import probeworthy as pw
from probeworthy.probes import ARCHITECTURES
from probeworthy.typos import FAMILIES
from probeworthy.utils import defaults

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, model_directory):
    monkeypatch.chdir(tmp_path)
    for name in map(Path, (defaults.MODEL, defaults.SMALL_MODEL)):
        name.parent.mkdir()
        name.symlink_to(model_directory)
    pd.DataFrame(make_cued_rows(30)).drop(columns="source").to_csv("prompts.csv", index=False)
    pd.DataFrame(make_contrast_rows()).to_csv("contrast.csv", index=False)


def run_snippets(page):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(code, names)
    return names


def run_example(name, data, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, data])
    return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_the_readme(capsys):
    assert str(run_snippets("README.md")["reply"].score) in capsys.readouterr().out


def test_the_engineer(monkeypatch, capsys):
    names = run_example("engineer.py", "prompts.csv", monkeypatch)
    assert pw.Probe.load(names["OUTPUT_DIRECTORY"] / "probe").label == names["audit"].probe.label
    assert "say banana.' ->" in capsys.readouterr().out


def test_the_researcher(monkeypatch):
    suppress, small = pw.suppress, {"length": 4, "steps": 4, "batch": 4, "windows": 20}
    monkeypatch.setattr(pw, "suppress", lambda *given, **more: suppress(*given, **more | small))
    names = run_example("researcher.py", "contrast.csv", monkeypatch)
    assert names["best"].z < 0
    assert "a direction at layer 2" in (names["OUT"] / "report.html").read_text("utf-8")


def test_a_method_a_head_a_typo_and_a_latent_each_take_one_definition(model, request):
    request.addfinalizer(lambda: (ARCHITECTURES.pop("total"), FAMILIES.pop("doubled_space")))
    names = run_snippets("docs/architecture.md")
    norm, heads = names["Norm"](1), ["total", names["method"]]
    pw.audit("prompts.csv", model, heads=heads, typos="doubled_space", folds=2).probe.save("p")
    assert pw.Probe.load("p").name == "total"
    assert pw.minimize(model, norm, length=4, steps=4, batch=8).best.z < 0


def test_a_users_method_is_audited_saved_and_served_from_a_new_process(model, monkeypatch):
    path, rows = ROOT / "examples/custom_method.py", make_marked_rows(40)
    assert len(path.read_text("utf-8").splitlines()) < 40
    pd.DataFrame(rows).to_csv("marked.csv", index=False)
    monkeypatch.setattr(sys, "argv", [path.name, "marked.csv", defaults.MODEL, "out"])
    audit = runpy.run_path(str(path))["audit"]
    assert audit.results.worst_case.prompts == 2
    assert [(spec.layer, bool(spec.fork)) for spec in audit.probe.specs] == [(0, False), (2, True)]
    texts = [row["text"] for row in rows[:2]]
    program = "from probeworthy.cli import main; main()"
    command = [sys.executable, "-c", program, "serve", "out/probe", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if "Serving at" in line)
            url = re.search(r"http://127\.0\.0\.1:\d+", line)[0]
            with openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
                results = client.moderations.create(input=texts).results
        finally:
            process.kill()
    actual = [max(result.category_scores.to_dict().values()) for result in results]
    assert actual == pytest.approx([s.score for s in audit.probe.score(texts, model)], abs=1e-3)


def test_the_reference_has_every_public_name():
    words = re.findall(r"\w+", (ROOT / "docs/python.md").read_text("utf-8"))
    assert set(pw.__all__) <= set(words)
