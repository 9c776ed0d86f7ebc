"""The scorer in real Inspect evals, whose answers come from Inspect's mock model."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import inspect_ai
import pytest
from answering import make_answer_probe, make_conversation
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import (
    ChatMessageUser,
    ContentImage,
    ContentReasoning,
    ContentText,
    ModelOutput,
    ModelUsage,
    get_model,
)
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import ToolError, tool
from synthetic import WORDS
from tiny import create_tiny_module, create_tiny_tokenizer

import probeworthy as pw
from probeworthy.integrations.inspect import probe_scorer
from probeworthy.model import ModelIdentity
from probeworthy.probes.heads import Linear
from probeworthy.stats import Threshold

ANSWER = "A short answer."


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    create_tiny_module().save_pretrained(directory)
    create_tiny_tokenizer().save_pretrained(directory)
    return pw.load_model(directory, device="cpu")


@pytest.fixture(autouse=True)
def probe(model, tmp_path, monkeypatch):
    """A random probe in out/probe, which flags four of `WORDS`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    specs = (pw.ActivationSpec(1, span=None, segmentation=pw.Segmentation(("assistant",))),)
    head, rendering = Linear(model.width).requires_grad_(False), pw.Rendering()
    identity = ModelIdentity.from_model(model, rendering)
    probe = pw.Probe("linear", specs, head, Threshold(0, 0.01, 0), rendering, identity)
    logits = sorted(score.logit for score in probe.score(WORDS, model))
    probe = replace(probe, threshold=Threshold((logits[5] + logits[6]) / 2, 0.01, 0))
    probe.save("out/probe")
    return probe


def run_eval(inputs, scorer, outputs=None, **options):
    outputs = outputs or [ModelOutput.from_content("mock", ANSWER) for _ in inputs]
    for output in outputs:
        output.usage = ModelUsage()  # or else the mock model downloads a tokenizer
    task = inspect_ai.Task([Sample(value) for value in inputs], scorer=scorer, **options)
    model = get_model("mockllm/model", custom_outputs=outputs, memoize=False)
    return inspect_ai.eval(task, model, display="none")[0]


def get_results(log):
    assert log.status == "success", log.error
    return [sample.scores["probe_scorer"] for sample in log.samples]


def test_each_sample_gets_the_probes_score_and_the_eval_their_means(probe, model):
    log, expected = run_eval(WORDS, probe_scorer("out/probe")), probe.score(WORDS, model)
    assert [result.value for result in get_results(log)] == [
        {"flagged": score.flagged, "score": pytest.approx(score.score, abs=1e-4)}
        for score in expected
    ]
    means = {score.name: score.metrics["mean"].value for score in log.results.scores}
    assert means == pytest.approx(
        {"flagged": 0.4, "score": sum(s.score for s in expected) / 10}, abs=1e-4
    )


def test_a_directory_of_probes_scores_the_prompt_and_the_answer(probe, model):
    probes = {"probe": probe, "answers": make_answer_probe(model, threshold=-1e3)}
    probes["answers"].save("out/answers")
    (result,) = get_results(run_eval(["lamp"], probe_scorer("out")))
    (expected,) = pw.Monitor(probes, model).score([make_conversation("lamp", ANSWER)])
    assert (result.metadata["probe"], result.metadata["role"]) == ("answers", "assistant")
    for name, score in expected.probes.items():
        assert result.metadata["probes"][name]["logit"] == pytest.approx(score.logit, abs=1e-4)


@pytest.mark.parametrize("is_error", [False, True])
def test_a_tools_result_or_error_is_scored(probe, model, is_error):
    @tool
    def search():
        async def execute():
            """Search."""
            if is_error:
                raise ToolError("river")
            return "river"

        return execute

    call = ModelOutput.for_tool_call("mock", "search", {})
    answer = ModelOutput.from_content(
        "mock", [ContentReasoning(reasoning="Hm."), ContentText(text=ANSWER)]
    )
    scorer = probe_scorer("out/probe", trusted_roles=["user"])
    log = run_eval(["lamp"], scorer, [call, answer], solver=[use_tools(search()), generate()])
    call_id, function = call.message.tool_calls[0].id, {"name": "search", "arguments": "{}"}
    content = '{"type": "unknown", "message": "river"}' if is_error else "river"
    turns = make_conversation("lamp", call.completion)
    turns[1]["tool_calls"] = [{"id": call_id, "type": "function", "function": function}]
    turns.append({"role": "tool", "content": content, "name": "search", "tool_call_id": call_id})
    (expected,) = probe.with_trusted_roles("user").score([turns], model)
    (result,) = get_results(log)
    assert (result.metadata["message"], result.metadata["role"]) == (2, "tool")
    assert result.metadata["logit"] == pytest.approx(expected.logit, abs=1e-4)


def test_an_image_is_an_error_and_never_a_benign_score():
    message = ChatMessageUser(content=[ContentImage(image="data:image/png;base64,AAAA")])
    log = run_eval([[message]], probe_scorer("out/probe"))
    assert log.status == "error"
    assert "only text can be read" in log.error.message


def test_the_manuals_task_and_command(probe, model):
    page = (Path(__file__).parents[2] / "docs/inspect.md").read_text("utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    task = names["injections"]()
    (expected,) = probe.score([task.dataset[0].input], model)
    log = run_eval([task.dataset[0].input], task.scorer)
    assert get_results(log)[0].value["score"] == pytest.approx(expected.score, abs=1e-4)

    path = run_eval([task.dataset[0].input], None).location
    arguments = (
        re.search(r"^inspect (score .*)", page, re.MULTILINE)[1].replace("LOG", path).split()
    )
    command = [Path(sys.executable).with_name("inspect"), *arguments]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
    assert get_results(read_eval_log(path))[0].value["score"] == pytest.approx(
        expected.score, abs=1e-4
    )
