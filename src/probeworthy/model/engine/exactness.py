"""Capability checks, run once per model, of whether each optimisation gives exact results."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor
from transformers import DynamicCache

from probeworthy.model.engine.attention import get_layer_types
from probeworthy.model.engine.batches import get_longrope_threshold, run_batch
from probeworthy.model.engine.forward import Forward
from probeworthy.model.engine.prefill import run_prefill
from probeworthy.model.engine.request import Request
from probeworthy.model.engine.sharing import run_tree
from probeworthy.model.engine.sites import LOGITS, Site, States


def compute_relative_error(states: Tensor, reference: Tensor) -> Tensor:
    """Return the distance of each of [n, d] `states` from `reference`, over the latter's norm."""
    distance: Tensor = (states.float() - reference.float()).norm(dim=-1)
    return distance.div(reference.float().norm(dim=-1))


def match_reference_activations(states: Tensor, reference: Tensor) -> bool:
    """Return whether two reads of one prompt differ by no more than threading explains."""
    is_comparable = (states.shape, states.dtype) == (reference.shape, reference.dtype)
    return is_comparable and not (compute_relative_error(states, reference) > 1e-4).any()


def supports_prefix_sharing(forward: Forward) -> bool:
    """Return whether a packed tree gives the same states as a padded batch."""
    # A short check cannot reveal a window, chunk or rescaling that starts at long range, so the
    # model must also declare only the layer types that tree attention implements.
    if not (
        forward.module.is_backend_compatible()
        and forward.config._attn_implementation in ("sdpa", "eager")
        and set(get_layer_types(forward)) <= {"full_attention", "sliding_attention"}
        and get_longrope_threshold(forward) is None
    ):
        return False

    def run(requests: list[Request]) -> list[States]:
        states = dict(run_tree(forward, requests, (), None, pack_tokens=12))
        return [states[index] for index in range(len(requests))]

    return _match_padded_batch(forward, run, Site(len(forward.blocks) - 1))


def supports_varlen_attention(forward: Forward) -> bool:
    """Return whether a model on one CUDA device shares prefixes with `VarlenAttention`."""
    device, candidate = forward.module.device, copy.copy(forward)
    candidate.uses_varlen = True
    return (
        device.type == "cuda"
        and forward.module.dtype.itemsize == 2
        and all(weights.device == device for weights in forward.module.parameters())
        and supports_prefix_sharing(candidate)
    )


def supports_mlp_skipping(forward: Forward) -> bool:
    """Return whether the last MLP's output at one token affects no other token."""
    candidate = copy.copy(forward)
    candidate.fill_value = torch.nan
    request = Request(range(4, 10), [-1])
    try:
        return all(
            run_batch(candidate, [request.with_sites([site])])[0][site].isfinite().all()
            for site in (Site(0), LOGITS)
        )
    except Exception:  # the model's own code rejects the shape
        return False


def supports_fused_prefill(forward: Forward) -> bool:
    """Return whether a model that shares prefixes can read branches in a prompt's prefill."""

    def run(requests: list[Request]) -> list[States]:
        return run_prefill(forward, [requests[0].tokens], [requests], (), DynamicCache())[0].states

    site = Site(max(len(forward.blocks) - 2, 0))
    return forward.config._attn_implementation == "sdpa" and _match_padded_batch(forward, run, site)


def _match_padded_batch(
    forward: Forward, run: Callable[[list[Request]], list[States]], site: Site
) -> bool:
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(min(forward.config.vocab_size, 1000), (3, 9), generator=generator)
    tokens[:, :2], tokens[1, :5] = tokens[0, :2].clone(), tokens[0, :5].clone()
    requests = [Request(row.numpy(), range(5, 9)).with_sites([site]) for row in tokens]
    expected = run_batch(forward, requests)
    try:
        actual = run(requests)
    except Exception:  # the model's own code or a kernel rejects the mask, cache or shape
        return False
    tolerance = 1e-4 if forward.module.dtype.itemsize >= 4 else 5e-2
    return all(
        compute_relative_error(states[site], reference[site]).median() < tolerance
        for states, reference in zip(actual, expected, strict=True)
    )
