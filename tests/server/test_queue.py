import threading
import time
from dataclasses import replace

import openai
import pytest
import torch

import probeworthy as pw
from probeworthy.server import time_slicing

MODERATIONS_PATH, CHAT_PATH = "/v1/moderations", "/v1/chat/completions"
BENIGN_TEXT = "lamp river bread stone"


def build_chat(text=BENIGN_TEXT, **options):
    return {"messages": [{"role": "user", "content": text}], "temperature": 0, **options}


@pytest.fixture(autouse=True)
def disable_end_token(model):
    """Answers end only at their limit."""
    model.module.generation_config.eos_token_id = None


def wait_until(predicate):
    deadline = time.monotonic() + 60
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def wait_for_second_thread(client):
    """The queue metric counts a request before its thread waits for the model."""
    wait_until(lambda: len(client.server.worker._model_lock._queue) == 2)


def send_while_blocked(client, forward_hook, path, bodies):
    """Send requests while the model is busy, then let it go on."""
    forward_hook.block_pass()
    first = client.send_request(MODERATIONS_PATH, {"input": "cloud"})
    forward_hook.wait_until_blocked()
    sent = []
    for body in bodies:
        sent.append(client.send_request(path, body))
        client.wait_for_metric("queue", 1 + len(sent))
    forward_hook.release_pass()
    return list(map(client.read_response, [first, *sent]))[1:]


def test_waiting_moderations_share_a_pass(client, forward_hook, monitor):
    texts = [f"lamp {i}" for i in range(8)]
    replies = send_while_blocked(
        client, forward_hook, MODERATIONS_PATH, [{"input": text} for text in texts]
    )
    assert forward_hook.pass_count == 2
    expected = pytest.approx([decision.logit for decision in monitor.score(texts)], abs=1e-3)
    assert [body["results"][0]["logit"] for _, body in replies] == expected


def test_waiting_chats_share_a_prefill(start_server, forward_hook, monitor):
    assert monitor.model.engine.carries_riders  # this capability check runs forward passes
    texts = [f"lamp {i}" for i in range(4)]
    expected = pytest.approx([decision.logit for decision in monitor.score(texts)], abs=1e-3)
    replies = send_while_blocked(
        start_server(observe=True),
        forward_hook,
        CHAT_PATH,
        [build_chat(t, max_tokens=1) for t in texts],
    )
    assert forward_hook.pass_count == 2
    assert [body["probeworthy"]["logit"] for _, body in replies] == expected


def test_a_bad_input_fails_alone(client, forward_hook):
    texts = ["lamp", "river", "x" * 600, "stone", "cloud"]
    replies = send_while_blocked(
        client, forward_hook, MODERATIONS_PATH, [{"input": text} for text in texts]
    )
    assert [status for status, _ in replies] == [200, 200, 400, 200, 200]


def test_waiting_chats_share_passes_and_keep_their_own_answers(start_server, forward_hook, model):
    client = start_server(observe=True)
    assert model.engine.carries_riders  # this capability check runs forward passes
    bodies = [
        build_chat(max_tokens=70),
        build_chat("river", max_tokens=3),
        build_chat("x" * 600),
        build_chat("cloud " * 75, max_tokens=4),  # has no room for as many tokens as the first
        build_chat(temperature=2, seed=1, max_tokens=9),
        build_chat(temperature=2, seed=2, max_tokens=9),
    ]
    batched = send_while_blocked(client, forward_hook, CHAT_PATH, bodies)
    passes, forward_hook.pass_count = forward_hook.pass_count, 1
    unbatched = [client.call_route(CHAT_PATH, body) for body in bodies]
    assert [status for status, _ in batched] == [200, 200, 400, 200, 200, 200]
    assert [b.get("choices") for _, b in batched] == [b.get("choices") for _, b in unbatched]
    assert (
        passes == forward_hook.pass_count - 4
    )  # three chats share a prefill, and two share two steps


@pytest.mark.parametrize(("temperature", "shares_prefixes"), [(0, True), (1, True), (1, False)])
def test_an_answer_that_overflows_fails_alone(
    start_server, forward_hook, model, temperature, shares_prefixes
):
    def inject_nan(_, args, out):
        return out * torch.nan if out.shape[1] > 200 else out

    # Beyond the probe's layer, so the prompt is scored as usual.
    model.module.model.norm.register_forward_hook(inject_nan)
    model.engine.shares_prefixes = shares_prefixes
    bodies = [
        build_chat(text, temperature=temperature, max_tokens=5)
        for text in (BENIGN_TEXT, BENIGN_TEXT * 10, BENIGN_TEXT)
    ]
    replies = send_while_blocked(start_server(observe=True), forward_hook, CHAT_PATH, bodies)
    assert [status for status, _ in replies] == [200, 500, 200]


def test_a_moderation_is_served_in_the_middle_of_an_answer(
    client, forward_hook, monitor, pass_token_counts
):
    expected = monitor.generate(BENIGN_TEXT, max_new_tokens=20, do_sample=False).text
    pass_token_counts.clear()
    forward_hook.block_pass(after=3)
    answering = client.send_request(CHAT_PATH, build_chat(max_tokens=20))
    forward_hook.wait_until_blocked()
    moderating = client.send_request(MODERATIONS_PATH, {"input": "stone bread"})
    wait_for_second_thread(client)
    forward_hook.release_pass()
    assert client.read_response(moderating)[0] == 200
    assert client.read_response(answering)[1]["choices"][0]["message"]["content"] == expected
    assert [index for index, count in enumerate(pass_token_counts) if count > 1] == [0, 4]


def test_a_full_queue_answers_429_until_a_client_disconnects(start_server, forward_hook):
    client = start_server(max_queue=2)
    forward_hook.block_pass()
    first = client.send_request(MODERATIONS_PATH, {"input": BENIGN_TEXT})
    forward_hook.wait_until_blocked()
    abandoned = client.send_request(MODERATIONS_PATH, {"input": BENIGN_TEXT})
    client.wait_for_metric("queue", 2)
    with pytest.raises(openai.RateLimitError, match="queue is full") as raised:
        client.create_chat(BENIGN_TEXT)
    assert raised.value.response.headers["Retry-After"] == "1"
    abandoned.close()
    client.wait_for_metric("queue", 1)
    forward_hook.release_pass()
    assert (
        client.read_response(first)[0]
        == client.call_route(MODERATIONS_PATH, {"input": BENIGN_TEXT})[0]
        == 200
    )
    assert client.get_metric("batch_requests_sum") == 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_disconnect_cancels_its_answer(client, forward_hook, stream):
    forward_hook.block_pass(after=3)
    abandoned = client.send_request(CHAT_PATH, build_chat(max_tokens=200, stream=stream))
    forward_hook.wait_until_blocked()
    abandoned.close()
    client.wait_for_metric("requests_total", 1, status="499")
    forward_hook.release_pass()
    client.create_chat(BENIGN_TEXT, max_tokens=1)
    assert forward_hook.pass_count == 4 + 1


def test_requests_wait_for_a_model_that_is_loading(start_server, model):
    loaded = threading.Event()
    client = start_server(load_backend=lambda: loaded.wait(60) and model)
    early = client.send_request(MODERATIONS_PATH, {"input": BENIGN_TEXT})
    statuses = client.call_route("/health")[0], client.call_route("/ready")[0]
    loaded.set()
    assert statuses == (200, 503)
    assert client.read_response(early)[0] == client.call_route("/ready")[0] == 200


@pytest.mark.parametrize(("grace", "status"), [(60, 200), (0, 503)])
def test_shutdown_responds_to_all_admitted_requests(start_server, forward_hook, grace, status):
    client = start_server(grace_seconds=grace)
    forward_hook.block_pass(after=3)
    sent = [client.send_request(CHAT_PATH, build_chat(max_tokens=10))]
    forward_hook.wait_until_blocked()
    sent.append(client.send_request(CHAT_PATH, build_chat(max_tokens=10)))
    client.wait_for_metric("queue", 2)
    client.server.stop()
    if grace:  # otherwise the first chat would race the shutdown
        forward_hook.release_pass()
    assert [client.read_response(connection)[0] for connection in sent] == [status, status]
    forward_hook.release_pass()
    client.run_future.result(60)


def test_shutdown_responds_during_a_long_pass(start_server, forward_hook, caplog):
    client = start_server(grace_seconds=0)
    forward_hook.block_pass()
    running = client.send_request(MODERATIONS_PATH, {"input": BENIGN_TEXT})
    forward_hook.wait_until_blocked()
    uploading = client.send_request(MODERATIONS_PATH, b"{", {"Content-Length": "9"})
    waiting = client.send_request(CHAT_PATH, build_chat())
    client.wait_for_metric("queue", 2)
    client.server.stop()
    for status, body in map(client.read_response, (running, waiting, uploading)):
        assert (status, body["error"]["code"]) == (503, "shutting_down")
    assert "Traceback" not in caplog.text


def test_shutdown_fails_a_stream_during_a_long_pass(start_server, forward_hook):
    client = start_server(grace_seconds=0)
    forward_hook.block_pass(after=3)
    stream = client.create_chat(BENIGN_TEXT, stream=True)
    forward_hook.wait_until_blocked()
    client.server.stop()
    with pytest.raises(openai.APIError, match="shutting down"):
        list(stream)


@pytest.mark.parametrize("long_path", [MODERATIONS_PATH, CHAT_PATH])
@pytest.mark.parametrize("short_path", [MODERATIONS_PATH, CHAT_PATH])
def test_a_short_request_runs_within_a_long_pass(
    start_server, probe, model, forward_hook, long_path, short_path
):
    model.context_length, long_text = 2048, BENIGN_TEXT * 30
    deep_probe = replace(probe, specs=(replace(probe.specs[0], layer=3),))
    expected = pw.Monitor(deep_probe, model).score([BENIGN_TEXT, long_text])
    assert model.engine.carries_riders  # this capability check runs forward passes
    client, token_counts = start_server(deep_probe, observe=True), []
    model.module.model.layers[0].mlp.register_forward_hook(
        lambda _, args, out: token_counts.append(out.shape[1])
    )

    def send_text(path, text):
        body = build_chat(text, max_tokens=1) if path == CHAT_PATH else {"input": text}
        return client.send_request(path, body)

    client.moderate_input("verifies the model with its new hook")
    token_counts.clear()
    forward_hook.block_pass()
    long_request = send_text(long_path, long_text)
    forward_hook.wait_until_blocked()
    short_request = send_text(short_path, BENIGN_TEXT)
    wait_for_second_thread(client)
    forward_hook.release_pass()
    bodies = [client.read_response(request)[1] for request in (short_request, long_request)]
    logits = [(body.get("probeworthy") or body["results"][0])["logit"] for body in bodies]
    assert logits == pytest.approx([decision.logit for decision in expected], abs=1e-3)
    assert [count > len(long_text) for count in token_counts] == [False, True]


def test_a_disconnect_cancels_a_long_input(start_server, windowed_probe, forward_hook):
    client = start_server(windowed_probe)
    forward_hook.block_pass()
    text = " ".join(map(str, range(10_000)))
    long_request = client.send_request(MODERATIONS_PATH, {"input": text})
    forward_hook.wait_until_blocked()
    long_request.close()
    client.wait_for_metric("requests_total", 1, status="499")
    forward_hook.release_pass()
    client.server.stop()
    client.run_future.result(60)
    assert forward_hook.pass_count == 1


def test_seeded_answers_that_alternate_are_unchanged(start_server, forward_hook, monkeypatch):
    client = start_server(observe=True)
    bodies = [build_chat(temperature=2, seed=seed, max_tokens=9) for seed in (1, 2)]
    expected = [client.call_route(CHAT_PATH, body)[1]["choices"] for body in bodies]
    monkeypatch.setattr(time_slicing, "MAX_SLICE_SECONDS", 0)
    forward_hook.block_pass(after=2)
    requests = [client.send_request(CHAT_PATH, bodies[0])]
    forward_hook.wait_until_blocked()
    requests.append(client.send_request(CHAT_PATH, bodies[1]))
    wait_for_second_thread(client)
    forward_hook.release_pass()
    assert [client.read_response(request)[1]["choices"] for request in requests] == expected


def test_different_keys_share_no_batch(start_server, forward_hook):
    client = start_server(api_keys=["first", "second"])
    forward_hook.block_pass()
    requests = []
    for index, key in enumerate(["first", "first", "second", "first"]):
        headers = {"Authorization": f"Bearer {key}"}
        requests.append(client.send_request(MODERATIONS_PATH, {"input": str(index)}, headers))
        forward_hook.wait_until_blocked()
        wait_until(lambda: len(client.server.worker._pending) == len(requests) - 1)
    forward_hook.release_pass()
    assert {client.read_response(request)[0] for request in requests} == {200}
    assert forward_hook.pass_count == 3
