"""Variable-length attention: on a GPU, and on the CPU with a reference in place of the kernel."""

from itertools import pairwise

import pytest
import torch
from tiny import (
    SHARING,
    assert_same,
    create_tiny_module,
    make_overlapping_sequences,
    run_reference_pass,
)
from torch.nn.functional import scaled_dot_product_attention

from probeworthy.model import LOGITS, Engine, Request, Site
from probeworthy.model.engine import varlen
from probeworthy.model.engine.tree import PrefixTree

BATCH = [[9, 8, *tokens] for seed in range(2) for tokens in make_overlapping_sequences(seed)]
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def run_reference_kernel(query, key, value, query_offsets, key_offsets, *_, scale, **options):
    """FlashAttention's documented result: the causal diagonal ends at each sequence's last key."""
    outputs = []
    for rows, columns in zip(pairwise(query_offsets), pairwise(key_offsets), strict=True):
        heads = query[slice(*rows)], key[slice(*columns)], value[slice(*columns)]
        positions = torch.arange(len(heads[1]))
        distance = positions[-len(heads[0]) :, None] - positions
        mask = (distance >= 0) & (distance <= options.get("window_size_left", len(positions)))
        heads = (tensor.transpose(0, 1) for tensor in heads)
        outputs.append(scaled_dot_product_attention(*heads, mask, scale=scale, enable_gqa=True))
    return (torch.cat(outputs, 1).transpose(0, 1),)


def assert_matches_reference(engine, module, tolerance):
    requests = list(map(Request, BATCH))
    start = engine.prefill(requests[0])
    forks = [[Request([*tokens[:-1], 5, 6, 7], [-1])] for tokens in BATCH]
    prefixes = engine.prefill_batch(requests, forks, [Site(1)])
    engine.pack_tokens = 37
    states = engine.run(requests, [LOGITS])
    last_states = engine.run([request.last(1) for request in requests], [LOGITS], start=start)
    for index, tokens in enumerate(BATCH):
        expected = run_reference_pass(module, tokens)[1]
        assert_same(states[index][LOGITS], expected, tolerance)
        assert_same(last_states[index][LOGITS], expected[-1:], tolerance)
        assert_same(prefixes[index].logits, expected[-1], tolerance)
        expected = run_reference_pass(module, forks[index][0].tokens)[0][1][-1:]
        assert_same(prefixes[index].states[0][Site(1)], expected, tolerance)


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2"])
def test_chains_attend_to_exactly_their_ancestors(family, monkeypatch):
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", run_reference_kernel)
    module = create_tiny_module(family)
    engine = Engine(module)
    engine._forward.uses_varlen = True
    assert_matches_reference(engine, module, 1e-4)


def test_many_short_chains_below_a_long_prefix_use_a_mask():
    tree = PrefixTree.build([Request([*[5] * 100, token]) for token in range(200)])
    nodes = torch.arange(300).numpy()
    assert not varlen.find_chains(tree, nodes, nodes)


@requires_gpu
@pytest.mark.parametrize("family", SHARING)
def test_the_gpu_kernel_matches_the_reference(family):
    module = create_tiny_module(family).to("cuda", torch.float16)
    engine = Engine(module)
    assert engine._forward.uses_varlen == (module.config._attn_implementation == "sdpa")
    assert_matches_reference(engine, module, 0.05)


@requires_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gpu_attention_uses_neither_the_math_kernel_nor_cudnn(dtype):
    engine = Engine(create_tiny_module().to("cuda", dtype))
    engine._forward.uses_varlen = False
    prompt = Request(BATCH[0])
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        engine.run([prompt], [LOGITS])
        prefix = engine.prefill(prompt, [Request([*BATCH[0], 5, 6], [-1])], [Site(1)])
        if dtype == torch.bfloat16:  # in float32, transformers decodes with the math kernel
            engine.generate([prefix], max_new_tokens=3)
    names = {event.name for event in profile.events() if "_scaled_dot_product" in event.name}
    assert names
    assert not [name for name in names if "math" in name or "cudnn" in name]
    assert torch.backends.cuda.cudnn_sdp_enabled()
