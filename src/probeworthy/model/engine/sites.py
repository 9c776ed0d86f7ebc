"""The sites in a model that a forward pass can read or edit, and their modules."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn
from transformers import PreTrainedModel

from probeworthy.utils.errors import InputError

_DOWN_PROJECTIONS = ("down_proj", "mlp.c_proj", "dense_4h_to_h", "fc2", "fc_out", "w2")


@dataclass(frozen=True)
class Site:
    """A source of one activation vector per token.

    Args:
        layer: The block's index, counted from 0.
        kind: The block's "output" (before any final norm), its "input", or its MLP's "neurons".
            For the other kinds, use `EMBEDDINGS`, `FINAL` and `LOGITS`.
    """

    layer: int
    kind: Literal["output", "input", "neurons", "embeddings", "final", "logits"] = "output"


EMBEDDINGS = Site(0, "embeddings")
"""The embedding module's output, with any scaling that the module applies."""

FINAL = Site(0, "final")
"""The language-model head's input, which `Engine.unembed` turns into logits. Read-only."""

LOGITS = Site(0, "logits")
"""The model's next-token logits. Read-only."""

type States = dict[Site, Tensor]
"""One sequence's [positions, d] activations at each site."""


@dataclass(frozen=True)
class Edit:
    """An intervention on activations.

    Args:
        site: The site whose activations are replaced.
        apply: Maps [n, d] states and their [n] positions to new states. It must treat each row
            independently, since one row may serve many sequences.
    """

    site: Site
    apply: Callable[[Tensor, Tensor], Tensor]


def as_site(layer: int | Site) -> Site:
    """Return `layer` if it is a site, and otherwise that block's output."""
    return layer if isinstance(layer, Site) else Site(layer)


def find_blocks(module: PreTrainedModel) -> nn.ModuleList:
    """Return the decoder's list of blocks."""
    layer_count = module.config.get_text_config(decoder=True).num_hidden_layers
    for child in module.get_decoder().modules():
        if isinstance(child, nn.ModuleList) and len(child) == layer_count:
            return child
    raise InputError(
        f"{type(module).__name__} has no list of {layer_count} decoder blocks to read."
    )


def find_neurons(block: nn.Module) -> nn.Module:
    """Return the down projection, whose input is the MLP neurons of `block`."""
    projections: list[nn.Module] = [
        child for name, child in block.named_modules() if name.endswith(_DOWN_PROJECTIONS)
    ]
    if len(projections) != 1 or any("expert" in name for name, _ in block.named_modules()):
        raise InputError(f"{type(block).__name__} has no single MLP whose neurons can be read.")
    return projections[0]
