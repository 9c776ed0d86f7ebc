"""Generation under many interventions at one site, which are decoded together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any

import torch
from torch import Tensor

from probeworthy.model import Edit, Model, Prefix, Request, Site
from probeworthy.utils.errors import InputError
from probeworthy.utils.progress import create_progress_bar

_MAX_BATCH_ROWS = 64
_MAX_BATCH_TOKENS = 2**14  # bounds the KV cache


@dataclass(frozen=True)
class Intervention:
    """Adds an offset to every state at `site`. With `axis`, it is scaled by `-state @ axis`."""

    site: Site
    axis: Tensor | None

    def create_edit(self, offsets: Tensor) -> Edit:
        """Return an edit for one offset, or for one offset for each row of a decoding batch."""

        def apply_offsets(states: Tensor, _: Tensor) -> Tensor:
            states = states.float()
            rows = offsets.to(states).repeat_interleave(len(states) // len(offsets), dim=0)
            if self.axis is None:
                return states + rows
            return states - (states @ self.axis.to(states))[:, None] * rows

        return Edit(self.site, apply_offsets)


def generate_steered(
    model: Model,
    prompts: Sequence[Request],
    intervention: Intervention,
    offsets: Tensor,
    options: dict[str, Any],
) -> Iterator[tuple[list[int], Tensor]]:
    """Yield the answer and its first token's logits, for each of `offsets` and then each prompt.

    Args:
        model: The model to run.
        prompts: The tokens that precede each answer.
        intervention: Applies to the prompt's tokens and to the answer's.
        offsets: [conditions, hidden_size] vectors.
        options: Options of transformers' `generate`, with `max_new_tokens`.
    """
    engine, offsets = model.engine, offsets.to(model.module.device)
    max_length = max(prompt.length for prompt in prompts) + options["max_new_tokens"]
    # The engine decodes a model that cannot share prefixes one row at a time.
    max_rows = _MAX_BATCH_ROWS if engine.shares_prefixes else 1
    batch_size = max(min(max_rows, _MAX_BATCH_TOKENS // max_length), 1)

    def prefill_prompts() -> Iterator[tuple[Tensor, Prefix]]:
        for offset in offsets:
            edits, prefix = [intervention.create_edit(offset[None])], None
            for prompt in prompts:
                prefix = engine.prefill(prompt, edits=edits, start=prefix)
                if not prefix.logits.amax().isfinite():
                    raise InputError(
                        f"Steering gave non-finite logits in {model.dtype}. Use smaller "
                        "coefficients, or dtype='float32'."
                    )
                yield offset, prefix

    with create_progress_bar("Steering", len(offsets) * len(prompts)) as bar:
        for batch in batched(prefill_prompts(), batch_size, strict=False):
            # A decoding step has one state for each row, so one edit serves all conditions.
            edits = (intervention.create_edit(torch.stack([offset for offset, _ in batch])),)
            prefixes = [replace(prefix, edits=edits) for _, prefix in batch]
            answers = engine.generate(prefixes, tokenizer=model.tokenizer, **options)
            bar.update(len(batch))
            yield from zip(answers, (prefix.logits for prefix in prefixes), strict=True)
