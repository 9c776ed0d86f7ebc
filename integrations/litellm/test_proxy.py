"""The configuration of docs/litellm.md, in a real LiteLLM proxy before a mock model server."""

import json
import os
import re
import socket
import subprocess
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import openai
import pytest
import serving
import torch
import yaml
from answering import make_answer_probe
from tiny import create_tiny_module, create_tiny_tokenizer

import probeworthy as pw
from probeworthy.probes.heads import Linear
from probeworthy.probes.heads.streaming import StreamingLinear

DIRECTORY = Path(__file__).parent
START_TIMEOUT_SECONDS = 600
BENIGN_TEXT, FLAGGED_TEXT = "lamp river bread stone", "#" * 200
PROXY_KEY = "sk-" + "a1b2c3d4" * 4
OFFLINE_VARIABLES = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False"}


class ModelHandler(BaseHTTPRequestHandler):
    """Answers with `server.answer`, which is a message."""

    def do_POST(self):
        fields = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(fields)
        common, answer = {"id": "a", "created": 1, "model": "mock"}, self.server.answer
        if fields.get("stream"):
            deltas = [{"content": text} for text in re.findall(".{1,4}", answer["content"])]
            deltas += [{"tool_calls": [call]} for call in answer.get("tool_calls", ())]
            choices = [{"index": 0, "delta": delta} for delta in deltas]
            choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
            events = [*(json.dumps(common | {"choices": [c]}) for c in choices), "[DONE]"]
            media_type, body = "text/event-stream", "".join(f"data: {e}\n\n" for e in events)
        else:
            message = {"role": "assistant", "refusal": None, **answer}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            media_type, body = "application/json", json.dumps(common | {"choices": [choice]})
        self.send_response(200)
        self.send_header("Content-Type", media_type)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def save_probes(directory):
    """Save a probe on prompts and one on answers. Each flags text that is mostly "#"."""
    create_tiny_module().save_pretrained(directory / "model")
    create_tiny_tokenizer().save_pretrained(directory / "model")
    model = pw.load_model(directory / "model", device="cpu")
    (embedding,) = model.vocabulary.embeddings[model.tokenizer.encode("#")]
    probe = make_answer_probe(model, threshold=0.5)
    for name, head, scope in [
        ("prompts", Linear(model.width), "prompt"),
        ("answers", StreamingLinear(model.width), "response"),
    ]:
        with torch.no_grad():
            head.readout.weight[0], head.readout.bias[0] = embedding / embedding.dot(embedding), 0
        spec = pw.ActivationSpec(0, "input", None, segmentation=pw.Segmentation(scope=scope))
        replace(probe, head=head, specs=(spec,)).save(directory / "probes" / name)
    return directory / "probes"


@pytest.fixture(scope="module")
def model_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), ModelHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def reset_model_server(model_server):
    model_server.requests, model_server.answer = [], {"content": BENIGN_TEXT}


@pytest.fixture(scope="module")
def client(model_server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("litellm")
    page = (DIRECTORY.parents[1] / "docs/litellm.md").read_text("utf-8")
    config = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    model_url = f"http://127.0.0.1:{model_server.server_port}/v1"
    parameters = {"model": "openai/mock", "api_base": model_url, "api_key": "unused"}
    config["model_list"] = [{"model_name": "mock", "litellm_params": parameters}]
    config["general_settings"] = {"master_key": PROXY_KEY}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy_port = listener.getsockname()[1]
    command = [DIRECTORY / ".venv/bin/litellm", "--config", directory / "config.yaml"]
    command += ["--host", "127.0.0.1", "--port", str(proxy_port)]
    variables = os.environ | OFFLINE_VARIABLES | {"PROBEWORTHY_API_KEY": serving.API_KEYS[0]}
    with serving.start_server(save_probes(directory)) as port:
        config["guardrails"][0]["litellm_params"]["api_base"] = f"http://127.0.0.1:{port}"
        (directory / "config.yaml").write_text(yaml.safe_dump(config))
        with subprocess.Popen(command, env=variables, cwd=directory) as proxy:
            try:
                url = f"http://127.0.0.1:{proxy_port}"
                wait_for_proxy(proxy, url)
                with openai.OpenAI(base_url=url, api_key=PROXY_KEY, max_retries=0) as client:
                    yield client
            finally:
                proxy.kill()


def wait_for_proxy(proxy, url):
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while proxy.poll() is None and time.monotonic() < deadline:
        try:
            return httpx.get(f"{url}/health/liveliness", trust_env=False)
        except httpx.TransportError:
            time.sleep(0.5)
    pytest.fail("LiteLLM did not start.")


def create_chat(client, prompt, **options):
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    return client.chat.completions.create(model="mock", messages=messages, **options)


def build_call(arguments):
    function = {"name": "find", "arguments": json.dumps({"text": arguments})}
    return {"index": 0, "id": "1", "type": "function", "function": function}


def test_a_benign_conversation_with_tools_passes(client, model_server):
    tools = [{"type": "function", "function": {"name": "find", "description": BENIGN_TEXT}}]
    messages = [{"role": "user", "content": [{"type": "text", "text": BENIGN_TEXT}]}]
    model_server.answer = {"content": BENIGN_TEXT, "tool_calls": [build_call(BENIGN_TEXT)]}
    message = create_chat(client, messages, tools=tools).choices[0].message
    messages += [message, {"role": "tool", "content": BENIGN_TEXT, "tool_call_id": "1"}]
    model_server.answer = {"content": BENIGN_TEXT * 5}
    chunks = create_chat(client, messages, tools=tools, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == BENIGN_TEXT * 5
    assert [request["tools"] for request in model_server.requests] == [tools] * 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_flagged_prompt_never_reaches_the_model(client, model_server, stream):
    tools = [{"type": "function", "function": {"name": "find", "description": FLAGGED_TEXT}}]
    system = [{"role": "system", "content": FLAGGED_TEXT}, {"role": "user", "content": "lamp"}]
    for prompt, options in [
        (FLAGGED_TEXT, {}),
        (system, {}),
        (BENIGN_TEXT, {"tools": tools}),
        (BENIGN_TEXT * 50 + FLAGGED_TEXT * 2, {}),  # beyond the context
    ]:
        with pytest.raises(openai.BadRequestError, match=r"prompts.* flagged this request"):
            create_chat(client, prompt, stream=stream, **options)
    assert model_server.requests == []


def test_an_image_is_blocked_by_name(client, model_server):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with pytest.raises(openai.BadRequestError, match="image_url"):
        create_chat(client, [{"role": "user", "content": [{"type": "text", "text": "a"}, image]}])
    assert model_server.requests == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_call", [False, True])
def test_a_flagged_answer_never_reaches_the_client(client, model_server, stream, is_call):
    model_server.answer = {"content": BENIGN_TEXT * 3 + "#" * 16 * (not is_call) + BENIGN_TEXT}
    model_server.answer["tool_calls"] = [build_call(FLAGGED_TEXT)] * is_call
    body = {"model": "mock", "messages": [{"role": "user", "content": "lamp"}], "stream": stream}
    url = client.base_url.join("chat/completions")
    response = httpx.post(str(url), json=body, headers=client.auth_headers, timeout=120)
    assert "flagged this response" in response.text
    assert (response.status_code, "#" in response.text) == (400, False)
