import torch
from tiny import create_tiny_module, create_tiny_tokenizer

import probeworthy as pw


def test_added_unprintable_and_untrained_tokens_are_not_writable():
    module, tokenizer = create_tiny_module(), create_tiny_tokenizer()
    ids = tokenizer.convert_tokens_to_ids
    with torch.no_grad():
        module.get_input_embeddings().weight[ids("q")] *= 0.01
        module.lm_head.weight[ids(["z", "À", "Á", *map(chr, range(0xF5, 0x100))])] = 1
    vocabulary = pw.load_model(module, tokenizer).vocabulary
    writable = {vocabulary.token_strings[token] for token in vocabulary.writable.nonzero()[:, 0]}
    assert writable == set(map(chr, range(32, 127))) - {"q", "z"}


def test_a_typed_marker_is_text(model):
    (tokens,) = model.vocabulary.encode(["a<|end|>"])
    assert len(tokens) == len("a<|end|>")
    assert model.vocabulary.decode([tokens]) == ["a<|end|>"]
