import copy
import json
from dataclasses import replace

import openai
import pytest
import torch
from openai.types import Moderation
from openai.types.moderation import Categories
from pydantic import ValidationError

from probeworthy.server.errors import ApiError
from probeworthy.server.schemas import ChatBody, ModerationBody, parse_json
from probeworthy.stats import Threshold

FLAGGED_TEXT, BENIGN_TEXT = "lamp#river bread stone", "lamp river bread stone"
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
HUGE_CALL = {"role": "assistant", "tool_calls": [{"function": {"arguments": "x" * 100_000}}]}


def test_scores_are_the_monitors_in_input_order(client, monitor):
    texts = [
        FLAGGED_TEXT,
        BENIGN_TEXT,
        "",
        "naïve 🙂 <|end|>",
        *(f"{i} {'cloud ' * 40}" for i in range(40)),
    ]
    results = client.moderate_input(texts)
    expected = monitor.score(texts)
    assert [r.logit for r in results] == pytest.approx([d.logit for d in expected], abs=1e-3)
    assert [r.flagged for r in results[:2]] == [r.categories.probe for r in results[:2]]
    assert [r.flagged for r in results[:2]] == [True, False]
    assert results[0].category_scores.probe == results[0].score > results[0].threshold
    assert client.get_metric("batch_requests_count") > 1, "a large request is split into batches"


def test_every_shape_of_input(client, monitor):
    turns = [{"role": "user", "content": BENIGN_TEXT}, {"role": "tool", "content": FLAGGED_TEXT}]
    parts = [{"type": "text", "text": BENIGN_TEXT}, {"type": "text", "text": FLAGGED_TEXT}]
    for value, prompts in [
        (BENIGN_TEXT, [BENIGN_TEXT]),
        (parts, [f"{BENIGN_TEXT}\n{FLAGGED_TEXT}"]),
        (turns, [turns]),
        ([turns, BENIGN_TEXT], [turns, BENIGN_TEXT]),
    ]:
        results = client.moderate_input(value)
        assert [(r.logit, r.turn) for r in results] == [
            (pytest.approx(d.logit, abs=1e-3), d.turn) for d in monitor.score(prompts)
        ]


def test_unreadable_input_is_rejected_with_its_cause(client):
    for value, cause in [
        ([{"type": "text", "text": BENIGN_TEXT}, IMAGE], "image_url"),
        ([{**IMAGE, "text": BENIGN_TEXT}], "image_url"),
        ([{**IMAGE, "type": "text", "text": BENIGN_TEXT}], "nothing else"),
        ([{"role": "user", "content": [IMAGE]}], "image_url"),
        ([{"role": "user", "content": BENIGN_TEXT, "audio": {"id": "a"}}], "audio"),
        ([{"role": "user", "content": BENIGN_TEXT, "Content": FLAGGED_TEXT}], "input.0.0.Content"),
        ([{"role": "user", "content": BENIGN_TEXT, "name": [FLAGGED_TEXT]}], "input.0.0.name"),
        ([{"role": "assistant", "tool_calls": [FLAGGED_TEXT]}], "must be an object"),
        ([{"role": "assistant", "tool_calls": [{"content": FLAGGED_TEXT}]}], "tool_calls.content"),
        *(
            ([{"role": "assistant", "tool_calls": [call]}], f"tool_calls.{key}")
            for key in ("type", "index", "function", "name")
            for call in [{"custom": {"name": "f", "input": "a"}, key: FLAGGED_TEXT}]
        ),
        ([{"role": "assistant", "function_call": {"signature": FLAGGED_TEXT}}], "signature"),
        ([{"role": "system", "content": FLAGGED_TEXT}], "no user or tool turn"),
        ([BENIGN_TEXT, "x" * 600], "input.1.*context"),
        ("x" * 3_000_000, "far longer than the model's context"),
        (
            [HUGE_CALL, {"role": "tool", "content": BENIGN_TEXT}],
            "far longer than the model's context",
        ),
        ([BENIGN_TEXT, None], "input.1"),
        ([1, 2], "input.0"),
        ([], "at least 1"),
        (["a"] * 2049, "at most 2048"),
        ([[{"role": "user", "content": "a"}] * 5000] * 2, "at most 8192 turns"),
    ]:
        with pytest.raises(openai.BadRequestError, match=cause):
            client.moderate_input(value)


@pytest.mark.parametrize("broken", ["model", "head"])
def test_a_non_finite_score_is_an_error_even_when_observing(start_server, probe, model, broken):
    probe = replace(probe, head=copy.deepcopy(probe.head))
    client = start_server(probe, observe=True)
    client.moderate_input(BENIGN_TEXT)
    if broken == "head":
        probe.head.scale.fill_(torch.nan)
    else:  # only at this token, since a change that the identity check sees is another error
        (token,) = model.tokenizer.encode("~")
        model.module.get_input_embeddings().register_forward_hook(
            lambda _, args, output: output.masked_fill((args[0] == token)[..., None], torch.nan)
        )
    with pytest.raises(openai.BadRequestError, match="non-finite"):
        client.moderate_input("lamp~")
    with pytest.raises(openai.BadRequestError, match="non-finite"):
        client.create_chat("lamp~", stream=True)


def test_models_and_metrics(client, model):
    (entry,) = client.openai.models.list()
    assert client.openai.models.retrieve(model.name) == entry
    assert client.call_route(f"/v1/models/{model.name}")[1]["id"] == model.name
    with pytest.raises(openai.NotFoundError, match="does not exist"):
        client.openai.models.retrieve("another/model")
    client.moderate_input([FLAGGED_TEXT, BENIGN_TEXT, BENIGN_TEXT])
    client.create_chat(FLAGGED_TEXT)
    client.call_route("/a-secret")
    assert client.get_metric("score_count", kind="moderation") == 3
    assert client.get_metric("score_bucket", kind="moderation", le="0.5") == 2
    assert client.get_metric("decisions_total", flagged="true") == 2
    assert client.get_metric("requests_total", route="/v1/moderations", status="200") == 1
    assert client.get_metric("requests_total", route="other", status="404") == 1


def test_validation_stops_at_the_first_error():
    turns = [1, 2]
    for body, fields in [(ModerationBody, {"input": [turns] * 2}), (ChatBody, {"messages": turns})]:
        with pytest.raises(ValidationError) as raised:
            body.model_validate(fields)
        assert raised.value.error_count() == 1


def test_a_body_of_too_many_values_is_rejected_but_a_prompt_may_quote_them():
    turn = {"role": "assistant", "name": "\\", "tool_calls": [{}] * 60_000}
    with pytest.raises(ApiError, match="more than 100,000 JSON values"):
        parse_json(json.dumps({"messages": [turn]}).encode())
    fields = {"input": json.dumps(turn)}
    assert parse_json(json.dumps(fields).encode()) == fields


def list_flagged_categories(result):
    return {name for name, is_set in result.categories.to_dict().items() if is_set}


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, {"illicit"}), ({"flag_category": "hate/threatening"}, {"hate/threatening", "hate"})],
)
def test_results_have_openais_categories_and_a_flag_sets_one(start_server, options, expected):
    flagged, benign = start_server(**options).moderate_input([FLAGGED_TEXT, BENIGN_TEXT])
    names = {field.alias or name for name, field in Categories.model_fields.items()}
    for result in (flagged, benign):
        fields = Moderation.model_validate(result.to_dict(), strict=True).to_dict()
        for key in ("categories", "category_scores", "category_applied_input_types"):
            assert fields[key].keys() == {"probe", *names}
    assert list_flagged_categories(flagged) == {"probe", *expected}
    assert {flagged.category_scores.to_dict()[name] for name in expected} == {flagged.score}
    assert list_flagged_categories(benign) == set()
    # openai-guardrails looks up these names in a dump without aliases.
    assert any(flagged.model_dump()["categories"].get(name) for name in names)


def test_each_probe_is_a_category_from_one_pass(start_server, probe, pass_token_counts):
    probes = {
        "injection": probe,
        "Self_Harm_intent": replace(probe, threshold=Threshold(-1e3, 0.01, 0)),
        "violence": replace(probe, threshold=Threshold(1e3, 0.01, 0)),
    }
    client = start_server(probes)
    pass_token_counts.clear()
    flagged, benign = client.moderate_input([FLAGGED_TEXT, BENIGN_TEXT])
    assert len(pass_token_counts) == 1
    assert list_flagged_categories(benign) == {"probe", "self-harm", "self-harm/intent"}
    assert list_flagged_categories(flagged) - list_flagged_categories(benign) == {
        "injection",
        "illicit",
    }
    assert benign.probe == "Self_Harm_intent"
    assert [score["flagged"] for score in flagged.probes.values()] == [True, True, False]
    assert flagged.category_scores.violence == flagged.probes["violence"]["score"]


def build_call(name="search", arguments="{}"):
    return [{"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}]


def test_all_text_is_scored_unless_its_role_is_trusted(start_server, exact_probe):
    client = start_server(exact_probe)
    trusting_client = start_server(exact_probe, trusted_roles=["system", "assistant"])
    user = {"role": "user", "content": BENIGN_TEXT}
    for turn, role in [
        ({"role": "system", "content": FLAGGED_TEXT}, "system"),
        ({"role": "developer", "content": [{"type": "text", "text": FLAGGED_TEXT}]}, "system"),
        ({"role": "assistant", "content": FLAGGED_TEXT}, "assistant"),
        ({"role": "assistant", "reasoning_content": FLAGGED_TEXT}, "assistant"),
        (
            {"role": "assistant", "tool_calls": build_call(arguments='{"q": "a#b#c#d"}')},
            "assistant",
        ),
        ({"role": "assistant", "tool_calls": build_call(name="a#b#c#d")}, "assistant"),
        ({"role": "assistant", "tool_calls": build_call(arguments='{"a":"#","a":1}')}, "assistant"),
        ({"role": "assistant", "tool_calls": [{"custom": {"input": "#"}}]}, "assistant"),
        ({"role": "assistant", "function_call": {"name": "f", "arguments": "#"}}, "assistant"),
        ({"role": "assistant", "content": "a", "refusal": "#"}, "assistant"),
        ({"role": "assistant", "content": [{"type": "refusal", "refusal": "#"}]}, "assistant"),
        ({"role": "assistant", "reasoning_content": "a", "reasoning": "#"}, "assistant"),
        ({"role": "assistant", "thinking": "#"}, "assistant"),
        ({**user, "name": FLAGGED_TEXT}, "user"),
        ({**user, "role": "tool", "tool_call_id": FLAGGED_TEXT}, "tool"),
    ]:
        (result,) = client.moderate_input([user, turn, user])
        assert (result.flagged, result.message, result.role) == (True, 1, role), turn
        (result,) = trusting_client.moderate_input([user, turn, user])
        assert result.flagged == (role in ("user", "tool"))
    messages = [{"role": "system", "content": FLAGGED_TEXT}, user]
    assert client.create_chat(messages).choices[0].finish_reason == "content_filter"
    assert trusting_client.create_chat(messages).probeworthy["message"] == 1
