"""Tree attention: each node attends to its ancestors, within the layer's sliding window."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from probeworthy.model.engine.forward import Forward
from probeworthy.model.engine.request import Indices
from probeworthy.model.engine.transfers import to_device
from probeworthy.model.engine.tree import PrefixTree
from probeworthy.model.engine.varlen import VarlenAttention, find_chains

type Kernels = dict[str, MaskedAttention | VarlenAttention]
"""The attention function for each layer type."""

_QUERY_BLOCK_SIZE = 64
_KEY_ALIGNMENT = 16  # the CPU kernel is fastest on a multiple of this many keys
_MAX_KEY_DENSITY = 0.75  # above this fraction of visible keys, gathering costs more than it saves


def get_layer_types(forward: Forward) -> list[str]:
    """Return each layer's type, such as "full_attention"."""
    window = getattr(forward.config, "sliding_window", None)
    default_types = ["sliding_attention" if window else "full_attention"] * len(forward.blocks)
    return getattr(forward.config, "layer_types", None) or default_types


def build_kernels(forward: Forward, tree: PrefixTree, queries: Indices, keys: Indices) -> Kernels:
    """Build the attention of the nodes `queries` over the nodes `keys`.

    A model applies no window to a mask that it is given, so each layer type has its own kernel.
    """
    windows = {
        layer_type: forward.config.sliding_window if layer_type == "sliding_attention" else None
        for layer_type in set(get_layer_types(forward))
    }
    if forward.uses_varlen and (chains := find_chains(tree, queries, keys)):
        return {name: VarlenAttention(forward, chains, len(keys), w) for name, w in windows.items()}
    device, dtype = forward.module.device, forward.module.dtype
    query, query_depth, key, key_depth, key_end = (
        to_device(values, device)
        for values in (queries, tree.depth[queries], keys, tree.depth[keys], tree.end[keys])
    )
    is_ancestor = (key <= query[:, None]) & (query[:, None] < key_end)
    kernels: Kernels = {}
    for layer_type, window in windows.items():
        visible = (
            is_ancestor & (key_depth > query_depth[:, None] - window) if window else is_ancestor
        )
        masked = (~visible).view(torch.uint8).to(dtype)  # several times faster than from bool
        kernels[layer_type] = MaskedAttention(masked.mul_(torch.finfo(dtype).min)[None, None])
    return kernels


class MaskedAttention:
    """Attention under an additive [1, 1, queries, keys] `mask`.

    The CPU kernel scores every key before masking, so there each block of queries is run on only
    the keys that it attends to.
    """

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask
        self._blocks = _split_mask(mask) if mask.is_cpu else []

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        options["is_causal"] = False
        if not self._blocks:
            return _attend(query, key, value, **options | {"attn_mask": self.mask.to(query.device)})
        query_blocks = query.split(_QUERY_BLOCK_SIZE, dim=2)
        outputs = [
            _attend(block, _gather(key, rows), _gather(value, rows), **options | {"attn_mask": m})
            for block, (rows, m) in zip(query_blocks, self._blocks, strict=True)
        ]
        return _concatenate_outputs(outputs)


class _AttentionMode(TorchFunctionMode):
    """Replaces `scaled_dot_product_attention` with `attend` on this thread."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_attention = func is scaled_dot_product_attention and len(args) == 3
        return (self.attend if is_attention else func)(*args, **kwargs or {})

    def attend(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        raise NotImplementedError


class PackAttention(_AttentionMode):
    """Runs the kernel whose mask the model passes to `scaled_dot_product_attention`."""

    def __init__(self, kernels: Kernels) -> None:
        super().__init__()
        self._kernels = {id(kernel.mask): kernel for kernel in kernels.values()}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        kernel = self._kernels.get(id(options.get("attn_mask")), _attend)
        return kernel(query, key, value, **options)


class PrefillAttention(_AttentionMode):
    """Runs `prompt_kernels` on the first `prompt_length` tokens, and `branch_kernels` on the rest.

    Without `prompt_kernels`, the prompt keeps the model's own mask and its fast causal kernel.
    """

    def __init__(
        self, forward: Forward, prompt_length: int, prompt_kernels: Kernels, branch_kernels: Kernels
    ) -> None:
        super().__init__()
        self._prompt_length = prompt_length
        self._layer_kernels = (
            (prompt_kernels.get(name, _attend), branch_kernels.get(name))
            for name in get_layer_types(forward)
        )

    def attend(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        length, mask = self._prompt_length, options.get("attn_mask")
        prompt_kernel, branch_kernel = next(self._layer_kernels)
        options["attn_mask"] = None if mask is None else mask[..., :length, :length]
        output = prompt_kernel(*(heads[:, :, :length] for heads in (query, key, value)), **options)
        if branch_kernel is None or query.shape[2] == length:
            return output
        branch_output = branch_kernel(query[:, :, length:], key, value, **options)
        return _concatenate_outputs([output, branch_output])


def _attend(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """Run `scaled_dot_product_attention`, avoiding CUDA's math kernel, which stores all scores."""
    # Only FlashAttention implements enable_gqa, and it supports neither a mask nor float32.
    excludes_flash = options.get("attn_mask") is not None or query.dtype.itemsize > 2
    if query.is_cuda and excludes_flash and options.pop("enable_gqa", False):
        group_size = query.shape[1] // key.shape[1]
        key, value = (heads.repeat_interleave(group_size, 1) for heads in (key, value))
    return scaled_dot_product_attention(query, key, value, **options)


def _split_mask(mask: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Return each query block's key indices and its mask over them, or [] if `mask` is dense."""
    blocks = mask.split(_QUERY_BLOCK_SIZE, dim=2)
    key_indices = []
    for block in blocks:
        visible = block[0, 0].amax(0) == 0
        visible[(~visible).nonzero()[: -int(visible.sum()) % _KEY_ALIGNMENT, 0]] = True
        key_indices.append(visible.nonzero()[:, 0])
    if sum(map(len, key_indices)) > _MAX_KEY_DENSITY * len(blocks) * mask.shape[3]:
        return []
    return [(rows, block[..., rows]) for rows, block in zip(key_indices, blocks, strict=True)]


def _gather(heads: Tensor, indices: Tensor) -> Tensor:
    """Select tokens of [1, heads, tokens, d]. Only this form copies whole rows at once."""
    return heads[0].index_select(1, indices)[None]


def _concatenate_outputs(outputs: list[Tensor]) -> Tensor:
    """Return [1, heads, tokens, d] in token-major layout, which the model then needs."""
    return torch.cat([output.transpose(1, 2) for output in outputs], dim=1).transpose(1, 2)
