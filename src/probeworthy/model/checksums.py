"""Summaries of a module's parameters, each computed on the device that holds them."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

# Stored probes depend on these two values.
_BLOCK_ROWS = 256
_PROJECTION_COUNT = 8

_NORM_FLOOR = 1e-2  # float16 underflows by an absolute error, however small the block's norm
_MAX_UNSAMPLED_ELEMENTS = 2**14
_CHECKSUM_WORDS = 2**21
_INTEGER_DTYPES = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ADAPTER_ATTRIBUTES = ("_disable_adapters", "_active_adapter", "scaling")  # of PEFT's layers


@torch.no_grad()
def sketch_parameters(module: nn.Module) -> tuple[list[str], Tensor]:
    """Return each block's parameter name, and its norm and random projections as a matrix row.

    A block is `_BLOCK_ROWS` rows of a parameter: few enough that one replaced embedding changes
    it by more than rounding to 16 bits does.
    """
    names, sketches = [], []
    for name, parameter in sorted(module.named_parameters(), key=lambda item: item[0]):
        matrix = torch.atleast_2d(parameter).flatten(end_dim=-2)
        coefficients = _get_coefficients(_BLOCK_ROWS).to(matrix.device)
        projections = _get_coefficients(_PROJECTION_COUNT * matrix.shape[1]).to(matrix.device)
        projections = projections.view(_PROJECTION_COUNT, -1)
        rows = []
        with torch.autocast(matrix.device.type, enabled=False):
            for block in map(Tensor.float, matrix.split(_BLOCK_ROWS)):
                combined = torch.mv(block.T, coefficients[: len(block)])
                rows.append(torch.cat([block.norm()[None], torch.mv(projections, combined)]))
        names += [name] * len(rows)
        sketches.append(torch.stack(rows).cpu())
    return names, torch.cat(sketches).nan_to_num()


def find_changed_blocks(actual: Tensor, expected: Tensor, tolerance: float) -> list[int]:
    """Return the indices of the blocks whose estimated relative distance exceeds `tolerance`."""
    # The coefficients have a variance near 1, so a projection's variance is the squared norm.
    distance = (actual - expected)[:, 1:].square().mean(1).sqrt()
    limit = tolerance * (expected[:, 0] + _NORM_FLOOR)
    return (distance > limit).nonzero()[:, 0].tolist()


@cache
def _get_coefficients(count: int) -> Tensor:
    """Random signs times magnitudes in [0.5, 1.5]. NumPy guarantees RandomState's stream."""
    values = np.random.RandomState(count).uniform(-1, 1, count)
    return torch.from_numpy(values + np.sign(values) / 2).float()


def compute_change_key(module: nn.Module) -> object:
    """Return a value that changes when `module` is modified, without reading all its weights.

    Version counters and data pointers miss writes through `.data`, so the key also hashes
    one row and one column of each parameter: a write to a whole row or column crosses one of them.
    """
    metadata: list[object] = []
    samples: defaultdict[torch.device, list[Tensor]] = defaultdict(list)
    for child in module.modules():
        if _ADAPTER_ATTRIBUTES[0] in vars(child):
            metadata.append(repr([getattr(child, name, None) for name in _ADAPTER_ATTRIBUTES]))
        for parameter in child._parameters.values():
            if parameter is None:
                continue
            metadata += parameter.data_ptr(), 0 if parameter.is_inference() else parameter._version
            values = parameter.data
            if values.ndim < 2 or values.numel() <= _MAX_UNSAMPLED_ELEMENTS:
                samples[values.device].append(values.flatten())
            else:
                row = values[..., values.shape[-2] // 2, :]  # the first may be all-zero padding
                samples[values.device] += row.flatten(), values[..., 0].flatten()
    return metadata, hash_tensors(map(torch.cat, samples.values()))


def hash_tensors(tensors: Iterable[Tensor], prefix: bytes = b"") -> str:
    """Hash `prefix` and every bit of `tensors`. Only checksums leave an accelerator."""
    digest = xxhash.xxh3_128(prefix)
    for tensor in tensors:
        values = tensor.flatten() if tensor.is_cpu else compute_checksums(tensor).cpu()
        digest.update(values.view(torch.uint8).numpy().data)
    return digest.hexdigest()


def compute_checksums(tensor: Tensor) -> Tensor:
    """Return a multilinear hash modulo 2**64 of each `_CHECKSUM_WORDS` elements of `tensor`."""
    words = tensor.flatten().view(_INTEGER_DTYPES[tensor.element_size()])
    multipliers = _get_multipliers(tensor.device)
    chunks = words.split(_CHECKSUM_WORDS)
    return torch.stack([(chunk * multipliers[: len(chunk)]).sum() for chunk in chunks])


@cache
def _get_multipliers(device: torch.device) -> Tensor:
    values = np.random.RandomState(0).randint(-(2**63), 2**63, _CHECKSUM_WORDS, dtype=np.int64)
    return torch.from_numpy(values | 1).to(device)
