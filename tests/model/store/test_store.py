import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from tiny import assert_same, get_blocks, run_reference_pass

from probeworthy.data import as_examples
from probeworthy.model import (
    ActivationStore,
    Rendering,
    Request,
    Site,
    export_activations,
    load_model,
)
from probeworthy.utils.cache import list_cache_entries
from probeworthy.utils.errors import InputError

TEXTS = ["Where is my parcel?", "Where is my parcek?", "Thanks", "Thanks"]


def render_requests(model, texts=TEXTS, **settings):
    return model.chat.render(as_examples(texts), Rendering(**settings))


def test_a_sweep_is_one_pass_and_a_second_run_reads_nothing(model, pass_token_counts):
    requests = render_requests(model)
    first = ActivationStore(model).read(requests, [1, 3])
    fixed, _ = pass_token_counts  # every read starts with one fixed prompt
    second = ActivationStore(model).read(requests[::-1], [3])
    ends = ActivationStore(model).read([request.last(1) for request in requests], [1])
    assert pass_token_counts[2:] == [fixed, fixed]
    for i, request in enumerate(requests):
        outputs, _ = run_reference_pass(model.module, request.tokens)
        assert_same(first[3][i], outputs[3][request.positions])
        assert torch.equal(second[3][-1 - i], first[3][i])
        assert_same(ends[1][i], outputs[1][-1:])


def test_computes_only_missing_states(model, pass_token_counts):
    store = ActivationStore(model)
    store.read([request.last(1) for request in render_requests(model)], [1])
    (new,) = render_requests(model, ["Hello"])
    store.read([request.last(1) for request in [*render_requests(model), new]], [1])
    assert pass_token_counts[3:] == [len(new.tokens)]
    assert len(store.read([new], [1])[1][0]) == len("Hello") + 1


def test_no_change_hits_a_stale_entry(model, model_directory):
    def read(model, **settings):
        return ActivationStore(model).read(render_requests(model, **settings), [2])[2][0].float()

    before = read(model)
    assert not torch.equal(read(model, system="Be brief."), before)
    assert not torch.equal(
        read(load_model(model_directory, dtype="bfloat16", device="cpu")), before
    )
    get_blocks(model.module)[0].mlp.up_proj.weight.data[3, 3] += 1
    assert not torch.equal(read(model), before)


def test_a_hook_gets_entries_of_its_own_but_rounding_does_not(model, pass_token_counts):
    def read(factor):
        with get_blocks(model.module)[0].register_forward_hook(lambda _, args, out: out * factor):
            return ActivationStore(model).read(render_requests(model), [2])[2][0]

    plain, steered = read(1), read(2)
    assert not torch.allclose(steered, plain)
    pass_token_counts.clear()
    assert torch.equal(read(1 + 1e-6), plain)
    assert torch.equal(read(2), steered)
    assert len(pass_token_counts) == 2


def test_a_truncated_shard_is_recomputed(model, tmp_path):
    store = ActivationStore(model, tmp_path / "store")
    before = store.read(render_requests(model), [1])[1][0].clone()
    (shard,) = (tmp_path / "store").rglob("*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-100])
    assert torch.equal(store.read(render_requests(model), [1])[1][0], before)


def test_states_that_are_not_finite_are_refused_and_never_stored(model, tmp_path):
    get_blocks(model.module)[0].mlp.up_proj.weight.data[0, 0] = torch.inf
    with pytest.raises(InputError, match="non-finite"):
        ActivationStore(model).read(render_requests(model), [1])
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.parametrize("all_tokens", [False, True])
def test_export(model, tmp_path, all_tokens):
    examples = as_examples(TEXTS)
    path = tmp_path / "states.safetensors"
    export_activations(examples, model, path, layers=[0, 2], all_tokens=all_tokens)
    with safe_open(path, "pt") as file:
        assert json.loads(file.metadata()["ids"]) == [example.id for example in examples]
        offsets = file.get_tensor("offsets")
        assert offsets.diff().tolist() == [len(text) + 1 if all_tokens else 1 for text in TEXTS]
        assert_same(file.get_tensor("layer_2")[offsets[1:] - 1], model.read(TEXTS, layer=2))


def test_a_request_is_stored_only_at_its_own_layers(model, tmp_path, pass_token_counts):
    prompt = list(range(5, 15))
    requests = [
        Request(prompt).with_sites([Site(1)]),
        Request([*prompt, 20, 21], [-1]).with_sites([Site(3)]),
        Request(prompt, [-1]),
    ]
    for _ in range(2):
        stored = ActivationStore(model, tmp_path).read(requests, [1, 3])
    reference_length = pass_token_counts[0]
    assert pass_token_counts == [reference_length, 12, reference_length]
    lengths = {layer: states.lengths.tolist() for layer, states in stored.items()}
    assert lengths == {1: [10, 0, 1], 3: [0, 1, 1]}
    for layer, position_count in {1: 10, 3: 2}.items():
        (path,) = tmp_path.glob(f"*/layer-{layer}/*")
        assert len(load_file(path)["states"]) == position_count
        for request, states in zip(requests, stored[layer], strict=True):
            expected = run_reference_pass(model.module, request.tokens)[0][layer][request.positions]
            torch.testing.assert_close(states, expected[: len(states)], rtol=1e-4, atol=1e-4)
    with pytest.raises(InputError, match="every site that a request names"):
        ActivationStore(model).read(requests, [1])


def test_each_site_of_a_block_is_stored_separately(model):
    sites, requests = [Site(1), Site(1, "input"), Site(1, "neurons")], [Request(range(5, 15))]
    ActivationStore(model).read(requests, [1])
    stored = ActivationStore(model).read(requests, sites)
    (expected,) = model.engine.run(requests, sites)
    for site in sites:
        assert_same(stored[site][0], expected[site])
    assert [entry.layers for entry in list_cache_entries()] == [[1]]
