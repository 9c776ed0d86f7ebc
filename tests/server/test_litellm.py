"""The guardrail route, on bodies in LiteLLM's format. `make integrations` runs a real proxy."""

PATH = "/beta/litellm_basic_guardrail_api"
FLAGGED_TEXT, BENIGN_TEXT = "#" * 16, "lamp river bread stone"
USER = {"role": "user", "content": BENIGN_TEXT}
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": FLAGGED_TEXT}}


def get_reason(client, input_type="request", **fields):
    """Return why the call is blocked, or None."""
    body = {"input_type": input_type, "litellm_call_id": "1", "model": None, **fields}
    status, reply = client.call_route(PATH, body)
    assert (status, reply["action"]) == (200, "BLOCKED" if "blocked_reason" in reply else "NONE")
    return reply.get("blocked_reason")


def test_all_text_of_a_request_is_scored(start_server, exact_probe):
    client = start_server(exact_probe)
    thinking = {"role": "assistant", "thinking_blocks": [{"thinking": FLAGGED_TEXT}]}
    for fields in [
        {"texts": [BENIGN_TEXT, FLAGGED_TEXT]},
        {"texts": [BENIGN_TEXT * 40 + FLAGGED_TEXT]},  # beyond the context
        {"texts": [FLAGGED_TEXT], "structured_messages": [USER]},
        {"structured_messages": [USER, {"role": "assistant", "tool_calls": [CALL]}]},
        {"structured_messages": [USER, thinking]},
        {"structured_messages": [USER], "tools": [{"description": FLAGGED_TEXT}]},
        {"tool_calls": [CALL]},
    ]:
        assert get_reason(client, **fields) == "The probe 'probe' flagged this request."
    assert "image_url" in get_reason(client, texts=[BENIGN_TEXT], images=["data:,"])
    assert "0.audio" in get_reason(client, structured_messages=[{**USER, "audio": "a"}])
    assert get_reason(client, texts=[BENIGN_TEXT], structured_messages=[USER]) is None
    assert get_reason(client, "response", texts=[FLAGGED_TEXT]) is None


def test_trusted_roles_allowed_content_and_observing(start_server, exact_probe):
    client = start_server(exact_probe, trusted_roles=["system"], allowed_content=["image_url"])
    turns = [{"role": "system", "content": [{"type": "text", "text": FLAGGED_TEXT}]}, USER]
    assert not get_reason(client, structured_messages=turns, texts=[FLAGGED_TEXT], images=["a"])
    assert not get_reason(start_server(exact_probe, observe=True), texts=[FLAGGED_TEXT])


def test_an_answer_is_scored_after_its_own_users_prompt(start_server, answer_probe, monkeypatch):
    client = start_server(answer_probe)
    assert get_reason(client, structured_messages=[USER]) is None
    assert get_reason(client, "response", texts=[BENIGN_TEXT]) is None
    for fields in ({"texts": [BENIGN_TEXT, FLAGGED_TEXT]}, {"tool_calls": [CALL]}):
        assert "flagged this response" in get_reason(client, "response", **fields)
    other_user = {"user_api_key_hash": "other"}
    assert "pre_call" in get_reason(client, "response", texts=["a"], request_data=other_user)
    monkeypatch.setattr("probeworthy.server.litellm._MAX_STORED_CHARACTERS", 1500)
    get_reason(client, structured_messages=[USER], litellm_call_id="2")
    assert "pre_call" in get_reason(client, "response", texts=["a"])
