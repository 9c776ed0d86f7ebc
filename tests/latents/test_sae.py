import runpy
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from sae_lens import JumpReLUSAE, JumpReLUSAEConfig
from sae_lens.saes.sae import SAEMetadata
from synthetic import make_contrast_rows
from tiny import create_tiny_module, create_tiny_tokenizer, run_reference_pass

import probeworthy as pw

TEXT = "some text"


def make_sae(hook="blocks.1.hook_resid_post", width=32, normalise="none", **metadata_fields):
    torch.manual_seed(0)
    metadata = SAEMetadata(hook_name=hook, **metadata_fields)
    config = JumpReLUSAEConfig(width, 64, normalize_activations=normalise, metadata=metadata)
    sae = JumpReLUSAE(config)
    sae.threshold.data += 0.5
    sae.b_dec.data += 0.3
    return sae


@pytest.mark.filterwarnings("ignore:\\s*This SAE has non-empty")
@pytest.mark.parametrize(
    ("hook", "centred"),
    [
        ("blocks.1.hook_resid_post", False),
        ("blocks.2.hook_resid_pre", True),
        ("model.layers.1", False),
    ],
)
def test_a_feature_is_the_highest_of_what_sae_lens_encodes(model, tmp_path, hook, centred):
    reference = make_sae(hook, model_from_pretrained_kwargs={"center_writing_weights": centred})
    reference.save_model(tmp_path)
    states = run_reference_pass(model.module, [1, *model.tokenizer(TEXT).input_ids])[0][1][1:]
    expected = reference.encode(states - centred * states.mean(1, keepdim=True)).amax(0).detach()
    sae = pw.Sae.load(tmp_path, model)
    torch.testing.assert_close(
        sae.compute_max_activations(model, [TEXT])[0], expected, atol=1e-3, rtol=1e-4
    )
    index = int(expected.argmax())
    assert pw.SaeFeature(sae, index).measure(model, [TEXT]) == pytest.approx(
        float(expected[index]), 1e-4
    )


def test_an_inactive_feature_has_a_surrogate_gradient(model):
    module = make_sae()
    module.threshold.data += 1e6
    feature = pw.SaeFeature(pw.Sae(module, model), 5)
    states = torch.ones(1, 32, requires_grad=True)
    assert feature(states) == 0
    (gradient,) = torch.autograd.grad(feature.compute_surrogate(states), states)
    torch.testing.assert_close(gradient, feature.axes)


@pytest.mark.parametrize("normalise", ["none", "constant_norm_rescale"])
def test_removing_a_feature_takes_away_its_decoded_part(model, normalise):
    module, states = make_sae(normalise=normalise), 3 * torch.randn(20, 32)
    feature = pw.SaeFeature(pw.Sae(module, model), 5)
    scale = 1 if normalise == "none" else states.norm(dim=1, keepdim=True) / 32**0.5
    contribution = scale * feature.activity(states)[:, None] * module.W_dec[5]
    assert contribution.any()
    torch.testing.assert_close(feature.ablate(states), states - contribution, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"width": 16}, "reads 16 dimensions"),
        ({"hook": "blocks.7.hook_resid_post"}, "at layer 7"),
        ({"hook": "blocks.1.hook_mlp_out"}, "not a residual stream"),
    ],
)
def test_an_sae_that_does_not_fit_is_rejected(model, settings, message):
    with pytest.raises(pw.InputError, match=message):
        pw.Sae(make_sae(**settings), model)


def test_a_directory_without_an_sae_is_rejected(model, tmp_path):
    with pytest.raises(pw.InputError, match="could not be loaded"):
        pw.Sae.load(tmp_path, model)


def test_the_example_trains_an_sae_whose_feature_is_suppressed(
    model, model_directory, tmp_path, monkeypatch
):
    script = Path(__file__).parents[2] / "examples" / "train_sae.py"
    sizes = ["--layer=1", "--tokens=3000", "--features=64", "--active=4", "--steps=50"]
    monkeypatch.setattr("sys.argv", ["", str(tmp_path), f"--model={model_directory}", *sizes])
    runpy.run_path(str(script), run_name="__main__")
    small = {"length": 4, "steps": 6, "batch": 16, "seeds": 2, "bodies": 1, "windows": 50}
    results = pw.suppress(make_contrast_rows(), model, sae=tmp_path, **small).results
    assert results.target.base.value > 0
    assert min(candidate.value for candidate in results.frontier) == 0
    assert results.controls.causal.ablation.effect != 0
    assert 0 < results.controls.collateral.moved < 64


@pytest.mark.parametrize(
    ("has_bos", "metadata", "prefix_length"),
    [
        (False, {}, 0),
        (False, {"prepend_bos": True, "exclude_special_tokens": True}, 1),
        (False, {"prepend_bos": False, "seqpos_slice": [1, None]}, 1),
        (True, {"prepend_bos": True, "seqpos_slice": [2, None]}, 2),
        (True, {"prepend_bos": False, "seqpos_slice": [None]}, 0),
    ],
)
def test_positions_outside_training_are_never_encoded(has_bos, metadata, prefix_length):
    tokenizer = create_tiny_tokenizer()
    start = tokenizer.bos_token_id if has_bos else tokenizer.eos_token_id
    tokenizer.bos_token = tokenizer.bos_token if has_bos else None
    model, reference = pw.load_model(create_tiny_module(), tokenizer), make_sae(**metadata)
    tokens = [start] * prefix_length + tokenizer(TEXT).input_ids
    expected = reference.encode(
        run_reference_pass(model.module, tokens)[0][1][prefix_length:]
    ).detach()
    sae, index = pw.Sae(reference, model), int(expected.amax(0).argmax())
    maxima = sae.compute_max_activations(model, [TEXT])[0]
    torch.testing.assert_close(maxima, expected.amax(0), atol=1e-3, rtol=1e-4)
    values = [value for _, value in pw.SaeFeature(sae, index).measure_tokens(model, TEXT)]
    assert values == pytest.approx(expected[:, index].tolist(), abs=1e-3)


def test_concurrent_calls_do_not_share_hooks_or_norms(model):
    module = make_sae(normalise="constant_norm_rescale")
    module.hook_sae_acts_post.register_forward_hook(lambda *_: time.sleep(0.002))
    feature = pw.SaeFeature(pw.Sae(module, model), 5)
    batches = [scale * torch.randn(6, 32) for scale in range(1, 9)]
    for function in (feature.ablate, feature.compute_surrogate):
        with ThreadPoolExecutor(4) as pool:
            concurrent = list(pool.map(function, batches))
        torch.testing.assert_close(concurrent, list(map(function, batches)))
