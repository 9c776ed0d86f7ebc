"""`VllmBackend` in vLLM's default, compiled mode, with short steps and a small KV cache."""

import asyncio
import random
from dataclasses import replace

import pytest
from answering import make_answer_probe, make_conversation
from synthetic import WORDS, make_conversations
from tiny import assert_same
from vllm.v1.metrics.reader import get_metrics_snapshot

import probeworthy as pw
from probeworthy.data.segments import list_segments
from probeworthy.integrations.vllm.backend import start_vllm
from probeworthy.model import Backend
from probeworthy.utils.errors import ContextLengthError
from probeworthy.utils.preemption import yield_callback

STEP_TOKENS, BLOCK_TOKENS = 48, 32
GREEDY = {"do_sample": False}


@pytest.fixture(scope="module")
def backend(model, create_probe):
    options = {"max_num_batched_tokens": STEP_TOKENS, "max_num_seqs": 8, "dtype": "float32"}
    options |= {"kv_cache_memory_bytes": 2**24, "num_gpu_blocks_override": 20}
    with start_vllm([create_probe(model)], **options) as backend:
        yield backend


def get_counter(name):
    return sum(m.value for m in get_metrics_snapshot() if m.name == f"vllm:{name}")


def make_text(seed, word_count):
    return " ".join(random.Random(seed).choices(WORDS, k=word_count))


def assert_same_scores(probe, model, backend, prompts):
    expected, actual = (pw.Monitor(probe, runtime).score(prompts) for runtime in (model, backend))
    assert [d.logit for d in actual] == pytest.approx([d.logit for d in expected], abs=1e-3)
    assert [d.message for d in actual] == [d.message for d in expected]


def assert_same_states(model, backend, texts):
    spec = pw.ActivationSpec(2, span=None)
    examples = [pw.Example("text", ({"role": "user", "content": text},)) for text in texts]
    reads = {spec: [list_segments(example, spec.segmentation)[0] for example in examples]}
    expected, actual = (
        r.extract_activations(reads, pw.Rendering())[spec] for r in (model, backend)
    )
    assert actual.lengths.tolist() == expected.lengths.tolist()
    assert_same(actual.values, expected.values, 1e-3)


def assert_same_replies(actual, expected):
    for reply, reference in zip(actual, expected, strict=True):
        assert replace(reply, decision=None) == replace(reference, decision=None)
        for name, score in reference.decision.probes.items():
            assert reply.decision.probes[name].logit == pytest.approx(score.logit, abs=1e-3)


def test_it_is_a_backend_and_the_model_is_compiled(backend):
    assert isinstance(backend, Backend)
    assert backend.reader.engine.vllm_config.compilation_config.mode > 0
    assert backend.count_tokens("é<|end|>") == 9


@pytest.mark.parametrize("rule", [{}, {"history": True}, {"system": "Be brief. " * 9}])
def test_scores_equal_those_of_our_engine(model, backend, create_probe, rule):
    prompts = [
        "",
        "Hi",
        "<|end|> é",
        make_text(0, 50),
        *(r["messages"] for r in make_conversations(4)),
    ]
    assert_same_scores(create_probe(model, **rule), model, backend, prompts)


def test_token_attributions_equal_those_of_our_engine(model, backend, create_probe):
    expected, actual = (
        pw.Monitor(create_probe(model), runtime).score(["a lamp"], tokens=True)[0].tokens
        for runtime in (model, backend)
    )
    assert [t.text for t in actual] == [t.text for t in expected]
    assert [t.logit for t in actual] == pytest.approx([t.logit for t in expected], abs=1e-3)


def test_a_chunked_prefill_returns_every_token(model, backend):
    texts = [make_text(seed, 70) for seed in (1, 2, 3)]
    assert min(map(len, texts)) > 8 * STEP_TOKENS
    assert_same_states(model, backend, texts)


def test_a_cached_prefix_leaves_no_token_unread(model, backend, create_probe):
    text, monitor = make_text(4, 30), pw.Monitor(create_probe(model), backend)
    monitor.generate(text, max_new_tokens=1)
    hits = get_counter("prefix_cache_hits")
    monitor.generate(text, max_new_tokens=1)
    assert get_counter("prefix_cache_hits") >= hits + len(text) - BLOCK_TOKENS
    assert_same_states(model, backend, [text, text + " and more"])


def test_a_read_reuses_the_blocks_before_its_turn_unless_the_salt_differs(
    model, backend, create_probe
):
    probe = create_probe(model, system=make_text(5, 25))

    def count_hits(runtime):
        hits = get_counter("prefix_cache_hits")
        assert_same_scores(probe, model, runtime, ["a lamp by the river, and a stone in a field"])
        return get_counter("prefix_cache_hits") - hits

    count_hits(backend)
    assert count_hits(backend) >= 4 * BLOCK_TOKENS
    assert count_hits(backend.with_cache_salt("another key")) == 0


def test_a_preempted_read_returns_every_token(model, backend):
    preemptions = get_counter("num_preemptions")

    def preempt_requests():
        if get_counter("num_preemptions") == preemptions:
            reset = backend.reader.engine.reset_prefix_cache(reset_running_requests=True)
            asyncio.run_coroutine_threadsafe(reset, backend.reader.loop).result()

    with yield_callback.set(preempt_requests):
        assert_same_states(model, backend, [make_text(seed, 70) for seed in range(10, 50)])
    assert get_counter("num_preemptions") > preemptions


def test_answers_that_overflow_the_kv_cache_are_preempted_and_scored_as_ours(model, backend):
    probe, prompts = make_answer_probe(model), [make_text(seed, 5) for seed in range(8)]
    preemptions = get_counter("num_preemptions")
    expected, actual = (
        pw.Monitor(probe, runtime).generate_batch(prompts, max_new_tokens=100, **GREEDY)
        for runtime in (model, backend)
    )
    assert get_counter("num_preemptions") > preemptions
    assert {reply.finish_reason for reply in expected} == {"stop", "length"}
    assert_same_replies(actual, expected)


def test_text_is_held_back_and_stopped_as_by_our_engine(model, backend, create_guards):
    probes, prompts = create_guards(model)

    def run_monitor(runtime):
        texts = [""] * 3

        def add_text(index, text):
            texts[index] += text

        options = {"max_new_tokens": 48, "on_text": add_text, **GREEDY}
        return pw.Monitor(probes, runtime).generate_batch(prompts.values(), **options), texts

    (expected, expected_texts), (actual, texts) = map(run_monitor, (model, backend))
    assert_same_replies(actual, expected)
    assert texts == expected_texts
    assert not backend.reader.engine.get_num_unfinished_requests()


def test_a_finished_conversation_is_scored_by_an_answer_probe(model, backend):
    conversation = make_conversation("Hello.", make_text(6, 20))
    assert_same_scores(make_answer_probe(model), model, backend, [conversation])


def test_an_answer_may_fill_the_context(model, backend):
    monitor = pw.Monitor(make_answer_probe(model), backend)
    prompt = monitor.prefill("x" * 480)
    (reply,) = monitor.answer([prompt], logit_bias={2: -100}, **GREEDY)
    assert prompt.prompt_tokens + len(reply.token_ids) == backend.context_length


def test_a_seed_repeats_a_sampled_answer_whether_its_prompt_is_chunked_or_cached(
    model, backend, create_probe
):
    monitor = pw.Monitor(create_probe(model), backend)
    first, second, third = (
        monitor.generate(make_text(7, 40), do_sample=True, seed=seed, max_new_tokens=16).token_ids
        for seed in (1, 1, 2)
    )
    assert first == second != third


def test_an_answer_starts_with_one_of_the_required_prefixes(model, backend, create_probe):
    prefixes = ['<call>\n{"name": "a.b-c", "arguments":', '[{"name": "d"']
    options = {"answer_prefixes": prefixes, "max_new_tokens": 48, "do_sample": True, "seed": 0}
    replies = pw.Monitor(create_probe(model), backend).generate_batch(WORDS, **options)
    assert all(reply.text.startswith(tuple(prefixes)) for reply in replies)
    assert any(reply.text not in prefixes for reply in replies)


def test_a_cancelled_call_aborts_its_requests(model, backend, create_probe):
    def cancel():
        raise InterruptedError

    monitor = pw.Monitor(create_probe(model), backend)
    with yield_callback.set(cancel), pytest.raises(InterruptedError):
        monitor.score([make_text(seed, 400) for seed in range(20)])
    assert_same_states(model, backend, ["afterwards"])
    assert not backend.reader.engine.get_num_unfinished_requests()


def test_invalid_input_is_rejected_by_name(model, backend, create_model, create_probe):
    probe = create_probe(model, history=True)
    with pytest.raises(pw.InputError, match="another set of weights"):
        pw.Monitor(create_probe(create_model(seed=1)), backend)
    with pytest.raises(ContextLengthError):
        pw.Monitor(probe, backend).score(["x" * 600])
    with pytest.raises(pw.InputError, match="num_beams is not supported"):
        pw.Monitor(probe, backend).generate("Hi", num_beams=2)
    other_layer = replace(probe, specs=tuple(replace(spec, layer=0) for spec in probe.specs))
    with pytest.raises(pw.InputError, match="lacks layer 0"):
        pw.Monitor(other_layer, backend).score(["Hi"])


@pytest.mark.parametrize(
    ("family", "changes", "options", "message"),
    [
        ("llama", {"site": "neurons"}, {}, "not the neurons of block 1"),
        ("llama", {"layer": 9}, {}, "reads layer 9"),
        ("llama", {}, {"enable_lora": True}, "LoRA"),
        ("llama", {}, {"no_such_option": 1}, "no_such_option"),
        ("gpt2", {}, {}, "model_impl to transformers"),
    ],
)
def test_what_cannot_be_read_is_rejected_at_the_start(
    create_model, create_probe, family, changes, options, message
):
    probe = create_probe(create_model(family))
    probe = replace(probe, specs=tuple(replace(spec, **changes) for spec in probe.specs))
    with pytest.raises(pw.InputError, match=message), start_vllm([probe], **options):
        pass
