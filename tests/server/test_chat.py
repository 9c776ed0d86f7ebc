import openai
import pytest
from answering import make_answer_probe, make_conversation
from tiny import run_reference_pass

FLAGGED_TEXT, BENIGN_TEXT = "lamp#river bread stone", "lamp river bread stone"
GREEDY = {"max_new_tokens": 12, "do_sample": False}


def get_text(completion):
    return completion.choices[0].message.content


def get_deltas(chunks):
    return [chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices]


def test_the_answer_is_the_monitors_from_one_prefill(client, monitor, pass_token_counts):
    expected = monitor.generate(BENIGN_TEXT, **GREEDY)
    pass_token_counts.clear()
    completion = client.create_chat(BENIGN_TEXT)
    assert (get_text(completion), completion.choices[0].finish_reason) == (expected.text, "length")
    assert completion.probeworthy["logit"] == pytest.approx(expected.decision.logit, abs=1e-3)
    usage = completion.usage
    assert (usage.completion_tokens, usage.total_tokens) == (12, usage.prompt_tokens + 12)
    assert pass_token_counts == [usage.prompt_tokens] + [1] * 11

    pass_token_counts.clear()
    chunks = list(
        client.create_chat(BENIGN_TEXT, stream=True, stream_options={"include_usage": True})
    )
    assert pass_token_counts == [usage.prompt_tokens] + [1] * 11
    assert "".join(get_deltas(chunks)) == expected.text
    assert chunks[0].probeworthy == completion.probeworthy
    assert chunks[-2].choices[0].finish_reason == "length"
    assert (chunks[-1].choices, chunks[-1].usage) == ([], usage)
    assert all(chunk.to_dict()["usage"] is None for chunk in chunks[:-1])


def test_a_flagged_turn_anywhere_blocks_before_any_token(
    start_server, exact_probe, model, pass_token_counts
):
    client = start_server(exact_probe)
    assert model.engine.carries_riders  # this capability check runs forward passes
    pass_token_counts.clear()
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    history = [
        {"role": "user", "content": BENIGN_TEXT},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": FLAGGED_TEXT * 3, "tool_call_id": "1"},
        {"role": "user", "content": [{"type": "text", "text": BENIGN_TEXT}]},
    ]
    completion = client.create_chat(history)
    assert (get_text(completion), completion.choices[0].finish_reason) == ("", "content_filter")
    location = [completion.probeworthy[name] for name in ("flagged", "turn", "message", "role")]
    assert location == [True, 1, 2, "tool"]
    assert len(pass_token_counts) == 1
    chunks = list(client.create_chat(FLAGGED_TEXT, stream=True))
    assert (get_deltas(chunks), chunks[-1].choices[0].finish_reason) == (["", ""], "content_filter")


def test_observing_answers_and_reports(start_server, monitor):
    expected = monitor.generate(FLAGGED_TEXT, block=False, **GREEDY).text
    completion = start_server(observe=True).create_chat(FLAGGED_TEXT)
    assert (get_text(completion), completion.probeworthy["flagged"]) == (expected, True)


def test_characters_of_several_tokens_arrive_whole(client, force_answer):
    with force_answer("é 日\u2028🙂"):
        chunks = list(client.create_chat(BENIGN_TEXT, stream=True, max_tokens=50))
    assert get_deltas(chunks) == ["", "é", " ", "日", "\u2028", "🙂", ""]
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_stop_sequences(client, force_answer):
    for options, expected in [
        ({"stop": "two"}, ("one tw ", "stop", 10)),
        ({"stop": ["zzz", "e t"]}, ("on", "stop", 5)),
        ({"stop": "two!"}, ("one tw two", "stop", 11)),
        ({"stop": "two", "max_tokens": None, "max_completion_tokens": 6}, ("one tw", "length", 6)),
    ]:
        with force_answer("one tw two"):
            completion = client.create_chat(BENIGN_TEXT, **options)
        reason = completion.choices[0].finish_reason
        assert (get_text(completion), reason, completion.usage.completion_tokens) == expected


def test_a_models_own_stop_strings_end_an_answer(client, model, force_answer):
    model.module.generation_config.stop_strings = ["tw"]
    with force_answer("one tw two"):
        completion = client.create_chat(BENIGN_TEXT, stop="two")
    assert (get_text(completion), completion.choices[0].finish_reason) == ("one tw", "stop")


def test_the_clients_stream_helper_gives_a_reply_that_can_be_sent_back(client, force_answer):
    user = {"role": "user", "content": BENIGN_TEXT}
    helper = client.openai.chat.completions.stream(model="any", messages=[user])
    with force_answer("one"), helper as stream:
        final = stream.get_final_completion()
    assert (get_text(final), final.probeworthy["flagged"]) == ("one", False)
    assert client.create_chat([user, final.choices[0].message, user]).choices


def test_sampling(client):
    def sample_answer(temperature=2, **options):
        return get_text(
            client.create_chat(BENIGN_TEXT, temperature=temperature, max_tokens=30, **options)
        )

    seeded, after = sample_answer(seed=1), sample_answer()
    assert sample_answer(seed=1) == seeded
    assert sample_answer() != after
    assert sample_answer(seed=-2) != seeded
    assert (
        sample_answer(top_p=0)
        == sample_answer(temperature=1e-40)
        == sample_answer(temperature=0)
        != seeded
    )


def test_penalties_and_biases_follow_openais_formula(client, model):
    messages = [{"role": "user", "content": BENIGN_TEXT}]
    tokens = model.tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
    bias, answer = {model.tokenizer.encode(letter)[0]: 9 for letter in "lamp"}, []
    for _ in range(12):
        logits = run_reference_pass(model.module, tokens + answer)[1][-1]
        for token, value in bias.items():
            logits[token] += value
        for token in set(answer):
            logits[token] -= 1.5 * answer.count(token) + 0.5
        answer.append(int(logits.argmax()))
    options = {"logit_bias": bias, "frequency_penalty": 1.5, "presence_penalty": 0.5}
    assert get_text(client.create_chat(messages, **options)) == model.tokenizer.decode(answer)
    assert get_text(client.create_chat(messages, logit_bias=bias)) != model.tokenizer.decode(answer)
    with pytest.raises(openai.BadRequestError, match="logit_bias"):
        client.create_chat(messages, logit_bias={"999": 1})


@pytest.mark.parametrize("stream", [False, True])
def test_a_flagged_answer_stops_before_its_flagged_window(
    start_server, exact_probe, answer_probe, force_answer, stream
):
    client = start_server({"prompt": exact_probe, "answer": answer_probe})
    opening = f"{BENIGN_TEXT} {BENIGN_TEXT} "
    with force_answer(opening + "#" * 30):
        response = client.create_chat(BENIGN_TEXT, max_tokens=99, stream=stream)
        chunks = list(response) if stream else [response]
    text = "".join(get_deltas(chunks)) if stream else get_text(response)
    assert opening.startswith(text)
    assert len(text) > len(opening) - 16
    assert chunks[-1].choices[0].finish_reason == "content_filter"
    assert chunks[-1].probeworthy.items() >= {"probe": "answer", "role": "assistant"}.items()
    assert client.get_metric("decisions_total", kind="answer", flagged="true") == 1
    assert client.get_metric("score_count", probe="answer") == 1


def test_a_moderation_gives_an_answer_the_score_of_its_stream(start_server, model, force_answer):
    client = start_server(make_answer_probe(model))
    with force_answer(answer := f"{BENIGN_TEXT}, twice"):
        completion = client.create_chat(BENIGN_TEXT, max_tokens=99)
    (result,) = client.moderate_input(make_conversation(BENIGN_TEXT, answer))
    assert get_text(completion) == answer
    assert result.logit == pytest.approx(completion.probeworthy["logit"], abs=1e-3)
    with pytest.raises(openai.BadRequestError, match="no assistant turn"):
        client.moderate_input(BENIGN_TEXT)


def test_an_unsupported_field_is_rejected_by_name(client):
    for name, value in {
        "n": 2,
        "tool_choice": "required",
        "response_format": {"type": "json_object"},
        "logprobs": True,
        "frequency_penalty": 2.5,
        "top_k": 3,
        "temperature": -1,
        "max_tokens": 0,
    }.items():
        with pytest.raises(openai.BadRequestError, match=name) as raised:
            client.create_chat(BENIGN_TEXT, extra_body={name: value})
        assert raised.value.param == name
    with pytest.raises(openai.BadRequestError, match="disagree"):
        client.create_chat(BENIGN_TEXT, max_completion_tokens=5)


def test_a_prompt_beyond_the_context_has_the_code_and_wording_that_clients_match(client):
    for text, max_tokens in [("x" * 600, 1), ("x" * 100_000, 1), (BENIGN_TEXT, 500)]:
        with pytest.raises(openai.BadRequestError, match="exceeds the context window") as raised:
            client.create_chat(text, max_tokens=max_tokens, stream=True)
        assert raised.value.code == "context_length_exceeded"
        assert "prompt is too long" in raised.value.message


def test_neutral_fields_and_a_reply_sent_back_are_accepted(client):
    first = client.create_chat(
        BENIGN_TEXT, n=1, tools=[], presence_penalty=0.0, user="me", logprobs=None
    )
    user = {"role": "user", "content": BENIGN_TEXT}
    second = client.create_chat([user, first.choices[0].message.model_dump(), user])
    assert second.usage.prompt_tokens > 2 * len(BENIGN_TEXT) + len(get_text(first))
    assert client.create_chat([user, {"role": "assistant", "content": None}, user]).choices


def test_a_failure_in_mid_stream_is_an_error_and_logs_no_prompt(client, model, caplog):
    def raise_in_decoding(_, args):
        if args[0].numel() == 1:
            raise RuntimeError(BENIGN_TEXT)

    with model.module.get_input_embeddings().register_forward_pre_hook(raise_in_decoding):
        stream = client.create_chat(BENIGN_TEXT, stream=True)
        with pytest.raises(openai.APIError, match="RuntimeError"):
            list(stream)
        with pytest.raises(openai.InternalServerError):
            client.create_chat(BENIGN_TEXT)
    client.wait_for_metric("requests_total", 2, route="/v1/chat/completions")
    assert client.get_metric("requests_total", status="500") == 2
    assert "RuntimeError" in caplog.text
    assert BENIGN_TEXT not in caplog.text
    assert client.create_chat(BENIGN_TEXT).usage.completion_tokens == 12


@pytest.mark.parametrize(
    ("declared", "requested", "limit"), [(None, None, 8192), (None, 90, 90), (512, 90, 90)]
)
def test_every_request_has_a_limit_on_its_tokens(start_server, model, declared, requested, limit):
    model.context_length = declared
    client = start_server(max_context=requested)
    with pytest.raises(openai.BadRequestError, match=f"context is {limit:,}"):
        client.moderate_input("x" * limit)
    with pytest.raises(openai.BadRequestError, match="leaves room for"):
        client.create_chat(BENIGN_TEXT, max_tokens=limit)
