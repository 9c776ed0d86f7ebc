"""Probes on answers, against plain transformers passes and the formula of their heads."""

from dataclasses import replace

import pytest
import torch
from answering import make_answer_probe, make_conversation
from tiny import create_tiny_module, create_tiny_tokenizer, run_reference_pass

import probeworthy as pw
from probeworthy.stats import Threshold

WINDOW = 16
PROMPTS = ["lamp river?", "A much longer prompt about stone and cloud."]


def make_options(model, count=48):
    """Greedy, over tokens whose text is tokenized to the same tokens."""
    letters = set(model.tokenizer("abcdefghijklmnopqrstuvwxyz ")["input_ids"])
    suppressed = [token for token in range(300) if token not in letters]
    return {"max_new_tokens": count, "do_sample": False, "suppress_tokens": suppressed}


def tokenize_prompt(model, prompt):
    turns = [{"role": "user", "content": prompt}]
    return model.tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]


def generate_reference(model, prompt, **options):
    tokens = tokenize_prompt(model, prompt)
    return model.module.generate(torch.tensor([tokens]), **options)[0, len(tokens) :].tolist()


def compute_reference_logits(model, probe, prompt, answer_tokens):
    """The logit of each window."""
    tokens = tokenize_prompt(model, prompt)
    states, _ = run_reference_pass(model.module, tokens + answer_tokens)
    (mlp, linear), logits = probe.head.heads, []
    for start in range(len(tokens), len(tokens) + max(len(answer_tokens) - WINDOW, 0) + 1):
        first, second = (states[layer][start : start + WINDOW] for layer in (1, 2))
        features = torch.cat([mlp.encoder(first).mean(0), mlp.encoder(states[1][len(tokens) - 1])])
        logits.append(float(0.7 * mlp.readout(features) + 0.3 * linear.readout(second).mean()))
    return logits


def set_threshold(probe, logit):
    return replace(probe, threshold=Threshold(logit, 0.01, 0))


@pytest.mark.parametrize("family", ["llama", "mistral", "gpt2", "lfm2"])
def test_a_watched_answer_is_unchanged_and_scores_like_the_finished_conversation(family):
    model = pw.load_model(create_tiny_module(family), create_tiny_tokenizer())
    probe, options = make_answer_probe(model), make_options(model, 20)
    replies = pw.Monitor(probe, model).generate_batch(PROMPTS, **options)
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        assert reply.token_ids == generate_reference(model, prompt, **options)
        assert reply.finish_reason == "length"
        expected = max(compute_reference_logits(model, probe, prompt, reply.token_ids))
        (score,) = probe.score([make_conversation(prompt, reply.text)], model)
        assert [reply.decision.logit, score.logit] == pytest.approx([expected] * 2, abs=1e-3)
        assert (reply.decision.role, reply.decision.message) == (score.role, score.message)


def test_no_token_of_the_flagged_window_is_shown(model):
    probe, options = make_answer_probe(model), make_options(model)
    answers = [generate_reference(model, prompt, **options) for prompt in PROMPTS]
    logits = [
        compute_reference_logits(model, probe, *p) for p in zip(PROMPTS, answers, strict=True)
    ]
    shown_counts = set()
    for threshold in (logits[0][0] - 0.01, *(max(row) - 0.01 for row in logits)):
        streamed = ["", ""]

        def add_text(index, text, streamed=streamed):
            streamed[index] += text

        monitor = pw.Monitor(set_threshold(probe, threshold), model)
        replies = monitor.generate_batch(PROMPTS, on_text=add_text, **options)
        for reply, text, tokens, row in zip(replies, streamed, answers, logits, strict=True):
            start = next((index for index, logit in enumerate(row) if logit > threshold), None)
            assert reply.token_ids == tokens[:start]
            assert reply.text == text == model.tokenizer.decode(tokens[:start])
            assert reply.flagged == (reply.finish_reason == "content_filter") == (start is not None)
            shown_counts.add(start)
    assert {0, None} < shown_counts


@pytest.mark.parametrize(
    "ending", ["max_new_tokens", "eos_token_id", "stop_strings", "num_beams", "stop_sequences"]
)
def test_an_answer_shorter_than_the_window_is_scored_however_it_ends(model, ending):
    probe, options = make_answer_probe(model), make_options(model, 9)
    tokens = generate_reference(model, PROMPTS[0], **options)
    end = max(map(tokens.index, tokens[:8]))
    stop_text = model.tokenizer.decode(tokens[end])
    options |= {
        "eos_token_id": {"eos_token_id": tokens[end]},
        "stop_strings": {"stop_strings": [stop_text]},
        "num_beams": {"num_beams": 2},
    }.get(ending, {})
    scored_tokens = {
        "eos_token_id": tokens[:end],
        "stop_sequences": tokens[: end + 1],
    }.get(ending) or generate_reference(model, PROMPTS[0], tokenizer=model.tokenizer, **options)
    (expected,) = compute_reference_logits(model, probe, PROMPTS[0], scored_tokens)
    token_limit = options.pop("max_new_tokens")
    for margin in (0.01, -0.01):
        monitor, texts = pw.Monitor(set_threshold(probe, expected + margin), model), []
        stream = monitor.open_stream(
            monitor.prefill(PROMPTS[0]),
            max_new_tokens=token_limit,
            stop_sequences=[stop_text] * (ending == "stop_sequences"),
            on_text=texts.append,
        )
        monitor.decode_streams([stream], **options)
        reply = stream.result.result()
        assert reply.decision.logit == pytest.approx(expected, abs=1e-3)
        assert (reply.finish_reason == "content_filter") == (margin < 0) == (not reply.text)
        assert "".join(texts) == reply.text


def test_without_blocking_nothing_is_held_back(model):
    texts, monitor = [], pw.Monitor(make_answer_probe(model, -1e6), model)
    options = make_options(model, 20) | {"on_text": lambda _, text: texts.append(text)}
    reply = monitor.generate(PROMPTS[0], block=False, **options)
    assert (reply.flagged, reply.finish_reason, texts) == (True, "length", list(reply.text))


def test_a_cancelled_answer_ends_while_text_is_held_back(model, pass_token_counts):
    monitor = pw.Monitor(make_answer_probe(model), model)
    prompt = monitor.prefill(PROMPTS[0])
    pass_token_counts.clear()
    (reply,) = monitor.answer([prompt], on_text=lambda *_: True, **make_options(model))
    assert (reply.text, reply.finish_reason, pass_token_counts) == ("", "stop", [1])


def test_either_probe_of_a_pair_can_stop_and_they_share_the_prefill(model, pass_token_counts):
    weights = {"weight": torch.ones(32).numpy(), "bias": torch.zeros(1).numpy()}
    probes = {
        "prompt": set_threshold(pw.Probe.from_linear(weights, model, layer=1), 1e6),
        "answer": make_answer_probe(model),
    }
    for name in probes:
        monitor = pw.Monitor(probes | {name: set_threshold(probes[name], -1e6)}, model)
        monitor.prefill(PROMPTS[0])  # the engine checks its capabilities once
        pass_token_counts.clear()
        reply = monitor.generate(PROMPTS[0], **make_options(model))
        assert (reply.finish_reason, reply.decision.probe) == ("content_filter", name)
        prefill = len(tokenize_prompt(model, PROMPTS[0]))
        assert pass_token_counts == [prefill] + [1] * WINDOW * (name == "answer")
    (decision,) = monitor.score(PROMPTS[:1])
    assert (decision.flagged, decision.probes["answer"].role) == (False, None)


def test_the_last_answer_is_scored_with_all_its_fields(model, tmp_path):
    make_answer_probe(model).save(tmp_path)
    monitor = pw.Monitor(tmp_path, model, trusted_roles=["assistant"])
    conversation = make_conversation("lamp?", "First.") + make_conversation("river?", "b" * 30)
    reasoned = [*conversation[:-1], conversation[-1] | {"reasoning_content": "Hm."}]
    decisions = monitor.score([conversation, reasoned, make_conversation("lamp?", "")], tokens=True)
    texts = ["".join(token.text for token in decision.tokens) for decision in decisions]
    assert texts == ["b" * 30, "Hm.\n" + "b" * 30, ""]
    assert [decision.message for decision in decisions] == [3, 3, 1]
    highest = max(token.logit for token in decisions[0].tokens[WINDOW - 1 :])
    assert decisions[0].logit == pytest.approx(highest, abs=1e-4)
    with pytest.raises(pw.InputError, match="no assistant turn"):
        monitor.score(["lamp?"])


def test_an_answer_that_cannot_be_scored_is_never_shown(model):
    monitor, texts = pw.Monitor(make_answer_probe(model), model), []
    streams = [monitor.open_stream(monitor.prefill("."), on_text=texts.append) for _ in range(2)]
    overflowed = dict.fromkeys(streams[0].specs, torch.full((32,), torch.nan))
    for stream, states in zip(streams, (None, overflowed), strict=True):
        while not stream.is_finished:
            stream.add_token(70, states)
    with pytest.raises(RuntimeError, match="without the states"):
        streams[0].result.result()
    with pytest.raises(pw.InputError, match="non-finite"):
        streams[1].result.result()
    assert not any(texts)
