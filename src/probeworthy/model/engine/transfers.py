"""Copies between the host and a GPU that do not block on the GPU's queue."""

from collections.abc import Iterable, Iterator

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from probeworthy.model.engine.sites import States
from probeworthy.utils.overlap import prefetch_one


def to_device(values: Tensor | ArrayLike, device: torch.device) -> Tensor:
    """Return `values` on `device`. A copy from unpinned memory would synchronise with CUDA."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def copy_to_host[Key](passes: Iterable[tuple[Key, States]]) -> Iterator[tuple[Key, States]]:
    """Yield each pass's states on the CPU. A copy is awaited only once the next pass is queued."""
    transfers = ((key, *_start_copy(states)) for key, states in passes)
    for key, states, events in prefetch_one(transfers):
        for event in events:
            event.synchronize()
        yield key, states


def _start_copy(states: States) -> tuple[States, list[torch.cuda.Event]]:
    copies = {
        site: values.to("cpu", non_blocking=values.is_cuda) for site, values in states.items()
    }
    devices = {values.device for values in states.values() if values.is_cuda}
    return copies, [torch.cuda.current_stream(device).record_event() for device in devices]
