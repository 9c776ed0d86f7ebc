import pytest
import torch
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

from probeworthy.model import LOGITS, Engine, Request, Site
from probeworthy.utils.errors import InputError

parametrize_families = pytest.mark.parametrize("family", FAMILIES)


def generate_reference(module, tokens, **options):
    return module.generate(torch.tensor([tokens]), **options)[0, len(tokens) :].tolist()


@parametrize_families
@pytest.mark.parametrize("layer", [0, 2, 3])
def test_branches_are_read_and_do_not_affect_generation(family, layer):
    module = create_tiny_module(family)
    engine = Engine(module)
    prompt, *others = make_overlapping_sequences()
    if family == "phi3":  # its short prompts are not read as a long one's beginning is
        others = others[:4]
    prefix = engine.prefill(Request(prompt), list(map(Request, others)), [Site(layer)])
    for tokens, states in zip(others, prefix.states, strict=True):
        assert_same(states[Site(layer)], run_reference_pass(module, tokens)[0][layer])
    assert_same(prefix.logits, run_reference_pass(module, prompt)[1][-1])
    expected = generate_reference(module, prompt, max_new_tokens=12)
    for _ in range(2):
        assert engine.generate([prefix], max_new_tokens=12) == [expected]


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma3_text", "gemma4_text", "mistral"])
def test_a_branch_runs_in_the_prompts_pass_only_up_to_its_layer(family):
    module = create_tiny_module(family)
    engine = Engine(module)
    assert engine.carries_riders
    lengths = []
    for block in get_blocks(module):
        block.mlp.register_forward_hook(lambda _, args, out: lengths.append(out.shape[1]))
    prefix = engine.prefill(Request([5, 6, 7, 8]), [Request([5, 6, 9, 10, 11], [-1])], [Site(1)])
    engine.generate([prefix], max_new_tokens=1)
    assert lengths == [7, 7, 4, 1]  # the last MLP serves only the next token


@parametrize_families
def test_passes_start_from_a_cache_and_never_change_it(family):
    module = create_tiny_module(family)
    engine = Engine(module)
    prompt, _, near, far, *_ = make_overlapping_sequences()
    prefix = engine.prefill(Request(prompt))
    for tokens in (near, far, near):
        logits = run_reference_pass(module, tokens)[1]
        (states,) = engine.run([Request(tokens, [-2, -1])], [LOGITS], start=prefix)
        assert_same(states[LOGITS], logits[-2:])
        assert_same(engine.prefill(Request(tokens), start=prefix).logits, logits[-1])


def test_a_cache_saves_its_tokens(model, pass_token_counts):
    prompt = make_overlapping_sequences()[0]
    prefix = model.engine.prefill(Request(prompt))
    model.engine.run([Request([*prompt, 5, 6], [-1])], [Site(1)], start=prefix)
    model.engine.generate([prefix], max_new_tokens=2, min_new_tokens=2)
    assert pass_token_counts == [len(prompt), 2, 1]


@parametrize_families
@pytest.mark.parametrize("options", [{}, {"repetition_penalty": 1.5}, {"num_beams": 2}])
def test_a_batch_gives_each_prompts_own_answer(family, options):
    module = create_tiny_module(family)
    engine = Engine(module)
    batch = make_overlapping_sequences()[:4] + ([] if family == "phi3" else [[7], [8, 9, 10]])
    options = {"max_new_tokens": 9, **options}
    actual = engine.generate([engine.prefill(Request(tokens)) for tokens in batch], **options)
    assert actual == [generate_reference(module, tokens, **options) for tokens in batch]


def test_the_callback_receives_every_token_and_ends_one_row(model):
    prefixes = [
        model.engine.prefill(Request(tokens)) for tokens in make_overlapping_sequences()[:2]
    ]
    expected = model.engine.generate(prefixes, max_new_tokens=8)
    seen = [[], []]

    def token_callback(row, token):
        seen[row].append(token)
        return row == 0 and len(seen[0]) == 3

    actual = model.engine.generate(prefixes, token_callback=token_callback, max_new_tokens=8)
    assert actual == seen == [expected[0][:3], expected[1]]
    ended = model.engine.generate(prefixes, max_new_tokens=8, eos_token_id=expected[0][1])
    assert ended[0] == expected[0][:2]


def test_edits_hold_while_generating(model):
    edit, hook = make_steering_edit()
    batch = make_overlapping_sequences()[:2]
    prefixes = [model.engine.prefill(Request(tokens), edits=[edit]) for tokens in batch]
    with pytest.raises(InputError, match="same edits"):
        model.engine.run([Request(batch[0])], [Site(1)], start=prefixes[0])
    actual = model.engine.generate(prefixes, max_new_tokens=8)
    get_blocks(model.module)[1].register_forward_hook(hook)
    options = {"max_new_tokens": 8, "use_cache": False}
    assert actual == [generate_reference(model.module, tokens, **options) for tokens in batch]


@parametrize_families
def test_a_start_serves_several_packs_that_stop_early(family):
    module, sequences = create_tiny_module(family), make_overlapping_sequences()[:4]
    engine = Engine(module)
    engine.pack_tokens = 8
    start = engine.prefill(Request(sequences[0]))
    actual = engine.run([Request(item, [-1]) for item in sequences], [Site(1)], start=start)
    for states, tokens in zip(actual, sequences, strict=True):
        assert_same(states[Site(1)], run_reference_pass(module, tokens)[0][1][-1:])


@parametrize_families
def test_prompts_that_share_passes_get_their_own_states_and_answers(family):
    module = create_tiny_module(family)
    engine = Engine(module)
    engine.pack_tokens = 200
    batch = [
        tokens
        for seed in range(3)
        for tokens in make_overlapping_sequences(seed)
        if len(tokens) > 16
    ]
    batch += [] if family == "phi3" else [batch[0][:11], [7]]
    forks = [[Request([*tokens[:-1], 5, 6, 7], [-1]), Request(tokens)] for tokens in batch]
    prefixes = engine.prefill_batch(list(map(Request, batch)), forks, [Site(1)])
    for tokens, (fork, _), prefix in zip(batch, forks, prefixes, strict=True):
        outputs, logits = run_reference_pass(module, tokens)
        assert_same(prefix.logits, logits[-1])
        assert_same(prefix.states[0][Site(1)], run_reference_pass(module, fork.tokens)[0][1][-1:])
        assert_same(prefix.states[1][Site(1)], outputs[1])
    expected = [generate_reference(module, tokens, max_new_tokens=3) for tokens in batch[::3]]
    assert engine.generate(prefixes[::3], max_new_tokens=3) == expected


def test_short_prompts_share_a_pass_and_long_ones_do_not(model, pass_token_counts):
    assert model.engine.carries_riders
    model.engine.pack_tokens = 20
    pass_token_counts.clear()
    batch = [[5, 6, 7, 8], [9] * 30, [5, 6, 10], [11] * 30, [5, 6, 7, 12]]
    model.engine.prefill_batch(list(map(Request, batch)))
    assert pass_token_counts == [6, 30, 30]


def test_each_request_takes_all_that_it_shares_with_a_start(model, pass_token_counts):
    prompt = make_overlapping_sequences()[0]
    prefix = model.engine.prefill(Request(prompt))
    edits = [[*prompt[:cut], token] for cut in (0, 4, 29) for token in (1, 299)]
    model.engine.pack_tokens = 4
    actual = model.engine.run([Request(item, [-1]) for item in edits], [Site(2)], start=prefix)
    assert pass_token_counts[1:] == [4, 2]
    for tokens, states in zip(edits, actual, strict=True):
        assert_same(states[Site(2)], run_reference_pass(model.module, tokens)[0][2][-1:])


@pytest.mark.parametrize("family", SHARING)
@pytest.mark.parametrize("has_start", [False, True])
def test_a_long_prompt_is_prefilled_in_chunks(family, has_start):
    module, lengths = create_tiny_module(family), []
    engine = Engine(module)
    prompt, *others = make_overlapping_sequences()
    start = engine.prefill(Request(prompt[:9])) if has_start else None
    engine.pack_tokens = 3
    requests = [Request(tokens).last(4) for tokens in others]
    requests[0] = requests[0].with_sites([Site(3)])
    with get_blocks(module)[0].register_forward_pre_hook(
        lambda _, a: lengths.append(a[0].shape[1])
    ):
        prefix = engine.prefill(Request(prompt), requests, [Site(1)], start=start)
    assert max(lengths) == 3
    for request, states in zip(requests, prefix.states, strict=True):
        ((site, values),) = states.items()
        assert site == (request.sites or [Site(1)])[0]
        assert_same(values, run_reference_pass(module, request.tokens)[0][site.layer][-4:])
    expected = generate_reference(module, prompt, max_new_tokens=6)
    assert engine.generate([prefix], max_new_tokens=6) == [expected]


def test_a_prefill_reads_each_request_at_its_own_sites(model):
    prompt = make_overlapping_sequences()[0]
    suffix = Request([*prompt[:-2], 5, 6, 7], [-1]).with_sites([Site(2)])
    prefix = model.engine.prefill(Request(prompt), [Request(prompt), suffix], [Site(0)])
    assert list(map(set, prefix.states)) == [{Site(0)}, {Site(2)}]
    assert_same(prefix.states[0][Site(0)], run_reference_pass(model.module, prompt)[0][0])
    assert_same(
        prefix.states[1][Site(2)], run_reference_pass(model.module, suffix.tokens)[0][2][-1:]
    )
