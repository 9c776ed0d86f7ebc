"""States as a researcher extracts them, with transformers alone."""

import torch


@torch.no_grad()
def extract_hidden_states(model, texts, position, index=2, *, add_special_tokens=False):
    """Return each text's [tokens, hidden_size] entry of `hidden_states[index]`."""
    rows = []
    for text in texts:
        if position != "end_of_text":
            text = model.tokenizer.apply_chat_template(
                [{"role": "user", "content": text}],
                add_generation_prompt=position == "generation_prompt",
                tokenize=False,
            )
        is_added = add_special_tokens or position == "end_of_text"
        tokens = model.tokenizer(text, add_special_tokens=is_added, return_tensors="pt").input_ids
        rows.append(model.module(tokens, output_hidden_states=True).hidden_states[index][0])
    return rows


def pool_states(rows, pooling):
    return torch.stack([row[-1] if pooling == "last" else row.mean(0) for row in rows]).numpy()
