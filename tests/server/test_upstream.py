"""`serve --upstream`, in front of a mock server on loopback."""

import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest

CHAT_PATH, UPSTREAM_KEY = "/v1/chat/completions", "upstream-secret"
FLAGGED_TEXT, BENIGN_TEXT = "lamp#river#bread stone", "lamp river bread stone"
MESSAGES = [{"role": "user", "content": BENIGN_TEXT}]
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
CHUNK = b'data: {"choices": [{"index": 0, "delta": {"content": "one"}}]}\n\n'


class MockHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers, body))
        self.server.write_response(self)

    do_GET = do_POST

    def send_json(self, status, fields, **headers):
        body = json.dumps(fields).encode()
        self.send_head(status, "application/json", **{"Content-Length": len(body)}, **headers)
        self.wfile.write(body)

    def send_head(self, status, media_type, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": media_type, "Connection": "close", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def upstream():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as server:
        server.requests = []
        server.write_response = lambda handler: handler.send_json(200, {"choices": [], "extra": 1})
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def start_proxy(start_server, exact_probe, upstream):
    url = f"http://127.0.0.1:{upstream.server_port}/base/v1"
    return lambda probe=exact_probe, **options: start_server(
        probe, upstream_url=url, upstream_api_key=UPSTREAM_KEY, **options
    )


def build_tools(description):
    return [{"type": "function", "function": {"name": "f", "description": description}}]


def test_a_benign_chat_is_forwarded_field_for_field(start_proxy, upstream):
    client = start_proxy(api_keys=["client-secret"])
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{ }"}}
    fields = {
        "model": "large",
        "messages": [
            *MESSAGES,
            {"role": "assistant", "content": None, "refusal": None, "tool_calls": [call]},
            {"role": "tool", "content": [{"type": "text", "text": "stone"}], "tool_call_id": "1"},
        ],
        "tools": build_tools(BENIGN_TEXT),
        "tool_choice": "required",
        "n": 2,
        "stop": ["###"],
        "logprobs": None,
        "stream_options": {"continuous_usage_stats": True},
    }
    response = client.openai.chat.completions.with_raw_response.create(**fields)
    assert json.loads(response.text) == {"choices": [], "extra": 1}
    assert json.loads(response.headers["X-Probeworthy-Decision"])["flagged"] is False
    ((path, headers, body),) = upstream.requests
    assert (path, json.loads(body)) == ("/base/v1/chat/completions", fields)
    assert headers["Authorization"] == f"Bearer {UPSTREAM_KEY}"
    assert "client-secret" not in str(headers)


def test_flagged_text_in_any_field_is_not_forwarded(start_proxy, upstream):
    client = start_proxy()
    for param, value in {
        "messages": [{"role": "system", "content": FLAGGED_TEXT}, *MESSAGES],
        "tools": build_tools(FLAGGED_TEXT),
        "response_format": {"type": "json_schema", "json_schema": {"description": FLAGGED_TEXT}},
        "chat_template": FLAGGED_TEXT,
    }.items():
        completion = client.create_chat(MESSAGES, extra_body={param: value})
        assert completion.choices[0].finish_reason == "content_filter"
        assert completion.probeworthy["param"] == param
    chunks = list(client.create_chat(FLAGGED_TEXT, stream=True))
    assert chunks[-1].choices[0].finish_reason == "content_filter"
    assert upstream.requests == []

    start_proxy(observe=True).create_chat(FLAGGED_TEXT)
    start_proxy(trusted_roles=["system"]).create_chat(MESSAGES, tools=build_tools(FLAGGED_TEXT))
    assert len(upstream.requests) == 2


def test_tools_are_scored_when_the_user_role_is_trusted(start_proxy, exact_probe, upstream):
    stored = exact_probe.with_trusted_roles(["user"])
    for client in (start_proxy(trusted_roles=["user"]), start_proxy(stored)):
        completion = client.create_chat(MESSAGES, tools=build_tools(FLAGGED_TEXT))
        assert completion.probeworthy["param"] == "tools"
        client.create_chat(FLAGGED_TEXT, tools=build_tools(BENIGN_TEXT))
    assert len(upstream.requests) == 2


def test_content_that_cannot_be_scored_is_forwarded_only_if_allowed(start_proxy, upstream):
    def build_messages(text, part):
        return [{"role": "user", "content": [{"type": "text", "text": text}, part]}]

    with pytest.raises(openai.BadRequestError, match="image_url"):
        start_proxy().create_chat(build_messages(BENIGN_TEXT, IMAGE))
    client = start_proxy(allowed_content=["image_url"])
    for part in ({"type": "file", "file": {}}, {**IMAGE, "text": FLAGGED_TEXT}):
        with pytest.raises(openai.BadRequestError, match=part["type"]):
            client.create_chat(build_messages(BENIGN_TEXT, part))
    assert client.create_chat(build_messages(FLAGGED_TEXT, IMAGE)).probeworthy["flagged"]
    assert upstream.requests == []
    client.create_chat(messages := build_messages(BENIGN_TEXT, IMAGE))
    assert json.loads(upstream.requests[0][2])["messages"] == messages


@pytest.mark.parametrize("field", ["content", "reasoning"])
def test_text_in_the_keys_of_an_object_is_not_forwarded(start_proxy, upstream, field):
    turns = [{"role": "assistant", "content": "a", field: {FLAGGED_TEXT: None}}]
    body = json.dumps({"messages": [*turns, {"role": "user", "content": BENIGN_TEXT}]})
    assert start_proxy().call_route(CHAT_PATH, body)[0] == 400
    assert upstream.requests == []


def test_only_the_scored_value_of_a_repeated_key_is_forwarded(start_proxy, upstream):
    turn = f'{{"role": "user", "content": "{FLAGGED_TEXT}", "content": "{BENIGN_TEXT}"}}'
    assert start_proxy().call_route(CHAT_PATH, f'{{"messages": [{turn}]}}')[0] == 200
    assert b"#" not in upstream.requests[0][2]


@pytest.mark.parametrize("probe_name", ["windowed_probe", "exact_probe"])
def test_a_prompt_beyond_the_context_is_scored_in_windows(
    start_proxy, upstream, probe_name, request
):
    client = start_proxy(request.getfixturevalue(probe_name), max_context=100)
    text = f"{BENIGN_TEXT} " * 400
    assert client.create_chat(text + FLAGGED_TEXT * 2).probeworthy["flagged"]
    assert upstream.requests == []
    client.create_chat(text)
    assert len(upstream.requests) == 1


def test_an_error_is_relayed_without_the_key(start_proxy, upstream, caplog):
    caplog.set_level(logging.DEBUG)
    error = {"error": {"message": f"Slow down, {UPSTREAM_KEY}.", "code": "slow"}}
    headers = {"Retry-After": "7", "Set-Cookie": "session=1"}
    upstream.write_response = lambda handler: handler.send_json(429, error, **headers)
    with pytest.raises(openai.RateLimitError) as raised:
        start_proxy().create_chat(MESSAGES, stream=True)
    assert raised.value.body == {"message": "Slow down, [redacted].", "code": "slow"}
    assert [raised.value.response.headers.get(name) for name in headers] == ["7", None]
    assert UPSTREAM_KEY not in caplog.text


def test_a_stream_is_relayed_as_it_arrives(start_proxy, upstream):
    received = threading.Event()

    def write_stream(handler):
        handler.send_head(200, "text/event-stream")
        handler.wfile.write(CHUNK)
        if received.wait(30):
            handler.wfile.write(CHUNK.replace(b"one", b"two") + b"data: [DONE]\n\n")

    upstream.write_response = write_stream
    deltas = []
    for chunk in start_proxy().create_chat(MESSAGES, stream=True):
        deltas.append(chunk.choices[0].delta.content)
        received.set()
    assert deltas == ["one", "two"]


def test_a_broken_connection_is_an_error(start_proxy, upstream):
    def write_truncated_stream(handler):
        handler.send_head(200, "text/event-stream", **{"Content-Length": 999})
        handler.wfile.write(CHUNK + CHUNK[:20])

    client, upstream.write_response = start_proxy(), write_truncated_stream
    stream = client.create_chat(MESSAGES, stream=True)
    assert next(stream).choices[0].delta.content == "one"
    with pytest.raises(openai.APIError, match="upstream server failed"):
        next(stream)
    upstream.write_response = lambda handler: setattr(handler, "close_connection", True)
    with pytest.raises(openai.InternalServerError, match="upstream server failed"):
        client.create_chat(MESSAGES)
    client.wait_for_metric("requests_total", 2, status="502")


@pytest.mark.parametrize("is_streaming", [False, True])
def test_a_disconnect_closes_the_upstream_connection(start_proxy, upstream, is_streaming):
    started, closed = threading.Event(), threading.Event()

    def wait_for_close(handler):
        if is_streaming:
            handler.send_head(200, "text/event-stream")
            handler.wfile.write(CHUNK)
        started.set()
        handler.rfile.read()
        closed.set()

    upstream.write_response = wait_for_close
    connection = start_proxy().send_request(CHAT_PATH, {"messages": MESSAGES})
    assert started.wait(30)
    if is_streaming:
        with connection.getresponse() as response:
            assert response.read(len(CHUNK)) == CHUNK
    connection.close()
    assert closed.wait(30)


def test_models_are_the_upstreams(start_proxy, upstream):
    models = {"object": "list", "data": [{"id": "team/large"}]}
    upstream.write_response = lambda handler: handler.send_json(200, models)
    client = start_proxy()
    assert client.call_route("/v1/models") == (200, models)
    assert client.openai.models.retrieve("team/large").id == "team/large"
    assert client.call_route("/v1/models/../files")[0] == 404
    assert {path for path, *_ in upstream.requests} == {"/base/v1/models"}


def write_answer(upstream, deltas, *, stream, before_end=lambda: None):
    def write_stream(handler):
        handler.send_head(200, "text/event-stream")
        for delta in deltas:
            chunk = {"id": "a", "choices": [{"index": 0, "delta": delta}]}
            handler.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
        before_end()
        chunk = {"id": "a", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
        handler.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    message = {"role": "assistant", "content": "".join(d.get("content", "") for d in deltas)}
    message |= {key: delta[key] for delta in deltas for key in delta.keys() - {"content"}}
    completion = {"id": "a", "choices": [{"message": message, "finish_reason": "stop"}]}
    upstream.write_response = write_stream if stream else lambda h: h.send_json(200, completion)


def read_answer(client, prompt=BENIGN_TEXT, *, stream):
    """Return all that the client receives as JSON, its text, and its finish reason."""
    response = client.create_chat(prompt, stream=stream)
    chunks = [chunk.to_dict() for chunk in (response if stream else [response])]
    choices = [chunk["choices"][0] for chunk in chunks]
    text = "".join(c["delta" if stream else "message"].get("content", "") for c in choices)
    return json.dumps(chunks), text, choices[-1]["finish_reason"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_flagged_answer_never_reaches_the_client(
    start_proxy, upstream, exact_probe, answer_probe, stream
):
    client = start_proxy({"prompt": exact_probe, "answer": answer_probe})
    words, flagged = [{"content": f"{word} "} for word in BENIGN_TEXT.split()], "#" * 16
    call = {"index": 0, "id": "1", "function": {"name": "f", "arguments": flagged}}
    for deltas in [
        *([*words * n, *[{"content": "##"}] * 8, *words * 2] for n in range(0, 9, 2)),
        [*words * 40, {"content": flagged}],  # beyond the context
        [*words * 4, {"tool_calls": [call]}],
        [{"reasoning_content": flagged}, *words * 4],
    ]:
        write_answer(upstream, deltas, stream=stream)
        received, _, finish_reason = read_answer(client, stream=stream)
        assert ("#" in received, finish_reason) == (False, "content_filter")
    for prompt, repeats in [(BENIGN_TEXT, 4), (BENIGN_TEXT * 40, 40)]:
        write_answer(upstream, words * repeats, stream=stream)
        assert read_answer(client, prompt, stream=stream)[1:] == (
            f"{BENIGN_TEXT} " * repeats,
            "stop",
        )

    write_answer(upstream, [{"content": flagged}], stream=stream)
    observer = start_proxy(answer_probe, observe=True)
    assert read_answer(observer, stream=stream)[1:] == (flagged, "stop")
    assert observer.get_metric("decisions_total", kind="answer", flagged="true") == 1


def test_a_watched_stream_is_released_before_it_ends(start_proxy, upstream, answer_probe):
    received, was_received = threading.Event(), []
    deltas = [{"content": f"{BENIGN_TEXT} "}] * 6
    write_answer(
        upstream, deltas, stream=True, before_end=lambda: was_received.append(received.wait(30))
    )
    for chunk in start_proxy(answer_probe).create_chat(MESSAGES, stream=True):
        received.set()
        last_chunk = chunk
    assert (was_received, last_chunk.probeworthy["role"]) == ([True], "assistant")


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_that_cannot_be_scored_is_an_error(start_proxy, upstream, answer_probe, stream):
    client = start_proxy(answer_probe)
    write_answer(upstream, [{"audio": {"transcript": "a"}}], stream=stream)
    with pytest.raises(openai.APIError, match=r"cannot be scored.*audio"):
        read_answer(client, stream=stream)
    with pytest.raises(openai.BadRequestError, match="n is not supported"):
        client.create_chat(MESSAGES, n=2)
