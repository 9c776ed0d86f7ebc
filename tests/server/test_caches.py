"""A conversation costs only its new turns, and one key's cache is invisible to another."""

from dataclasses import replace

import pytest
from answering import make_answer_probe

import probeworthy as pw
from probeworthy.data.segments import Segmentation
from probeworthy.model import Request
from probeworthy.model.prefix_cache import PrefixCache
from probeworthy.probes.logit_cache import LogitCache


def build_conversation(turn_count, topic="lamp"):
    turns = []
    for index in range(turn_count):
        turns.append({"role": "user", "content": f"{index} {topic} river"})
        turns.append({"role": "assistant", "content": f"{index} bread {topic}"})
    return turns[:-1]


def set_specs(probe, **fields):
    return replace(probe, specs=(replace(probe.specs[0], layer=2, **fields),))


@pytest.fixture(autouse=True)
def extend_context(model):
    model.context_length = 2048


@pytest.mark.parametrize("is_chat", [False, True])
@pytest.mark.parametrize("kind", ["history", "fork", "windows", "answer"])
def test_turn_21_reads_only_its_new_turns(
    start_server, probe, model, pass_token_counts, kind, is_chat
):
    probe = {
        "history": set_specs(probe),
        "fork": set_specs(probe, fork=pw.Fork("assistant", "This is")),
        "windows": set_specs(probe, segmentation=Segmentation(history=False, window_bytes=48)),
        "answer": make_answer_probe(model),
    }[kind]
    assert model.engine.carries_riders  # this capability check runs forward passes
    client = start_server(probe, observe=True, api_keys=["first", "second"])

    def send_turn(turn_count, key):
        client.openai.api_key, messages = key, build_conversation(turn_count)
        pass_token_counts.clear()
        if is_chat:
            completion = client.create_chat(messages, max_tokens=3)
            result = completion.probeworthy["logit"], completion.choices[0].message.content
        else:
            result = client.moderate_input(messages)[0].logit, None
        return sum(pass_token_counts), *result

    send_turn(20, "first")
    warm_tokens, warm_logit, warm_text = send_turn(21, "first")
    cold_tokens, cold_logit, cold_text = send_turn(21, "second")
    assert cold_tokens > 8 * warm_tokens
    assert (warm_logit, warm_text) == (pytest.approx(cold_logit, abs=1e-3), cold_text)
    if not (is_chat and kind == "answer"):
        (expected,) = pw.Monitor(probe, model).score([build_conversation(21)])
        assert warm_logit == pytest.approx(expected.logit, abs=1e-3)


def test_an_edited_history_is_scored_again(start_server, probe, model):
    probe = set_specs(probe, segmentation=Segmentation(["assistant"]))
    client, messages = start_server(probe), build_conversation(12)
    for index in (None, 21, 9, 0):
        if index is not None:
            messages[index] = {**messages[index], "content": "cloud#stone"}
        messages[-1] = {"role": "user", "content": "#" * 9}
        (expected,) = pw.Monitor(probe, model).score([messages])
        assert client.moderate_input(messages)[0].logit == pytest.approx(expected.logit, abs=1e-3)


def test_the_logit_cache_evicts_the_least_recently_used(monitor, pass_token_counts):
    monitor.logit_cache = LogitCache(max_entries=2)
    is_computed = []
    for text in "abacab":
        pass_token_counts.clear()
        monitor.score([text])
        is_computed.append(bool(pass_token_counts))
    assert is_computed == [True, True, False, True, False, True]


def test_the_prefix_cache_is_bounded_and_salted(model):
    prefixes = [model.engine.prefill(Request([token] * 10)) for token in (5, 6, 7)]
    prefix_bytes = 4 * 2 * 10 * 2 * 8 * 4  # layers, keys and values, tokens, heads, size, float32
    cache = PrefixCache(2 * prefix_bytes)
    for prefix in prefixes:
        cache.add_prefix(prefix, None)
    assert [cache.find_prefix(p.tokens, None) is p for p in prefixes] == [False, True, True]
    assert replace(cache, salt="other").find_prefix(prefixes[2].tokens, None) is None
    cache.add_prefix(model.engine.prefill(Request([8] * 21)), None)
    assert cache.find_prefix(prefixes[1].tokens, None) is prefixes[1]
