import pytest
import torch
from safetensors.torch import load, save
from tiny import CHATML, create_tiny_module, create_tiny_tokenizer

import probeworthy as pw
from probeworthy.model.checksums import compute_checksums
from probeworthy.model.identity import ModelIdentity, compute_fingerprint

RENDERING = pw.Rendering()
UNUSED_TOKEN = 290  # in no fixed prompt


def create_model(tokenizer=None, **config):
    return pw.load_model(create_tiny_module(**config), tokenizer or create_tiny_tokenizer())


def store_identity(model):
    identity = ModelIdentity.from_model(model, RENDERING)
    tensors = load(save(identity.to_tensors()))
    return ModelIdentity.from_stored("old", model.dtype, model.layers, tensors, identity.digests)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_identity_survives_rename_and_dtype(model_directory, dtype):
    for stored_dtype in ("float32", "bfloat16"):
        identity = store_identity(pw.load_model(model_directory, dtype=stored_dtype, device="cpu"))
        identity.check(
            pw.load_model(create_tiny_module(), create_tiny_tokenizer(), dtype=dtype), RENDERING
        )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_one_changed_embedding_is_rejected(dtype):
    identity, other = store_identity(create_model(vocab_size=5000)), create_model(vocab_size=5000)
    other.module.get_input_embeddings().weight.data[4321] = 0
    with pytest.raises(pw.InputError, match=r"weights \(model.embed_tokens.weight\)"):
        identity.check(pw.load_model(other, dtype=dtype), RENDERING)


def test_changes_that_a_short_prompt_does_not_show_are_named():
    identity = store_identity(create_model(family="mistral", sliding_window=400))
    extended = create_tiny_tokenizer()
    extended.add_tokens(["ignore"])
    tool_template = CHATML.replace("m.role", "m.role.replace('tool', 'ipython')")
    for tokenizer, window, difference in [
        (extended, 400, "added tokens"),
        (create_tiny_tokenizer(tool_template), 400, "chat template"),
        (None, 300, "attention window"),
    ]:
        other = create_model(tokenizer, family="mistral", sliding_window=window)
        with pytest.raises(pw.InputError, match=difference):
            identity.check(other, RENDERING)


@pytest.mark.parametrize(
    "modify",
    [
        lambda weight: weight.detach()[UNUSED_TOKEN, 5].add_(1),
        lambda weight: weight.data[UNUSED_TOKEN].mul_(1.1),
        lambda weight: weight.data[:, 7].zero_(),
        lambda weight: setattr(weight, "data", weight.data.flip(0)),
    ],
)
def test_modification_after_first_check_is_rejected(modify):
    model = create_model(vocab_size=5000)
    identity = store_identity(model)
    identity.check(model, RENDERING)
    modify(model.module.get_input_embeddings().weight)
    with pytest.raises(pw.InputError, match="embed_tokens"):
        identity.check(model, RENDERING)


def test_template_replaced_after_first_check_is_rejected(model):
    identity = store_identity(model)
    identity.check(model, RENDERING)
    model.tokenizer.chat_template = CHATML.replace("m.role", "m.role.replace('tool', 'ipython')")
    with pytest.raises(pw.InputError, match="chat template"):
        identity.check(model, RENDERING)


def test_the_error_names_the_model_once_and_the_command_for_a_checkpoint(model):
    identity = ModelIdentity.from_model(model, RENDERING)
    model.module.lm_head.weight.data *= 1.01
    with pytest.raises(pw.InputError, match=r"lm_head.*audit DATA --probe PROBE --model") as error:
        identity.check(model, RENDERING)
    assert str(error.value).count(model.name) == 1
    with pytest.raises(pw.InputError, match=r"architecture.*train a probe"):
        identity.check(create_model(hidden_size=16), RENDERING)


def test_repeated_check_runs_no_forward_pass(model, pass_token_counts):
    identity = store_identity(model)
    identity.check(model, RENDERING)
    pass_token_counts.clear()
    identity.check(model, RENDERING)
    assert not pass_token_counts


def test_format_1_identity_checks_activations_only(model):
    tensors = ModelIdentity.from_model(model, RENDERING).to_tensors()
    del tensors["model.weight_sketch"]
    identity = ModelIdentity.from_stored("old", "float32", model.layers, tensors, {})
    assert identity.to_tensors().keys() == {"model.tokens", "model.states"}
    identity.check(model, RENDERING)
    with pytest.raises(pw.InputError, match="set of weights"):
        identity.check(create_model(seed=1), RENDERING)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_device_checksums_equal_integer_arithmetic_and_detect_reordering(dtype):
    values = torch.linspace(-1, 1, 50).to(dtype)
    words = values.view(torch.int32 if dtype == torch.float32 else torch.int16)
    multipliers = [compute_checksums(row).item() for row in torch.eye(50, dtype=words.dtype)]
    expected = sum(word * factor for word, factor in zip(words.tolist(), multipliers, strict=True))
    assert compute_checksums(values).item() % 2**64 == expected % 2**64
    assert compute_checksums(values.flip(0)) != compute_checksums(values)


def test_fingerprint_depends_on_every_bit(model):
    before = compute_fingerprint(model)
    model.module.lm_head.weight.data.view(torch.int32)[7, 9] ^= 1
    assert compute_fingerprint(model) != before


def test_own_model_is_accepted_in_training_mode_and_inside_autocast():
    identity, model = store_identity(create_model(family="gpt2")), create_model(family="gpt2")
    model.module.train()  # enables dropout
    with torch.autocast("cpu", dtype=torch.bfloat16):
        identity.check(model, RENDERING)
