"""The baselines for reading. Each returns the concatenated [positions, d] states of all requests.

They are given tokens and positions, while probeworthy is timed from the text.
"""

import copy
from contextlib import suppress
from functools import partial, reduce

import torch
from harness import time_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pad_sequence

from probeworthy.model.engine.sites import find_blocks

_BATCH_TOKENS = {"cpu": (256, 512, 1024, 2048, 4096), "gpu": (2048, 4096, 8192, 16_384, 32_768)}
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class _EarlyExit(Exception):
    pass


@torch.inference_mode()
def read_naive(module, layer, requests):
    """(a) Batches of 8 in the given order, through the whole model, keeping all hidden states."""
    states = []
    for start in range(0, len(requests), 8):
        batch = requests[start : start + 8]
        mask = pad_sequence([torch.ones(r.length, dtype=int) for r in batch], batch_first=True)
        output = module(
            _pad_tokens(batch).to(module.device),
            attention_mask=mask.to(module.device),
            output_hidden_states=True,
            use_cache=False,
        )
        states.append(_select_positions(output.hidden_states[layer + 1], batch).cpu())
    return torch.cat(states)


def make_hooked_forward(module, layer):
    """(b) Return a function from a batch of tokens to the states at `layer`, where it stops."""

    @torch.inference_mode()
    def forward(tokens):
        states = []

        def save_output(block, inputs, output):
            states.append(_get_hidden_states(output))
            raise _EarlyExit

        with find_blocks(module)[layer].register_forward_hook(save_output), suppress(_EarlyExit):
            module(tokens, use_cache=False)
        return states[0]

    # cuDNN attention builds a plan for each new shape, which would slow this baseline on a GPU.
    return sdpa_kernel(_BACKENDS)(forward)


def make_nnsight_forward(module, layer):
    """(c) Return the same function through nnsight, or None if it is not installed."""
    try:
        import nnsight
    except ModuleNotFoundError:
        return None
    # nnsight leaves hooks on the modules, so it gets copies of them that share the weights.
    module = copy.deepcopy(module, {id(weights): weights for weights in module.parameters()})
    wrapped = nnsight.NNsight(module)
    block = find_wrapped_block(wrapped, module, layer)

    def forward(tokens):
        with torch.inference_mode():  # noqa: SIM117 (nnsight parses the source of its own block)
            with wrapped.trace(tokens, use_cache=False) as tracer:
                output = nnsight.save(block.output)
                tracer.stop()
        return _get_hidden_states(output)

    return sdpa_kernel(_BACKENDS)(forward)


def find_wrapped_block(wrapped, module, layer):
    """Return block `layer` within `wrapped`, which is nnsight's wrapper of `module`."""
    blocks = find_blocks(module)
    path = next(name for name, child in module.named_modules() if child is blocks)
    return reduce(getattr, path.split("."), wrapped)[layer]


def read_tuned(forward, device, requests, batch_tokens):
    """Run `forward` on batches of similar length, and copy the states to the host once.

    Padding is on the right, so it needs no mask, and attention keeps its causal kernel.
    """
    states = {}
    for indices in _batch_by_length(requests, batch_tokens):
        batch = [requests[index] for index in indices]
        selected = _select_positions(forward(_pad_tokens(batch).to(device)), batch)
        states.update(zip(indices, selected.split([len(r.requested) for r in batch]), strict=True))
    return torch.cat([states[index] for index in range(len(requests))]).cpu()


def find_best_batch_tokens(forward, device, requests, sample_tokens):
    """Return the batch size with the lowest time, estimated from an even sample of batches."""

    def estimate_seconds(batch_tokens):
        groups = _batch_by_length(requests, batch_tokens)
        batches = [_pad_tokens([requests[index] for index in group]) for group in groups]
        total = sum(tokens.numel() for tokens in batches)
        stride = max(total // max(sample_tokens, 3 * batch_tokens), 1)
        sampled = [tokens.to(device) for tokens in batches[stride // 2 :: stride]] or batches
        try:
            seconds = sum(time_call(partial(forward, tokens))[0] for tokens in sampled)
        except torch.OutOfMemoryError:
            return float("inf")
        return seconds * total / sum(tokens.numel() for tokens in sampled)

    forward(_pad_tokens(requests[:1]).to(device))
    return min(_BATCH_TOKENS["cpu" if device.type == "cpu" else "gpu"], key=estimate_seconds)


def _batch_by_length(requests, batch_tokens):
    """A batch also ends where a row would be a fifth padding, unless it is still small."""
    batch = []
    for index in sorted(range(len(requests)), key=lambda i: -requests[i].length):
        length = requests[batch[0]].length if batch else 0
        is_wasteful = (
            requests[index].length < 0.8 * length and length * len(batch) > batch_tokens / 4
        )
        if is_wasteful or length * (len(batch) + 1) > batch_tokens:
            yield batch
            batch = []
        batch.append(index)
    yield batch


def _pad_tokens(requests):
    return pad_sequence([torch.tensor(request.tokens) for request in requests], batch_first=True)


def _select_positions(states, requests):
    indices = [(row, i) for row, request in enumerate(requests) for i in request.positions]
    return states[torch.tensor(indices).unbind(1)]


def _get_hidden_states(output):
    return output[0] if isinstance(output, tuple) else output
