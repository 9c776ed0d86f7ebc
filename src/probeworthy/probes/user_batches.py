"""A probe on padded batches of a user's own states, as a training loop has them."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from probeworthy.model import Activations, Request, to_device
from probeworthy.probes.classifier import Classifier
from probeworthy.probes.heads.ensemble import list_weighted_heads
from probeworthy.utils.errors import InputError

type PerSpec = Tensor | Sequence[Tensor]
"""One tensor for all of a probe's specs, or one for each."""


@dataclass(frozen=True)
class TokenBatch:
    """Right-padded [prompts, tokens] inputs of a model, and the positions that each spec reads."""

    input_ids: Tensor
    attention_mask: Tensor
    masks: list[Tensor]


def build_token_batch(rows: Sequence[Sequence[Request]], spec_count: int) -> TokenBatch:
    """Pad the longest request of each row. The others must be prefixes of it."""
    if not rows:
        raise InputError("prompts must hold at least one prompt.")
    sequences = [max((list(r.tokens) for r in row), key=len, default=[]) for row in rows]
    masks = torch.zeros(spec_count, len(rows), max(map(len, sequences)), dtype=torch.bool)
    for index, (requests, tokens) in enumerate(zip(rows, sequences, strict=True)):
        if len(requests) != spec_count or any(
            list(request.tokens) != tokens[: len(request.tokens)] for request in requests
        ):
            raise InputError(
                f"The probe does not read prompt {index} as one sequence: it has several turns or "
                "windows, or the specs have different forks. Use probe.requests(prompt, tokenizer)."
            )
        for mask, request in zip(masks, requests, strict=True):
            mask[index, request.positions] = True
    input_ids = [torch.tensor(tokens) for tokens in sequences]
    attention_mask = pad_sequence([torch.ones_like(ids) for ids in input_ids], batch_first=True)
    return TokenBatch(pad_sequence(input_ids, batch_first=True), attention_mask, list(masks))


def compute_batch_logits(classifier: Classifier, states: PerSpec, mask: PerSpec | None) -> Tensor:
    """Return float32 [batch] logits on the device of `states`. See `Probe.compute_logits`."""
    specs = classifier.specs
    # Specs that differ in their site need their own states, and in their fork their own mask.
    site_count = len({spec.engine_site for spec in specs})
    fork_count = len({(spec.fork, spec.chat_template, spec.tokenization) for spec in specs})
    has_one_mask = mask is None or isinstance(mask, Tensor)
    if isinstance(states, Tensor) and (site_count > 1 or (fork_count > 1 and has_one_mask)):
        raise InputError(
            f"{classifier.label} reads {len(specs)} inputs, so give a list of "
            f"{'states' if site_count > 1 else 'masks'}, one for each of probe.specs. "
            "probe.tokenize(prompts, tokenizer) gives the tokens and the masks."
        )
    state_list = [states] * len(specs) if isinstance(states, Tensor) else list(states)
    masks = [mask] * len(specs) if mask is None or isinstance(mask, Tensor) else list(mask)
    if not all(isinstance(x, Tensor) for x in state_list) or (
        {len(state_list), len(masks)} != {len(specs)}
    ):
        raise InputError(
            f"states and mask must each be a tensor, or a list of {len(specs)}: one for each of "
            "probe.specs."
        )
    heads = list_weighted_heads(classifier.head)
    inputs = [
        _select_states(values, positions, spec.span, len(head.mean))
        for values, positions, spec, (head, _) in zip(state_list, masks, specs, heads, strict=True)
    ]
    if len(batch_sizes := {len(batch) for batch in inputs}) > 1:
        raise InputError(f"All states must have one batch size, got {sorted(batch_sizes)}.")
    device = inputs[0].values.device
    # A copy leaves the probe on the CPU, and keeps it out of the caller's gradients.
    head = deepcopy(classifier.head).to(device).requires_grad_(False)
    autocast_type = device.type if torch.amp.is_autocast_available(device.type) else "cpu"
    with torch.autocast(autocast_type, enabled=False):
        return head.forward(*inputs)


def _select_states(
    states: Tensor, mask: Tensor | None, span: int | None, hidden_size: int
) -> Activations:
    """Return each row's last `span` unmasked tokens. Padding, even if not finite, has no effect."""
    states = states.as_subclass(Tensor)
    states = states[:, None] if states.ndim == 2 and span == 1 and mask is None else states
    if states.ndim != 3 or not len(states) or states.shape[2] != hidden_size:
        raise InputError(
            f"states must have the shape [batch, tokens, {hidden_size}], got {list(states.shape)}."
        )
    mask = torch.ones(states.shape[:2]) if mask is None else torch.as_tensor(mask).cpu()
    if mask.shape != states.shape[:2] or not ((mask == 0) | (mask == 1)).all():
        raise InputError(
            f"mask must hold only 0 and 1, in the shape {list(states.shape[:2])}; its shape is "
            f"{list(mask.shape)}."
        )
    mask = mask.bool()
    if not mask.any(1).all():
        raise InputError(f"mask selects no token of row {int(mask.any(1).int().argmin())}.")
    mask = mask & (mask.flip(1).cumsum(1).flip(1) <= (span or mask.shape[1]))
    rows, columns = (to_device(index, states.device) for index in mask.nonzero(as_tuple=True))
    return Activations(states[rows, columns].float(), mask.sum(1).numpy())
