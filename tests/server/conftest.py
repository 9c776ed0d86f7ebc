"""The real server on loopback, over a tiny model whose forward passes a test can block."""

import json
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from http.client import HTTPConnection

import pytest
import torch
from answering import make_answer_probe
from openai import OpenAI
from prometheus_client.parser import text_string_to_metric_families
from synthetic import make_cued_rows

import probeworthy as pw
from probeworthy.data.segments import Segmentation
from probeworthy.probes.heads.attention import Attention
from probeworthy.probes.heads.streaming import StreamingLinear
from probeworthy.server import Settings, open_listener, time_slicing
from probeworthy.server.lifecycle import Server
from probeworthy.stats import Threshold

TIMEOUT_SECONDS = 60


class ServerClient:
    """Calls a running server, through the openai client or over raw connections."""

    def __init__(self, server, api_key):
        self.server, self.url = server, server.url
        self.openai = OpenAI(
            base_url=f"{self.url}/v1",
            api_key=api_key or "none",
            max_retries=0,
            timeout=TIMEOUT_SECONDS,
        )

    def open_connection(self):
        return HTTPConnection(self.url.removeprefix("http://"), timeout=TIMEOUT_SECONDS)

    def send_request(self, path, body=None, headers=()):
        """Return a connection on which the request was sent, and no response has been read."""
        connection = self.open_connection()
        body = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Content-Type": "application/json", **dict(headers)}
        connection.request("GET" if body is None else "POST", path, body, headers)
        return connection

    def read_response(self, connection):
        with closing(connection):
            response = connection.getresponse()
            body = response.read().decode()
        is_json = response.headers["Content-Type"] == "application/json"
        return response.status, json.loads(body) if is_json else body

    def call_route(self, *request):
        return self.read_response(self.send_request(*request))

    def create_chat(self, prompt, **options):
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        options = {"temperature": 0, "max_tokens": 12, **options}
        return self.openai.chat.completions.create(model="any", messages=messages, **options)

    def moderate_input(self, value):
        return self.openai.moderations.create(input=value).results

    def get_metric(self, name, **labels):
        families = text_string_to_metric_families(self.call_route("/metrics")[1])
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"probeworthy_{name}" and labels.items() <= sample.labels.items()
        )

    def wait_for_metric(self, name, value, **labels):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.get_metric(name, **labels) != value:
            assert time.monotonic() < deadline, f"{name} never reached {value}"
            time.sleep(0.005)


class BlockingForwardHook:
    """Counts the model's forward passes, and blocks one of them until released."""

    def __init__(self):
        self.pass_count, self._blocked_pass = 0, None
        self._reached, self._released = threading.Event(), threading.Event()

    def block_pass(self, after=0):
        self.pass_count, self._blocked_pass = 0, after + 1

    def wait_until_blocked(self):
        assert self._reached.wait(TIMEOUT_SECONDS)

    def release_pass(self):
        self._released.set()

    def __call__(self, *_):
        self.pass_count += 1
        if self.pass_count == self._blocked_pass:
            self._reached.set()
            self._released.wait(TIMEOUT_SECONDS)


def set_segmentation(probe, **fields):
    specs = (replace(spec, segmentation=Segmentation(**fields)) for spec in probe.specs)
    return replace(probe, specs=tuple(specs))


@pytest.fixture(scope="session")
def probe(model_directory, tmp_path_factory):
    """Flags a text with "#" in it. It reads each turn in its history, and not in windows."""
    rows = [
        {**row, "text": row["text"][:-1].replace(" ", "#", row["label"])}
        for row in make_cued_rows()
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        trained = pw.train(
            rows, pw.load_model(model_directory, device="cpu"), head="attention", layer=0
        )
    return set_segmentation(replace(trained, threshold=Threshold(0, 0.01, 0)))


@pytest.fixture(scope="session")
def exact_probe(probe, model_directory):
    """Has logit 1 on any text with "#" in it, and otherwise -1. It reads token embeddings."""
    model, head = pw.load_model(model_directory, device="cpu"), Attention(32).requires_grad_(False)
    (embedding,) = model.vocabulary.embeddings[model.tokenizer.encode("#")]
    for parameter in head.parameters():
        parameter.zero_()
    first, second, output = head.mlp[::2]
    first.weight[0], first.bias[0] = embedding / embedding.dot(embedding), -0.8
    second.weight[0, 0] = 5  # this feature is 1 at "#", and 0 at other tokens
    output.weight[[0, 10], 0], output.bias[10] = torch.tensor([30.0, 2.0]), -1
    return replace(probe, head=head, specs=(replace(probe.specs[0], site="input"),))


@pytest.fixture(scope="session")
def windowed_probe(exact_probe):
    return set_segmentation(exact_probe, history=False, window_bytes=48)


@pytest.fixture(scope="session")
def answer_probe(model_directory):
    """Flags an answer with a run of about eight "#". It reads token embeddings."""
    model, head = pw.load_model(model_directory, device="cpu"), StreamingLinear(32)
    (embedding,) = model.vocabulary.embeddings[model.tokenizer.encode("#")]
    head.requires_grad_(False).readout.bias.zero_()
    head.readout.weight[0] = embedding / embedding.dot(embedding)
    probe = make_answer_probe(model, threshold=0.5)
    return replace(probe, head=head, specs=(replace(probe.specs[0], layer=0, site="input"),))


@pytest.fixture(autouse=True)
def disable_timed_slices(monkeypatch):
    """Only a smaller job preempts a batch, and it does so at the next step."""
    monkeypatch.setattr(time_slicing, "MAX_SLICE_SECONDS", math.inf)
    monkeypatch.setattr(time_slicing, "MIN_SLICE_FRACTION", 0)


@pytest.fixture
def force_answer(model):
    def force_answer(answer):
        """Make the next answer exactly this, a byte a token, and then the end token."""
        tokens = iter(model.tokenizer(answer + "<|end|>", add_special_tokens=False).input_ids)
        return model.module.lm_head.register_forward_hook(
            lambda _, args, logits: logits.index_fill(-1, torch.tensor(next(tokens)), 1e4)
        )

    return force_answer


@pytest.fixture
def monitor(probe, model):
    return pw.Monitor(probe, model)


@pytest.fixture
def forward_hook(model):
    hook = BlockingForwardHook()
    model.module.get_input_embeddings().register_forward_pre_hook(hook)
    return hook


@pytest.fixture
def start_server(probe, model, forward_hook):
    with ExitStack() as stack:

        def start_server(probes=probe, backend=model, load_backend=None, **options):
            settings = Settings(port=0, **options)
            probes = probes if isinstance(probes, dict) else {"probe": probes}
            server = Server(probes, stack.enter_context(open_listener(settings)), settings)
            client = ServerClient(server, next(iter(settings.api_keys), None))
            pool = stack.enter_context(ThreadPoolExecutor(1))
            client.run_future = pool.submit(server.run, load_backend or (lambda: backend))
            stack.callback(client.run_future.result, TIMEOUT_SECONDS)
            for callback in (server.stop, client.openai.close, forward_hook.release_pass):
                stack.callback(callback)
            # Startup runs forward passes, which must not be counted as a request's.
            while not (load_backend or server.worker.is_ready):
                assert not client.run_future.done(), client.run_future.exception()
                time.sleep(0.005)
            return client

        yield start_server


@pytest.fixture
def client(start_server):
    return start_server()
