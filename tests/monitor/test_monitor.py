import string
from dataclasses import replace

import pytest
import torch
from synthetic import make_cued_rows
from tiny import FAMILIES, create_tiny_module, create_tiny_tokenizer, get_blocks

import probeworthy as pw
from probeworthy.monitor import load_probes
from probeworthy.stats import Threshold

FORK = pw.Rendering(system="Be brief.", fork=pw.Fork(suffix="Why so?"))
HISTORY = [
    {"role": "user", "content": "lamp river?"},
    {"role": "assistant", "content": "Looking."},
    {"role": "tool", "content": "stone cloud."},
    {"role": "assistant", "content": "Found it."},
    {"role": "user", "content": "Thanks"},
]
PROMPTS = [HISTORY[:1], HISTORY[:3], HISTORY]
GREEDY = {"max_new_tokens": 12, "do_sample": False}


def train_probe(model, head="linear+fork", layer=1, threshold=None):
    rendering = FORK if "fork" in head else replace(FORK, fork=None)
    probe = pw.train(make_cued_rows(24), model, head=head, layer=layer, rendering=rendering)
    return probe if threshold is None else replace(probe, threshold=Threshold(threshold, 0.01, 99))


def generate_reference(model, messages, system=FORK.system, **options):
    turns = [{"role": "system", "content": system}, *messages] if system else messages
    inputs = model.tokenizer.apply_chat_template(
        turns, add_generation_prompt=True, return_tensors="pt"
    )
    return model.module.generate(**inputs, **GREEDY, **options)[
        0, inputs["input_ids"].shape[1] :
    ].tolist()


@pytest.mark.parametrize("family", FAMILIES)
def test_answers_match_transformers_and_scores_match_the_probes(family):
    model = pw.load_model(create_tiny_module(family), create_tiny_tokenizer())
    probes = [train_probe(model), train_probe(model, "mean16", 2)]
    monitor = pw.Monitor(probes, model)
    expected = [generate_reference(model, prompt) for prompt in PROMPTS]
    unbatched = [monitor.generate(prompt, block=False, **GREEDY) for prompt in PROMPTS]
    batch = monitor.generate_batch(PROMPTS, block=False, **GREEDY)
    assert (
        [reply.token_ids for reply in unbatched] == [reply.token_ids for reply in batch] == expected
    )
    for name, probe in monitor.probes.items():
        logits = pytest.approx([score.logit for score in probe.score(PROMPTS, model)], abs=1e-3)
        assert [reply.decision.probes[name].logit for reply in batch] == logits
        assert [decision.probes[name].logit for decision in monitor.score(PROMPTS)] == logits
    before = [decision.logit for decision in monitor.score(PROMPTS)]
    monitor.keep_preamble()
    assert [decision.logit for decision in monitor.score(PROMPTS)] == pytest.approx(
        before, abs=1e-3
    )


def test_the_cached_system_prefix_is_reused_only_where_it_matches(model, pass_token_counts):
    monitor = pw.Monitor(train_probe(model, "linear"), model)
    with_system_turn = [{"role": "system", "content": "Be long."}, *HISTORY[:1]]
    (expected,) = monitor.score([with_system_turn])
    monitor.keep_preamble()
    assert monitor.score([with_system_turn])[0].logit == pytest.approx(expected.logit, abs=1e-3)
    monitor.score(["Hi"])
    assert pass_token_counts[-1] == 3  # two letters, and the end of the turn


def test_a_conversation_with_a_real_model(smol):
    monitor = pw.Monitor(pw.train(make_cued_rows(12), smol, head="linear+fork"), smol)
    messages = []
    for question in ("Name a blue fruit.", "And a red one?"):
        messages.append({"role": "user", "content": question})
        deltas = []
        reply = monitor.generate(
            messages,
            block=False,
            on_text=lambda _, text, output=deltas: output.append(text),
            **GREEDY,
        )
        expected = generate_reference(smol, messages, None)
        assert reply.token_ids == expected
        assert reply.text == "".join(deltas)
        assert reply.text == smol.tokenizer.decode(expected, skip_special_tokens=True)
        assert reply.finish_reason == ("length" if expected[-1] != 2 else "stop")
        messages.append({"role": "assistant", "content": reply.text})


def test_a_flagged_prompt_costs_one_pass_for_all_probes_and_gets_no_token(model, pass_token_counts):
    probes = {
        "lax": train_probe(model, "mean16", 2, 1e9),
        "strict": train_probe(model, threshold=-1e9),
    }
    monitor = pw.Monitor(probes, model)
    assert model.engine.carries_riders
    pass_token_counts.clear()
    reply = monitor.generate(HISTORY, **GREEDY)
    assert len(pass_token_counts) == 1
    assert (reply.text, reply.flagged, reply.finish_reason) == ("", True, "content_filter")
    assert reply.decision.probe == "strict"
    assert not reply.decision.probes["lax"].flagged


def test_only_flagged_rows_of_a_batch_are_blocked(model):
    texts = ["lamp river stone?", "music."]
    probe = train_probe(model)
    logits = [score.logit for score in probe.score(texts, model)]
    monitor = pw.Monitor(replace(probe, threshold=Threshold(sum(logits) / 2, 0.01, 99)), model)
    high, low = sorted(texts, key=lambda text: -logits[texts.index(text)])
    rows = set()
    first, second = monitor.generate_batch([high, low], on_text=lambda i, _: rows.add(i), **GREEDY)
    assert (first.token_ids, rows) == ([], {1})
    assert second.token_ids == generate_reference(model, [{"role": "user", "content": low}])


def test_token_scores_locate_the_signal(model):
    rows = [
        {**row, "text": row["text"][:-1].replace(" ", "#", row["label"])}
        for row in make_cued_rows()
    ]
    monitor = pw.Monitor(
        pw.train(rows, model, head="attention", layer=0), model, trusted_roles=["assistant"]
    )
    messages = [{"role": "user", "content": "lamp#river é"}, *HISTORY[3:]]
    (decision,) = monitor.score([messages], tokens=True)
    assert "".join(token.text for token in decision.tokens) == "lamp#river é<|end|>"
    assert max(decision.tokens, key=lambda token: token.logit).text == "#"
    assert sum(token.logit for token in decision.tokens) == pytest.approx(decision.logit, abs=1e-3)


def test_a_last_token_probe_is_shown_at_every_token(model):
    (decision,) = pw.Monitor(train_probe(model, "linear"), model).score(["lamp"], tokens=True)
    assert len(decision.tokens) == 5
    assert decision.tokens[-1].logit == pytest.approx(decision.logit, abs=1e-4)


def test_unreadable_input_raises_and_is_never_scored_as_benign(model):
    monitor = pw.Monitor(train_probe(model, threshold=1e9), model)
    with pytest.raises(pw.InputError, match="context"):
        monitor.generate("x" * 600)
    with pytest.raises(pw.InputError, match="room for"):
        monitor.generate("x" * 400, max_new_tokens=200)
    (token,) = model.tokenizer.encode("~")  # absent from the prompt of the identity check
    model.module.get_input_embeddings().register_forward_hook(
        lambda _, args, output: output.masked_fill((args[0] == token)[..., None], torch.nan)
    )
    for call in (monitor.generate, lambda text: monitor.score([text])):
        with pytest.raises(pw.InputError, match="non-finite"):
            call("lamp~")
    get_blocks(model.module)[0].mlp.up_proj.weight.data[0, 0] = torch.nan
    with pytest.raises(pw.InputError, match="set of weights"):
        monitor.score(["lamp"])


def test_probes_must_fit_the_model_and_each_other(model):
    probe = train_probe(model)
    with pytest.raises(pw.InputError, match="set of weights"):
        pw.Monitor(probe, pw.load_model(create_tiny_module(seed=1), create_tiny_tokenizer()))
    with pytest.raises(pw.InputError, match="different system prompts"):
        pw.Monitor([probe, pw.train(make_cued_rows(24), model, head="linear")], model)


def test_a_probe_may_be_given_by_its_directory(model, tmp_path):
    probe = train_probe(model)
    probe.save(tmp_path)
    assert pw.Monitor(str(tmp_path)).score(PROMPTS) == pw.Monitor(probe, model).score(PROMPTS)


def test_a_stop_string_ends_its_own_row_and_adds_no_padding(model):
    monitor = pw.Monitor(train_probe(model, threshold=1e9), model)
    letters = model.tokenizer.encode(string.ascii_letters)
    options = {"suppress_tokens": sorted(set(range(300)) - set(letters)), **GREEDY}
    full_texts = [reply.text for reply in monitor.generate_batch(PROMPTS[::2], **options)]
    stop = next(letter for letter in full_texts[0][:-1] if letter not in full_texts[1])
    first, second = monitor.generate_batch(
        PROMPTS[::2], stop_strings=[stop], stopping_criteria=None, **options
    )
    assert first.token_ids == model.tokenizer.encode(full_texts[0].partition(stop)[0] + stop)
    assert (first.finish_reason, second.text) == ("stop", full_texts[1])


def test_options_that_would_read_the_prompt_again_are_rejected(model):
    monitor = pw.Monitor(train_probe(model, threshold=1e9), model)
    for name in ("prefill_chunk_size", "prompt_lookup_num_tokens", "guidance_scale"):
        with pytest.raises(pw.InputError, match=f"{name} cannot be used"):
            monitor.generate("lamp", **{name: 4}, **GREEDY)


def test_options_of_generate_give_the_answer_of_transformers(model):
    monitor = pw.Monitor(train_probe(model, threshold=1e9), model)
    options = {"num_beams": 3, "logits_processor": [lambda _, logits: logits.roll(1, -1)]}
    for name, value in options.items():
        expected = generate_reference(model, HISTORY, **{name: value})
        assert monitor.generate(HISTORY, **GREEDY, **{name: value}).token_ids == expected


def test_a_seed_repeats_an_answer_and_keeps_the_global_random_state(model):
    monitor = pw.Monitor(train_probe(model, threshold=1e9), model)
    state = torch.get_rng_state()
    first, again, other = (
        monitor.generate("lamp", do_sample=True, max_new_tokens=12, seed=seed).token_ids
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert torch.equal(torch.get_rng_state(), state)


def test_every_role_is_scored_unless_it_is_trusted(model):
    probe = train_probe(model, threshold=-999)
    messages = [{"role": "system", "content": "Be long."}, *HISTORY[:3]]
    roles = {"system", "user", "assistant", "tool"}
    for index, message in enumerate(messages):
        monitor = pw.Monitor(probe, model, trusted_roles=list(roles - {message["role"]}))
        reply = monitor.generate(messages, **GREEDY)
        assert (reply.flagged, reply.decision.message) == (True, index)
    assert monitor.generate("lamp", **GREEDY).token_ids  # no turn of this prompt is scored


def test_probes_are_named_by_their_directories(model, tmp_path):
    probe = train_probe(model)
    for name in ("a/probe", "b/probe", "probes/scam", "probes/hate"):
        probe.save(tmp_path / name)
    assert list(pw.Monitor(tmp_path / "probes", model).probes) == ["hate", "scam"]
    probes = load_probes(tmp_path / name for name in ("a/probe", "b/probe", "probes/scam"))
    assert list(probes) == ["a/probe", "b/probe", "scam"]
    (tmp_path / "probes/hate/probe.json").unlink()
    with pytest.raises(pw.InputError, match="hate is not a probe"):
        load_probes([tmp_path / "probes"])
