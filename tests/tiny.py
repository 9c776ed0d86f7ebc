"""Tiny random models, and plain transformers passes to compare with."""

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from probeworthy.model import Edit, Site

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 6
CHATML = (
    "{{ bos_token }}{% for m in messages %}"
    "{{ '<|start|>' + m.role + '\n' + m.content + '<|end|>\n' }}{% endfor %}"
    "{{ '<|start|>assistant\n' if add_generation_prompt else '' }}"
)
COMMON = {
    "vocab_size": 300,
    "hidden_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,  # large enough that every token depends strongly on its context
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
GATED = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
MIXED = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"] * 2}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
    "original_max_position_embeddings": 16,
}
SHARING = {
    "llama": GATED,
    "qwen3": GATED,
    "gemma2": GATED | MIXED,
    "gemma3_text": GATED | MIXED,
    "gemma4_text": GATED
    | MIXED
    | {
        "vocab_size_per_layer_input": 300,
        "hidden_size_per_layer_input": 8,
        "num_kv_shared_layers": 2,
        "global_head_dim": 16,
    },
    "mistral": GATED | {"sliding_window": WINDOW},
    "gpt_neox": {"intermediate_size": 48},
    "gpt2": {},
}
PLAIN = {
    "qwen3_5_text": GATED
    | {
        "layer_types": ["linear_attention", "full_attention"] * 2,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "lfm2": GATED | {"layer_types": ["conv", "full_attention"] * 2},
    "bloom": {},
    "phi3": GATED | {"rope_parameters": LONGROPE, "original_max_position_embeddings": 16},
}
FAMILIES = SHARING | PLAIN


def create_tiny_module(family="llama", seed=0, **changes):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(family, **COMMON | FAMILIES[family] | changes)
    return AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()


def create_tiny_tokenizer(template=CHATML):
    """One token a byte, and a few control tokens."""
    alphabet = ["<pad>", "<s>", "<|end|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({piece: i for i, piece in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="<|end|>", pad_token="<pad>"
    )
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|start|>"]})
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = template
    return tokenizer


def get_blocks(module):
    base = module.base_model
    return base.h if hasattr(base, "h") else base.layers


def run_reference_pass(module, tokens):
    """Every block's output and the logits, from one unbatched call."""
    outputs = []
    hooks = [
        block.register_forward_hook(
            lambda _, args, out: outputs.append((out[0] if isinstance(out, tuple) else out)[0])
        )
        for block in get_blocks(module)
    ]
    with torch.no_grad():
        logits = module(torch.tensor([list(tokens)], device=module.device)).logits[0]
    for hook in hooks:
        hook.remove()
    return outputs, logits


def assert_same(actual, expected, tolerance=1e-4):
    """Every row is within a relative error of its reference."""
    assert actual.shape == expected.shape
    error = (actual.float() - expected.float()).norm(dim=-1) / expected.float().norm(dim=-1)
    assert error.max() < tolerance


def make_overlapping_sequences(seed=0):
    """Twins, a duplicate, a prefix and a stranger; most reach far past the sliding window."""
    draw = np.random.default_rng(seed).integers
    trunk = draw(3, 300, 5 * WINDOW).tolist()
    twins = [trunk[:cut] + draw(3, 300, size).tolist() for cut, size in [(2, 20), (17, 9), (29, 3)]]
    return [trunk, *twins, trunk, trunk[:11], draw(3, 300, 14).tolist(), [7]]


def make_steering_edit(layer=1):
    vector = torch.linspace(-2, 2, 32)
    edit = Edit(Site(layer), lambda states, at: states + vector * (at % 3)[:, None])
    return edit, lambda _, args, out: add_by_position(out, vector)


def add_by_position(out, vector):
    if isinstance(out, tuple):
        return (add_by_position(out[0], vector), *out[1:])
    return out + vector * (torch.arange(out.shape[1]) % 3)[:, None]
