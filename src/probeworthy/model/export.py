"""Activations as one safetensors file, for other tools."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from probeworthy.data import Example
from probeworthy.model.chat.rendering import Rendering
from probeworthy.model.model import Model
from probeworthy.model.spec import ActivationSpec
from probeworthy.model.store import ActivationStore
from probeworthy.model.store.tensor_files import ChunkedTensor, write_tensor_file
from probeworthy.utils.errors import InputError


def export_activations(
    examples: Sequence[Example],
    model: Model,
    path: str | Path,
    *,
    layers: Sequence[int | ActivationSpec] = (),
    rendering: Rendering | None = None,
    all_tokens: bool = False,
) -> None:
    """Write `layer_L` [tokens, d] for each layer; row i owns `offsets[i]:offsets[i + 1]`.

    Args:
        examples: The rows. The metadata's `ids` is a JSON list of their ids.
        model: The model to read.
        path: The safetensors file to write.
        layers: Blocks, or specs that differ only in layer and site; by default `default_layer`.
            A site other than the block's output is named as in `layer_17_neurons`.
        rendering: The system prompt, the tools and any fork.
        all_tokens: For blocks, every state of a row's last turn and not only its last.
    """
    rendering, span = rendering or Rendering(), None if all_tokens else 1
    specs = [
        model.resolve_spec(
            entry if isinstance(entry, ActivationSpec) else ActivationSpec(entry, span=span),
            rendering,
        )
        for entry in layers or [model.default_layer]
    ]
    if len({replace(spec, layer=0, site="output") for spec in specs}) > 1:
        raise InputError("The specs of one file share its offsets, so they must read one span.")
    sites = tuple(dict.fromkeys(spec.engine_site for spec in specs))
    requests = [r.with_sites(sites) for r in model.build_requests(examples, specs[0], rendering)]
    stored = ActivationStore(model).read(requests, sites)
    offsets = torch.tensor([0, *(len(request.requested) for request in requests)]).cumsum(0)
    tensors = {"offsets": ChunkedTensor(offsets.dtype, offsets.shape, [offsets])}
    for site, states in stored.items():
        name = f"layer_{site.layer}_{site.kind}".removesuffix("_output")
        tensors[name] = ChunkedTensor(states.dtype, (int(offsets[-1]), states.hidden_size), states)
    metadata = {"ids": json.dumps([example.id for example in examples]), "model": model.name}
    write_tensor_file(Path(path), tensors, metadata)
