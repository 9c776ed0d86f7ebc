import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny import (
    CHATML,
    COMMON,
    GATED,
    assert_same,
    create_tiny_module,
    create_tiny_tokenizer,
    run_reference_pass,
)
from transformers import AutoConfig, AutoModelForImageTextToText, MptConfig, MptForCausalLM

import probeworthy as pw
from probeworthy.model import Request
from probeworthy.model.identity import ModelIdentity


def test_read_gives_the_end_of_turn_state(smol):
    texts = ["Is the bakery open on Sundays?", "Hi"]
    assert (smol.dtype, smol.default_layer) == ("float32", 17)
    for text, state in zip(texts, smol.read(texts, layer=17), strict=True):
        tokens = smol.tokenizer.apply_chat_template([{"role": "user", "content": text}]).input_ids
        assert smol.tokenizer.decode(tokens[-2]) == "<|im_end|>"
        assert_same(state, run_reference_pass(smol.module, tokens)[0][17][-2])


def test_a_directory_and_an_object_are_the_same_model(model):
    wrapped = pw.load_model(create_tiny_module().train(), create_tiny_tokenizer())
    assert not wrapped.module.training
    assert torch.equal(wrapped.read(["Hello"], 2), model.read(["Hello"], 2))
    assert torch.equal(pw.load_model(model.module).read(["Hello"], 2), model.read(["Hello"], 2))
    assert model.read([], 2).shape == (0, 32)


def test_a_16_bit_checkpoint_runs_in_float32_on_a_cpu(tmp_path):
    create_tiny_module().bfloat16().save_pretrained(tmp_path)
    create_tiny_tokenizer().save_pretrained(tmp_path)
    assert pw.load_model(tmp_path, device="cpu").dtype == "float32"
    with pytest.warns(UserWarning, match="slower"):
        assert (
            pw.load_model(create_tiny_module().bfloat16(), create_tiny_tokenizer()).dtype
            == "bfloat16"
        )


def test_missing_weights_are_never_initialized_randomly(tmp_path):
    create_tiny_module().save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["model.layers.1.mlp.up_proj.weight"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(pw.InputError, match=r"lacks model\.layers\.1"):
        pw.load_model(tmp_path)


def test_invalid_arguments_are_named(model_directory, tmp_path):
    with pytest.raises(pw.InputError, match="could not be loaded"):
        pw.load_model(tmp_path)
    with pytest.raises(pw.InputError, match="no device 'abacus'"):
        pw.load_model(model_directory, device="abacus")
    with pytest.raises(pw.InputError, match="pass its tokenizer"):
        pw.load_model(create_tiny_module())


def test_a_context_under_another_name_is_respected():
    config = MptConfig(d_model=32, n_heads=4, n_layers=2, vocab_size=300, max_seq_len=64)
    with pytest.raises(pw.InputError, match="context is 64"):
        pw.load_model(MptForCausalLM(config), create_tiny_tokenizer()).read(["x" * 100])


def test_converting_a_loaded_model_equals_loading_in_that_dtype(model, model_directory):
    texts = ["Is the ferry late? " * 20]
    expected = pw.load_model(model_directory, dtype="bfloat16", device="cpu").read(texts)
    converted = pw.load_model(model, dtype="bfloat16")
    assert (converted.dtype, converted.name) == ("bfloat16", model.name)
    assert torch.equal(converted.read(texts), expected)
    with pytest.raises(pw.InputError, match="no device"):
        pw.load_model(model, device="abacus")


def test_a_compiled_model_is_read_through_its_modules(model):
    assert pw.load_model(torch.compile(model.module, backend="eager")).module is model.module


def test_unsupported_module_is_named(model):
    for module, message in [(model.module.base_model, "head"), (torch.nn.ReLU(), "not a ReLU")]:
        with pytest.raises(pw.InputError, match=message):
            pw.load_model(module, model.tokenizer)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_directory_without_a_tokenizer_is_named(tmp_path, family):
    create_tiny_module(family).save_pretrained(tmp_path)
    with pytest.raises(pw.InputError, match="holds no tokenizer"):
        pw.load_model(tmp_path)


def assert_reads_like_transformers(model, module):
    texts = ["Is the ferry late?", "Is the bus late today?"]
    for text, state in zip(texts, model.read(texts, layer=3), strict=True):
        tokens = model.tokenizer(f"<s><|start|>user\n{text}<|end|>", return_tensors="pt").input_ids
        with torch.no_grad():
            output = module(input_ids=tokens, output_hidden_states=True).hidden_states[4]
        assert_same(state, output[0, -1])


def test_peft_model_and_adapter_directory_are_read_with_the_adapter(tmp_path):
    peft = pytest.importorskip("peft")
    create_tiny_module(num_hidden_layers=5).save_pretrained(tmp_path / "base")
    create_tiny_tokenizer().save_pretrained(tmp_path / "base")
    base = pw.load_model(tmp_path / "base", device="cpu")
    unadapted = base.read(["Hi"], layer=3)
    config = peft.LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(base.module, config)
    adapted.save_pretrained(tmp_path / "adapter")
    for source in (adapted, tmp_path / "adapter"):
        model = pw.load_model(source, device="cpu")
        assert_reads_like_transformers(model, adapted)
        assert not torch.allclose(model.read(["Hi"], layer=3), unadapted)

    model = pw.load_model(adapted)
    identity = ModelIdentity.from_model(model, pw.Rendering())
    identity.check(model, pw.Rendering())
    with adapted.disable_adapter(), pytest.raises(pw.InputError, match="activations differ"):
        identity.check(model, pw.Rendering())

    prefix_config = peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(pw.InputError, match="PrefixTuningConfig"):
        pw.load_model(
            peft.get_peft_model(create_tiny_module(), prefix_config), create_tiny_tokenizer()
        )


@pytest.mark.parametrize(
    ("model_type", "text_config", "vision_config"),
    [
        ("mistral3", {"model_type": "mistral"}, {"num_hidden_layers": 5, "num_attention_heads": 2}),
        (
            "qwen3_vl",
            {"rope_parameters": {"rope_theta": 1e4, "mrope_section": [2, 1, 1]}},
            {"depth": 5, "num_heads": 2, "out_hidden_size": 32, "deepstack_visual_indexes": [0]},
        ),
    ],
)
def test_text_side_of_multimodal_model(tmp_path, model_type, text_config, vision_config):
    config = AutoConfig.for_model(
        model_type,
        text_config=COMMON | GATED | text_config | {"num_hidden_layers": 5},
        vision_config={"hidden_size": 16, "intermediate_size": 16} | vision_config,
    )
    module = AutoModelForImageTextToText.from_config(config, dtype=torch.float32).eval()
    module.save_pretrained(tmp_path)
    create_tiny_tokenizer(None).save_pretrained(tmp_path)
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": CHATML}))
    model = pw.load_model(tmp_path, device="cpu")
    assert_reads_like_transformers(model, module)
    prompt = model.tokenizer("<s><|start|>user\nHi<|end|>\n", return_tensors="pt").input_ids
    expected = module.generate(prompt, max_new_tokens=4, do_sample=False)[0, prompt.shape[1] :]
    prefix = model.engine.prefill(Request(prompt[0].tolist()))
    (answer,) = model.engine.generate([prefix], max_new_tokens=4, do_sample=False)
    assert answer == expected.tolist()
