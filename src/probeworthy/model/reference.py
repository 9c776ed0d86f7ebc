"""Unoptimized transformers calls, against which the engine is timed."""

from typing import Any

import torch
from torch import Tensor

from probeworthy.data import Message
from probeworthy.model.chat.rendering import Rendering
from probeworthy.model.chat.template import Template
from probeworthy.model.model import Model


def tokenize_reference(model: Model, conversations: list[list[Message]]) -> Any:
    """Return the tokenizer's own batch for `conversations`, which must have equal token counts."""
    return model.tokenizer.apply_chat_template(
        conversations,
        chat_template=Template(model.tokenizer, Rendering()).source,  # has the fixed date
        add_generation_prompt=True,
        return_tensors="pt",
    )


@torch.no_grad()
def run_reference_prefill(model: Model, conversations: list[list[Message]]) -> Tensor:
    """Return the [conversations, 1, vocabulary] logits of the next token."""
    inputs = tokenize_reference(model, conversations).to(model.module.device)
    logits: Tensor = model.module(**inputs, use_cache=True, logits_to_keep=1).logits
    return logits
