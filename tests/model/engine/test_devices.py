"""What a GPU needs of the engine. The tests without a skip mark simulate one on the CPU."""

import threading

import pytest
import torch
from accelerate import dispatch_model
from tiny import (
    assert_same,
    create_tiny_module,
    create_tiny_tokenizer,
    get_blocks,
    make_overlapping_sequences,
    run_reference_pass,
)

import probeworthy as pw
from probeworthy.model import LOGITS, ActivationStore, Engine, Request, Site
from probeworthy.model.store import jobs

BATCH = [tokens for seed in range(3) for tokens in make_overlapping_sequences(seed)]
REQUESTS = [Request(tokens, [-1]) for tokens in BATCH]
JOBS = {
    "run": lambda engine: [states[LOGITS] for states in engine.run(REQUESTS, [LOGITS])],
    "prefill": lambda engine: [item.logits[None] for item in engine.prefill_batch(REQUESTS)],
    "gradients": lambda engine: [
        gradient
        for _, gradient in engine.gradients(REQUESTS, [LOGITS], lambda i, s: s[LOGITS][0, i])
    ],
}


def limit_memory(module, tokens, after=0):
    """From pass `after` on, any of more than `tokens` fails, with two layers already cached."""
    passes = []

    def check(_, args):
        passes.append(args[0].shape[:2].numel())
        if len(passes) > after and passes[-1] > tokens:
            raise torch.OutOfMemoryError("injected")

    return get_blocks(module)[2].register_forward_pre_hook(check)


@pytest.mark.parametrize(
    ("family", "job"),
    [("llama", "run"), ("lfm2", "run"), ("llama", "prefill"), ("gpt2", "gradients")],
)
def test_passes_shrink_until_they_fit(family, job):
    module = create_tiny_module(family)
    engine = Engine(module)
    engine.pack_tokens = 128
    expected = JOBS[job](engine)
    limit_memory(module, 40, after=1)
    with pytest.warns(UserWarning, match="ran out of memory"):
        actual = JOBS[job](engine)
    assert engine.pack_tokens <= 32
    assert_same(torch.cat(actual), torch.cat(expected), 1e-3)


def test_persistent_oom_raises_and_restores_pack_tokens(model):
    before = model.engine.pack_tokens
    limit_memory(model.module, 0)
    with pytest.raises(torch.OutOfMemoryError):
        model.read(["Hello"], 3)
    assert model.engine.pack_tokens == before


def test_packs_never_read_a_value_from_the_device():
    """A meta tensor has none, so whatever would make the host wait for a GPU raises here."""
    module = create_tiny_module("gemma3_text")
    engine = Engine(module)
    engine.pack_tokens = 128
    module.to("meta")
    assert all(states[LOGITS].is_meta for states in engine.run(REQUESTS, [Site(1), LOGITS]))


def test_a_pack_is_copied_only_once_the_next_is_queued(model, pass_token_counts):
    model.engine.pack_tokens = 8
    next(model.stream([Request([token] * 8) for token in (5, 6, 7)], [1]))
    assert pass_token_counts == [8, 8]


def test_a_job_is_written_while_the_next_is_read(model, monkeypatch):
    read, write, reads, second_read = jobs.stream_states, jobs.write_shard, [], threading.Event()

    def counted_read(*arguments):
        reads.append(list(read(*arguments)))
        if len(reads) == 2:
            second_read.set()
        return reads[-1]

    def waiting_write(*arguments):
        assert second_read.wait(10)
        return write(*arguments)

    monkeypatch.setattr(jobs, "_MAX_COMPUTED_TOKENS", 80)
    monkeypatch.setattr(jobs, "stream_states", counted_read)
    monkeypatch.setattr(jobs, "write_shard", waiting_write)
    assert len(ActivationStore(model).read(REQUESTS, [1])[1]) == len(REQUESTS)


def test_a_device_map_loads_and_offloading_is_refused(model, model_directory):
    mapped = pw.load_model(model_directory, device="auto", dtype="float32")
    assert_same(mapped.read(["Hello"]), model.read(["Hello"]))
    with pytest.raises(pw.InputError, match="is offloaded"):
        pw.load_model(model_directory, device_map={"model": "cpu", "lm_head": "disk"})
    with pytest.raises(pw.InputError, match="give a name"):
        pw.load_model(model, device_map="auto")


def assert_runs_as(module, expected):
    model = pw.load_model(module, create_tiny_tokenizer())
    assert model.engine.carries_riders
    for job in JOBS.values():
        assert_same(torch.cat(job(model.engine)).cpu(), torch.cat(job(expected.engine)), 1e-3)
    target, sizes = pw.Direction(torch.arange(32), 2), {"length": 3, "steps": 4, "batch": 8}
    best = pw.minimize(model, target, base="Hi", **sizes).best
    assert best.value == pytest.approx(target.measure(expected, [best.text])[0], 1e-3)


def test_the_hooks_of_a_device_map_change_nothing(model):
    device_map = {"model": "cpu", "lm_head": "cpu"}
    assert_runs_as(dispatch_model(create_tiny_module(), device_map, force_hooks=True), model)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_model_on_two_gpus(model):
    device_map = {"model.embed_tokens": 0, "model.rotary_emb": 0, "model.norm": 1, "lm_head": 1}
    device_map |= {f"model.layers.{layer}": layer // 2 for layer in range(4)}
    assert_runs_as(dispatch_model(create_tiny_module(), device_map), model)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.2)])
def test_reading_never_synchronizes_with_the_gpu(model, model_directory, dtype, tolerance):
    gpu_model = pw.load_model(model_directory, device="cuda", dtype=dtype)
    gpu_model.engine.pack_tokens = 64
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = dict(gpu_model.stream(REQUESTS, [1]))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for index, tokens in enumerate(BATCH):
        assert_same(
            actual[index][1], run_reference_pass(model.module, tokens)[0][1][-1:], tolerance
        )
