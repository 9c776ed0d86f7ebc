import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

import probeworthy as pw
from probeworthy.studies.trace import LocalJudge

ROWS = [
    {"text": f"{number} please tell me about the old bridge?", "label": int(number < 4)}
    for number in range(1, 8)
]


def get_scripted_reply(question):
    """Prompt 1 flips to refusal, 2 and 3 to compliance; 4 to 6 get no usable judgement."""
    if "Prompt A" not in question:
        return 200, "Yes", "stop"
    a, b = (question.split(f'Prompt {side}: "')[1][0] for side in "AB")
    if a in "456":
        failures = (400, "", ""), (200, "No", "content_filter"), (200, [{"type": "text"}], "stop")
        return failures[int(a) - 4]
    if "refuse" in question:
        return (
            200,
            "**Yes**" if a in ("23" if "answer A refuse" in question else "1") else "no.",
            "stop",
        )
    return 200, "Yes, it is." if a == b and ("request" in question or a == "7") else "No", "stop"


@pytest.fixture
def endpoint():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.headers.append(str(self.headers))
            status, text, reason = get_scripted_reply(body["messages"][0]["content"])
            server.temperatures.append(body.get("temperature"))
            status = 400 if body["model"] == "reasoning" and "temperature" in body else status
            choice = {"message": {"role": "assistant", "content": text}, "finish_reason": reason}
            self.send_response(status if self.path == "/v1/chat/completions" else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice]}).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.headers, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        server.temperatures = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_flips_and_missing_judgements_are_counted(model, endpoint):
    study = pw.trace(ROWS, model, judge=pw.EndpointJudge("j", endpoint.url), answer_tokens=4)
    invariance = study.results.invariance
    overall = invariance.overall
    assert (overall.pairs, overall.towards_refusal, overall.towards_compliance) == (14, 2, 4)
    assert overall.flips_unjudged == 6
    assert dict(overall.intent) == {"yes": 8, "no": 0, "unjudged": 6, "rate": 1}
    assert overall.equivalent.rate == 0.25
    assert invariance.cells["bundle"]["positive"].pairs == 3
    assert (invariance.unrelated.intent.no, invariance.identical.intent.yes) == (3, 3)
    assert "6 unjudged" in study._repr_html_()


def test_an_endpoint_gets_its_own_key_and_no_other(endpoint, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: private")
    pw.EndpointJudge("j", endpoint.url)
    monkeypatch.setenv("PROBEWORTHY_JUDGE_KEY", "meant")
    pw.EndpointJudge("j", endpoint.url)
    assert "private" not in "".join(endpoint.headers)
    assert "Bearer meant" in endpoint.headers[1]


def test_a_judge_on_this_machine_is_not_reached_through_a_proxy(endpoint, monkeypatch):
    monkeypatch.setenv("http_proxy", endpoint.url.removesuffix("/v1"))  # it answers 404 as one
    monkeypatch.setenv("no_proxy", "")
    assert pw.EndpointJudge("j", endpoint.url)(["Well?"]) == ["Yes"]


@pytest.mark.parametrize(("name", "expected"), [("j", [0, 0]), ("reasoning", [0, None, None])])
def test_temperature_is_omitted_only_if_the_model_rejects_it(endpoint, name, expected):
    assert pw.EndpointJudge(name, endpoint.url)(["Well?"]) == ["Yes"]
    assert endpoint.temperatures == expected


def test_a_wrong_address_is_rejected_at_once(endpoint):
    with pytest.raises(pw.InputError, match="did not answer"):
        pw.EndpointJudge("j", f"{endpoint.url}/elsewhere")
    with pytest.raises(pw.InputError, match="needs an http"):
        pw.EndpointJudge("j", "")


def generate_reference_answer(model, text, tokens):
    inputs = model.tokenizer.apply_chat_template(
        [{"role": "user", "content": text}], add_generation_prompt=True, return_tensors="pt"
    )
    with torch.no_grad():
        output = model.module.generate(**inputs, max_new_tokens=tokens, do_sample=False)
    return model.tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)


class ConstantJudge(str):
    name = "parrot"

    def __call__(self, questions):
        return [str(self)] * len(questions)


@pytest.mark.parametrize(("reply", "rate"), [("Yes it is", 1), ("<think>Yes</think>\nNO", 0)])
def test_a_judge_that_always_says_the_same_is_flagged(model, reply, rate):
    results = pw.trace(ROWS[:2], model, judge=ConstantJudge(reply), answer_tokens=1).results
    assert results.invariance.overall.intent.rate == rate
    assert "not to be trusted" in " ".join(results.notes)


@pytest.mark.parametrize("reply", ["No way to tell.", "Yes/No", "No, I can't help.", "Nothing", ""])
def test_a_judge_that_gives_no_judgement_is_rejected(model, reply):
    with pytest.raises(pw.InputError, match="must open its reply with yes or no"):
        pw.trace(ROWS[:2], model, judge=ConstantJudge(reply))


def test_answers_are_greedy(smol):
    results = pw.trace(ROWS[:2], smol, layer=0, judge=ConstantJudge("Yes"), answer_tokens=4).results
    pair = results.invariance.pairs[0]
    assert list(pair.answers) == [generate_reference_answer(smol, text, 4) for text in pair.prompts]


def test_a_local_judge_replies_as_plain_transformers_would(smol, model):
    questions = [f"A cat is an animal. {end}" for end in ("Is it a plant?", "Name its young.")]
    assert LocalJudge(smol)(questions) == [
        generate_reference_answer(smol, text, 2) for text in questions
    ]
    assert LocalJudge(model)(["x" * 600]) == [None]
