import json
import logging
import select
import socket
import time
from urllib.parse import urlsplit

import openai
import pytest

MODERATIONS_PATH, BODY = "/v1/moderations", {"input": "a private remark"}


def test_a_key_protects_all_but_health_and_the_page(start_server):
    client = start_server(api_keys=["sesame", "second"])
    assert client.openai.moderations.create(**BODY).results
    with pytest.raises(openai.AuthenticationError):
        client.openai.with_options(api_key="sesam").moderations.create(**BODY)
    for path, body in [
        ("/metrics", None),
        ("/probes", None),
        ("/v1/models", None),
        ("/explain", {"text": "a"}),
    ]:
        assert client.call_route(path, body)[0] == 401
    assert client.call_route(MODERATIONS_PATH, BODY, {"Authorization": "Bearer sésame"})[0] == 401
    assert {client.call_route(path)[0] for path in ("/", "/health", "/ready")} == {200}
    for headers, status in [({"X-Api-Key": "second"}, 200), ({"X-Api-Key": "third"}, 401)]:
        assert client.call_route(MODERATIONS_PATH, BODY, headers)[0] == status
    headers = {"Authorization": "Bearer second", "Host": "probe.example"}
    assert client.call_route(MODERATIONS_PATH, BODY, headers)[0] == 200


def test_without_a_key_a_web_page_cannot_call(client):
    for host in ("page.example", "127.0.0.1.page.example:80", "localhost.page.example", "["):
        assert client.call_route(MODERATIONS_PATH, BODY, {"Host": host})[0] == 403
    for host in ("localhost:8000", "[::1]:8000", "127.0.0.1"):
        assert client.call_route(MODERATIONS_PATH, BODY, {"Host": host})[0] == 200
    for kind in ("text/plain", "text/plain; application/json", ""):
        assert client.call_route(MODERATIONS_PATH, BODY, {"Content-Type": kind})[0] == 415
    assert (
        client.call_route(
            MODERATIONS_PATH, BODY, {"Content-Type": "application/json; charset=utf-8"}
        )[0]
        == 200
    )


def test_malformed_requests_name_their_cause(client):
    for path, body, status, cause in [
        (MODERATIONS_PATH, b"", 400, "Invalid JSON"),
        (MODERATIONS_PATH, b'{"input": ', 400, "Invalid JSON"),
        (MODERATIONS_PATH, b'{"input": "\xff"}', 400, "Invalid JSON"),
        (MODERATIONS_PATH, rb'{"input": "\ud800"}', 400, "Invalid JSON"),
        (MODERATIONS_PATH, b"[" * 100_000, 400, "Invalid JSON"),
        (MODERATIONS_PATH, b"[]", 400, "object"),
        (MODERATIONS_PATH, b"{}", 400, "input: Field required"),
        ("/v1/chat/completions", {"messages": [{"role": "boss"}]}, 400, "messages.0.role"),
        ("/v1/chat/completions", {"messages": [{"role": "user"}]}, 400, "no content"),
        (MODERATIONS_PATH, None, 405, "GET /v1/moderations"),
        ("/v1/embeddings", BODY, 404, "/v1/embeddings"),
    ]:
        actual_status, reply = client.call_route(path, body)
        assert (actual_status, reply["error"]["type"]) == (status, "invalid_request_error")
        assert cause in reply["error"]["message"]


def test_a_large_body_is_rejected_before_its_upload_ends(start_server):
    client = start_server(max_body_bytes=1000)
    for header, sent in [
        (("Content-Length", "1001"), b""),
        (("Transfer-Encoding", "chunked"), (b"258\r\n" + b" " * 600 + b"\r\n") * 2),
    ]:
        connection = client.open_connection()
        connection.putrequest("POST", MODERATIONS_PATH)
        connection.putheader("Content-Type", "application/json")
        connection.putheader(*header)
        connection.endheaders(sent)
        status, reply = client.read_response(connection)
        assert (status, "1,000 bytes" in reply["error"]["message"]) == (413, True)
    assert client.call_route(MODERATIONS_PATH, json.dumps(BODY).ljust(1000))[0] == 200
    with pytest.raises(openai.APIStatusError, match=r"413.*over the limit"):
        client.moderate_input("x" * 5_000_000)


@pytest.mark.parametrize("requested", [False, True])
def test_prompts_are_logged_only_on_request(start_server, caplog, requested):
    for name in ("probeworthy", "uvicorn"):
        caplog.set_level(logging.DEBUG, name)
    client = start_server(log_prompts=requested)
    client.call_route(f"{MODERATIONS_PATH}?private", BODY)
    client.call_route(MODERATIONS_PATH, {"input": "private " * 100})
    client.create_chat("private")
    assert caplog.text.count("private") == 2 * requested


def test_a_byte_order_mark_and_an_h2c_upgrade_are_accepted(client):
    assert client.call_route(MODERATIONS_PATH, json.dumps(BODY).encode("utf-8-sig"))[0] == 200
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    assert client.call_route(MODERATIONS_PATH, BODY, headers)[0] == 200


def test_a_client_that_stalls_or_trickles_is_disconnected(start_server):
    client = start_server(client_timeout_seconds=0.3, max_body_bytes=10_000, max_queue=1)
    head = (
        f"POST {MODERATIONS_PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    )
    # The start of each request, the bytes that then trickle, and the expected response.
    cases = [
        ("", b"", b""),
        (f"{head}X-Padding: ", b"x", b""),
        (f"{head}Content-Length: 9999\r\n\r\n", b"", b"HTTP/1.1 408"),
        (f"{head}Content-Length: 9999\r\n\r\n", b" ", b"HTTP/1.1 408"),
        (f"{head}Content-Length: 99999\r\n\r\n", b" ", b"HTTP/1.1 413"),
    ]
    pending = {}
    for start, trickle, expected in cases:
        connection = socket.create_connection(("127.0.0.1", urlsplit(client.url).port))
        connection.sendall(start.encode())
        pending[connection] = trickle, expected, bytearray()
    assert client.call_route(MODERATIONS_PATH, BODY)[0] == 200
    deadline = time.monotonic() + 30
    while pending:
        assert time.monotonic() < deadline
        time.sleep(0.05)
        for connection, (trickle, expected, received) in list(pending.items()):
            try:
                if not select.select([connection], [], [], 0)[0]:
                    connection.sendall(trickle)
                    continue
                received += (chunk := connection.recv(4096))
            except ConnectionError:
                chunk = b""
            if not chunk:
                assert received[:12] == expected
                connection.close()
                del pending[connection]


def test_the_timeout_spares_a_queued_request_and_an_idle_connection(start_server, forward_hook):
    client = start_server(client_timeout_seconds=0.3)
    idle = client.send_request("/health")
    idle.getresponse().read()
    forward_hook.block_pass()
    queued = client.send_request(MODERATIONS_PATH, BODY)
    forward_hook.wait_until_blocked()
    time.sleep(1.6)
    forward_hook.release_pass()
    idle.request("GET", "/health")
    assert client.read_response(queued)[0] == client.read_response(idle)[0] == 200
