from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import (
    FAMILIES,
    SHARING,
    assert_same,
    create_tiny_module,
    get_blocks,
    make_overlapping_sequences,
    make_steering_edit,
    run_reference_pass,
)

from probeworthy.model import EMBEDDINGS, LOGITS, Edit, Engine, Request, Site
from probeworthy.model.engine.tree import PrefixTree
from probeworthy.utils.errors import InputError

parametrize_families = pytest.mark.parametrize("family", FAMILIES)
sequences = st.lists(st.lists(st.integers(3, 5), min_size=1, max_size=12), min_size=1, max_size=8)


@parametrize_families
@pytest.mark.parametrize("pack_tokens", [1, 7, 512])
def test_states_match_the_reference_at_any_pack_size(family, pack_tokens):
    module = create_tiny_module(family)
    engine = Engine(module)
    engine.pack_tokens = pack_tokens
    assert engine.shares_prefixes == (family in SHARING)
    batch = make_overlapping_sequences()
    sites = [Site(1), Site(3), LOGITS]
    for tokens, states in zip(batch, engine.run(list(map(Request, batch)), sites), strict=True):
        outputs, logits = run_reference_pass(module, tokens)
        assert_same(states[Site(1)], outputs[1])
        assert_same(states[Site(3)], outputs[3])
        assert_same(states[LOGITS], logits)


@pytest.mark.parametrize("family", SHARING)
def test_skipping_masked_keys_preserves_states(family):
    module = create_tiny_module(family)
    batch = [[9, 8, *tokens] for seed in range(8) for tokens in make_overlapping_sequences(seed)]
    actual = Engine(module).run(list(map(Request, batch)), [LOGITS])
    for tokens, states in zip(batch, actual, strict=True):
        assert_same(states[LOGITS], run_reference_pass(module, tokens)[1])


def test_states_match_the_reference_on_a_pretrained_model(smol):
    opening = "The ferry to the island leaves at nine, so we should be at the harbour by "
    texts = [opening + "eight.", opening + "eoght/", "Good morning", opening * 50]
    batch = [smol.tokenizer(text).input_ids for text in texts]
    assert smol.engine.shares_prefixes
    assert len(batch[-1]) > smol.engine.pack_tokens
    actual = smol.engine.run(list(map(Request, batch)), [Site(17), Site(29)])
    for tokens, states in zip(batch, actual, strict=True):
        outputs, _ = run_reference_pass(smol.module, tokens)
        assert_same(states[Site(17)], outputs[17])
        assert_same(states[Site(29)], outputs[29])


LLAMA = create_tiny_module()


@settings(derandomize=True, deadline=None, max_examples=40)
@given(sequences, st.integers(1, 20), st.data())
def test_any_positions_of_any_tree(batch, pack_tokens, data):
    engine = Engine(LLAMA)
    engine.pack_tokens = pack_tokens
    requested = [
        data.draw(st.lists(st.integers(-len(tokens), len(tokens) - 1), min_size=1, max_size=3))
        for tokens in batch
    ]
    actual = engine.run(list(map(Request, batch, requested, strict=False)), [Site(2), LOGITS])
    for tokens, positions, states in zip(batch, requested, actual, strict=True):
        outputs, logits = run_reference_pass(LLAMA, tokens)
        assert_same(states[Site(2)], outputs[2][positions])
        assert_same(states[LOGITS], logits[positions])


@settings(derandomize=True)
@given(sequences)
def test_the_tree_holds_each_distinct_prefix_once(batch):
    prefixes = {tuple(tokens[: i + 1]) for tokens in batch for i in range(len(tokens))}
    assert len(PrefixTree.build(list(map(Request, batch))).tokens) == len(prefixes)


def test_computes_shared_tokens_once_and_stops_at_the_layer(model, pass_token_counts):
    later = []
    get_blocks(model.module)[2].register_forward_hook(lambda *_: later.append(1))
    model.engine.run([Request([5, 6, 7, 8]), Request([5, 6, 7, 9, 10])], [Site(1)])
    assert pass_token_counts == [6]
    assert not later


def test_computes_logits_only_at_requested_positions(model):
    shapes = []
    model.module.lm_head.register_forward_hook(lambda _, args, out: shapes.append(out.shape))
    model.engine.run(
        [Request(tokens, [-1]) for tokens in make_overlapping_sequences()[:4]], [LOGITS]
    )
    assert shapes == [(1, 4, 300)]


def test_the_last_layer_is_read_before_the_final_norm(model):
    (states,) = model.engine.run([Request([5, 6, 7])], [Site(3)])
    with torch.no_grad():
        normed = model.module.model(torch.tensor([[5, 6, 7]])).last_hidden_state[0]
        assert_same(model.module.model.norm(states[Site(3)]), normed)
    assert not torch.allclose(states[Site(3)], normed, atol=0.1)


def test_other_sites(model):
    sites = [EMBEDDINGS, Site(0, "input"), Site(1), Site(2, "input"), Site(2, "neurons")]
    mlp_inputs = []
    mlp = get_blocks(model.module)[2].mlp
    mlp.register_forward_pre_hook(lambda _, args: mlp_inputs.append(args[0][0]))
    (states,) = model.engine.run([Request([5, 6, 7])], sites)
    assert_same(states[EMBEDDINGS], model.module.get_input_embeddings().weight[5:8])
    assert_same(states[Site(0, "input")], states[EMBEDDINGS])
    assert_same(states[Site(2, "input")], states[Site(1)])
    neurons = mlp.act_fn(mlp.gate_proj(mlp_inputs[0])) * mlp.up_proj(mlp_inputs[0])
    assert_same(states[Site(2, "neurons")], neurons)


@parametrize_families
def test_edits_match_a_reference_hook_and_are_removed(family):
    module = create_tiny_module(family)
    engine = Engine(module)
    edit, hook = make_steering_edit()
    batch = make_overlapping_sequences()
    before = run_reference_pass(module, batch[0])[1]
    actual = engine.run(list(map(Request, batch)), [Site(1), LOGITS], edits=[edit])
    assert torch.equal(run_reference_pass(module, batch[0])[1], before)
    get_blocks(module)[1].register_forward_hook(hook)
    for tokens, states in zip(batch, actual, strict=True):
        outputs, logits = run_reference_pass(module, tokens)
        assert_same(states[Site(1)], outputs[1])
        assert_same(states[LOGITS], logits)


@parametrize_families
def test_gradients_match_finite_differences(family):
    engine = Engine(create_tiny_module(family))
    requests = [Request(tokens, [-1]) for tokens in make_overlapping_sequences()[:3]]
    readout = torch.linspace(-1, 1, 32)

    def objective(index, states):
        return (index + 1) * states[Site(1)][0] @ readout

    for index, (value, gradient) in enumerate(engine.gradients(requests, [Site(1)], objective)):
        assert gradient.shape == (len(requests[index].tokens), 32)
        step = 1e-3 * gradient / gradient.norm()
        low, middle, high = (
            objective(index, engine.run([requests[index]], [Site(1)], edits=[nudge])[0])
            for nudge in (Edit(EMBEDDINGS, lambda x, at, s=k * step: x + s[at]) for k in (-1, 0, 1))
        )
        assert value == pytest.approx(middle.item(), rel=1e-3, abs=1e-3)
        assert (high - low) / 2e-3 == pytest.approx(gradient.norm().item(), rel=2e-2)


def test_threads_do_not_see_each_others_hooks(model):
    def read(layer):
        return model.engine.run([Request(make_overlapping_sequences(layer)[0])], [Site(layer)])[0][
            Site(layer)
        ]

    layers = [0, 1, 2, 3] * 10
    with ThreadPoolExecutor(4) as pool:
        for layer, states in zip(layers, list(pool.map(read, layers)), strict=True):
            assert_same(states, read(layer))


def test_the_capability_check_detects_undeclared_token_mixing():
    module = create_tiny_module()
    get_blocks(module)[0].register_forward_hook(lambda _, args, out: out.cumsum(1))
    assert not Engine(module).shares_prefixes


def test_rejects_invalid_requests(model):
    with pytest.raises(InputError, match="row 9 takes 513 tokens"):
        model.engine.run([Request([5] * 513, name="row 9")], [Site(0)])
    with pytest.raises(InputError, match="0 to 3"):
        model.engine.run([Request([5])], [Site(4)])
    with pytest.raises(InputError, match="no token"):
        model.engine.run([Request([])], [Site(0)])


@pytest.mark.skipif(not torch.accelerator.is_available(), reason="needs a GPU")
@parametrize_families
def test_states_match_the_reference_on_a_gpu(family):
    module = create_tiny_module(family).to(torch.accelerator.current_accelerator())
    batch = make_overlapping_sequences()
    actual = Engine(module).run(list(map(Request, batch)), [LOGITS])
    for tokens, states in zip(batch, actual, strict=True):
        assert_same(states[LOGITS], run_reference_pass(module, tokens)[1])


def test_no_mlp_row_is_skipped_if_a_block_mixes_tokens_after_it():
    module, tokens = create_tiny_module(), list(range(5, 17))
    for block in get_blocks(module):
        block.register_forward_hook(lambda _, args, out: out + out.cumsum(1) / 100)
    (actual,) = Engine(module).run([Request(tokens, [-1])], [Site(2)])
    assert_same(actual[Site(2)], run_reference_pass(module, tokens)[0][2][-1:])


@parametrize_families
@pytest.mark.parametrize("pack_tokens", [5, 512])
def test_each_request_gets_only_its_own_sites(family, pack_tokens):
    module = create_tiny_module(family)
    engine = Engine(module)
    engine.pack_tokens = pack_tokens
    site_sets = [None, [Site(3)], [Site(0), LOGITS], [Site(2), Site(2)]] * 2
    requests = [
        Request(tokens).last(1 + 4 * index).with_sites(sites)
        for index, (tokens, sites) in enumerate(
            zip(make_overlapping_sequences(), site_sets, strict=True)
        )
    ]
    for request, states in zip(requests, engine.run(requests, [Site(1)]), strict=True):
        outputs, logits = run_reference_pass(module, request.tokens)
        assert set(states) == set(request.sites or [Site(1)])
        for site, values in states.items():
            expected = logits if site == LOGITS else outputs[site.layer]
            assert_same(values, expected[request.positions])


def test_the_last_mlp_skips_tokens_that_are_read_at_an_earlier_layer(model, pass_token_counts):
    row_counts = []
    projection = get_blocks(model.module)[2].mlp.up_proj
    projection.register_forward_hook(lambda _, args, out: row_counts.append(out.shape[1]))
    prompt = list(range(5, 15))
    suffix = Request([*prompt, 20, 21], [-1]).with_sites([Site(2)])
    model.engine.run([Request(prompt), suffix], [Site(1)])
    assert (pass_token_counts, row_counts) == ([12], [1])
    with pytest.raises(InputError, match="Layer 4 is out of range"):
        model.engine.run([suffix.with_sites([Site(4)])], [Site(1)])
