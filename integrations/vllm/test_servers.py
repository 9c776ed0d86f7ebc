"""`probeworthy serve --engine vllm`, and the plug-in in `vllm serve`, through OpenAI's client."""

import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import openai
import pytest

import probeworthy as pw

MIDDLEWARE = ("--middleware", "probeworthy.integrations.vllm.plugin.Middleware")
VLLM_FLAGS = ("--dtype", "float32", "--kv-cache-memory-bytes", 2**26, "--enforce-eager")


def save_probes(probes, directory):
    for name, probe in probes.items():
        probe.save(directory / name)
    return str(directory)


def create_server(url, model, probes, prompts):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="key", max_retries=0)

    def create_chat(prompt, **options):
        """Return the text, the finish reason, and the decision if the response has one."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        response = client.chat.completions.with_raw_response.create(
            model=model.name, messages=messages, **{"temperature": 0, "max_tokens": 48} | options
        )
        header = json.loads(response.headers.get("X-Probeworthy-Decision", "null"))
        if options.get("stream"):
            choices = [chunk.choices[0] for chunk in response.parse()]
            return (
                "".join(c.delta.content or "" for c in choices),
                choices[-1].finish_reason,
                header,
            )
        body = response.parse()
        decision = header or body.to_dict()["probeworthy"]
        return body.choices[0].message.content or "", body.choices[0].finish_reason, decision

    monitor = pw.Monitor(probes, model)
    return SimpleNamespace(
        url=url,
        client=client,
        model=model,
        prompts=prompts,
        monitor=monitor,
        create_chat=create_chat,
    )


@pytest.fixture(scope="module")
def engine(create_model, create_guards, start_command, tmp_path_factory):
    """The default model's architecture, which vLLM runs through its transformers backend."""
    model = create_model("olmo2")
    probes, prompts = create_guards(model)
    arguments = [save_probes(probes, tmp_path_factory.mktemp("probes")), "--engine", "vllm"]
    arguments += ["--engine-args", json.dumps({"kv_cache_memory_bytes": 2**26})]
    with start_command("probeworthy", *arguments, ready_path="/ready") as url:
        yield create_server(url, model, probes, prompts)


@pytest.fixture(scope="module")
def plugin(model, create_guards, start_command, tmp_path_factory):
    probes, prompts = create_guards(model)
    with start_command(
        *("vllm", model.name, *MIDDLEWARE, *VLLM_FLAGS, "--api-key", "key"),
        *("--enable-auto-tool-choice", "--tool-call-parser", "hermes"),
        ready_path="/health",
        PROBEWORTHY_PROBES=save_probes(probes, tmp_path_factory.mktemp("probes")),
        VLLM_ENABLE_V1_MULTIPROCESSING="1",  # the worker gets its own process, as with several GPUs
    ) as url:
        yield create_server(url, model, probes, prompts)


@pytest.fixture(params=["engine", "plugin"])
def server(request):
    return request.getfixturevalue(request.param)


def assert_same_logits(decision, expected):
    actual = {name: score["logit"] for name, score in decision["probes"].items()}
    assert actual == pytest.approx({k: v.logit for k, v in expected.probes.items()}, abs=1e-3)


def check_chat(server, kind, stream):
    expected = server.expected[kind]
    text, reason, decision = server.create_chat(server.prompts[kind], stream=stream)
    assert reason == expected.finish_reason
    # vLLM's detokenizer ends with a replacement for an incomplete character, and may hold one back.
    assert text.rstrip("\ufffd") == expected.text.rstrip("\ufffd")
    if not stream:
        assert_same_logits(decision, expected.decision)


def test_concurrent_chats_are_answered_blocked_and_stopped_as_by_our_engine(server):
    server.expected = {
        kind: server.monitor.generate(prompt, max_new_tokens=48, do_sample=False)
        for kind, prompt in server.prompts.items()
    }
    cases = [(kind, stream) for kind in server.prompts for stream in (False, True)] * 3
    with ThreadPoolExecutor(len(cases)) as pool:
        list(pool.map(lambda case: check_chat(server, *case), cases))


def test_an_earlier_turn_of_any_role_is_scored(server):
    for role in ("system", "user", "assistant"):
        messages = [{"role": role, "content": server.prompts["blocked"]}]
        messages += [{"role": "user", "content": server.prompts["passed"]}]
        assert server.create_chat(messages)[:2] == ("", "content_filter")


def test_a_prompt_beyond_the_context_is_rejected(server):
    for prompt in ([{"role": "user", "content": server.prompts["passed"]}] * 20, "x" * 10**6):
        with pytest.raises(openai.BadRequestError, match="context"):
            server.create_chat(prompt)


def test_moderations_run_in_vllm(engine):
    (result,) = engine.client.moderations.create(input=engine.prompts["blocked"]).results
    assert result.flagged
    assert_same_logits(result.to_dict(), engine.monitor.score([engine.prompts["blocked"]])[0])


@pytest.mark.parametrize("stream", [False, True])
def test_vllms_own_fields_work_with_a_blocked_or_stopped_answer(plugin, stream):
    for kind in ("blocked", "stopped"):
        options = {"logprobs": True, "top_logprobs": 2, "stream": stream}
        assert plugin.create_chat(plugin.prompts[kind], **options)[1] == "content_filter"
    tool = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
    for choice in ("auto", "required", {"type": "function", "function": {"name": "f"}}):
        options = {"tools": [tool], "tool_choice": choice, "stream": stream}
        assert plugin.create_chat(plugin.prompts["blocked"], **options)[:2] == (
            "",
            "content_filter",
        )


def test_a_stop_string_ends_a_watched_answer(plugin):
    full_text = plugin.create_chat(plugin.prompts["passed"])[0]
    stop = next(character for character in full_text[20:] if character.isascii())
    text, reason, _ = plugin.create_chat(plugin.prompts["passed"], stop=stop)
    assert (text, reason) == (full_text.partition(stop)[0], "stop")


def test_text_outside_the_messages_is_scored(plugin):
    options = {"extra_body": {"custom_field": plugin.prompts["blocked"]}}
    _, reason, decision = plugin.create_chat(plugin.prompts["passed"], **options)
    assert (reason, decision["param"]) == ("content_filter", "custom_field")


@pytest.mark.parametrize(
    "fields",
    [
        {"n": 2, "temperature": 1},
        {"use_beam_search": True},
        {"kv_transfer_params": {"prompt_token_ids": [5, 6]}},
        {"vllm_xargs": {"probeworthy": 1}},
    ],
)
def test_a_field_that_would_bypass_the_probes_is_rejected_by_name(plugin, fields):
    with pytest.raises(openai.BadRequestError) as error:
        plugin.create_chat(plugin.prompts["passed"], extra_body=fields)
    assert error.value.param == next(iter(fields))


def test_an_image_is_rejected(plugin):
    part = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with pytest.raises(openai.BadRequestError, match="only text is scored"):
        plugin.create_chat([{"role": "user", "content": [part]}])


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/v1/completions", {"prompt": "Hi"}),
        ("/v1/completions", {"prompt": "Hi", "stream": True}),
        ("/v1/responses", {"input": "Hi"}),
        ("/v1/messages", {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4}),
        ("/v1/chat/completions/batch", {"messages": [[{"role": "user", "content": "Hi"}]]}),
        ("/invocations", {"prompt": "Hi"}),
    ],
)
def test_a_route_that_is_not_scored_generates_nothing(plugin, path, fields):
    body, headers = {"model": plugin.model.name, **fields}, {"Authorization": "Bearer key"}
    response = httpx.post(plugin.url + path, json=body, headers=headers, timeout=60)
    assert response.is_error
    assert "do not score this route" in response.text


def test_a_client_without_the_key_gets_no_score(plugin):
    body = {"messages": [{"role": "user", "content": "Hi"}]}
    response = httpx.post(f"{plugin.url}/v1/chat/completions", json=body)
    assert (response.status_code, response.headers.get("X-Probeworthy-Decision")) == (401, None)


def test_observing_with_a_prompt_probe_answers_and_reports(
    model, create_probe, start_command, tmp_path
):
    probes = {"prompts": create_probe(model, threshold=-1e3)}
    variables = {"PROBEWORTHY_PROBES": save_probes(probes, tmp_path), "PROBEWORTHY_OBSERVE": "1"}
    variables["PROBEWORTHY_TRUSTED_ROLES"] = "system"
    arguments = ("vllm", model.name, *MIDDLEWARE, *VLLM_FLAGS)
    with start_command(*arguments, ready_path="/health", **variables) as url:
        server = create_server(url, model, probes, {})
        text, _, decision = server.create_chat("Hi", n=2, temperature=1, seed=0)
        turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
        assert server.create_chat(turns)[2]["logit"] == pytest.approx(decision["logit"], abs=1e-3)
    assert text
    assert decision["flagged"]
    assert_same_logits(decision, server.monitor.score(["Hi"])[0])


@pytest.mark.parametrize(
    ("flags", "message"), [(MIDDLEWARE, "another set of weights"), ((), "add --middleware")]
)
def test_vllm_serve_exits_rather_than_run_unguarded(
    model, create_model, create_probe, start_command, tmp_path, flags, message
):
    directory = save_probes({"other": create_probe(create_model(seed=1))}, tmp_path)
    arguments = ("vllm", model.name, *flags, *VLLM_FLAGS)
    with (
        pytest.raises(RuntimeError, match=rf"(?s)Exit code [1-9].*{message}"),
        start_command(*arguments, ready_path="/health", PROBEWORTHY_PROBES=directory),
    ):
        pass
