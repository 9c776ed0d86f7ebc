"""Latents that carry the activation spec from which they were made."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from probeworthy.data import as_examples
from probeworthy.model import ActivationSpec, Edit, Model, Rendering, Request
from probeworthy.readouts.inputs import build_raw_inputs, stream_inputs, wrap_text
from probeworthy.readouts.readout import Latent, Readout
from probeworthy.utils.errors import InputError


class SpecLatent(Latent):
    """A latent of the state that `model.read(texts, spec, rendering=rendering)` returns."""

    def __init__(
        self, layer: int | ActivationSpec | None, rendering: Rendering | None, source: object
    ) -> None:
        """`source` is what the latent is made from. If `model.read` gave it, it has a spec."""
        self.spec, self.rendering = resolve_spec(layer, source), rendering
        if rendering is None and self.spec.chat_template:
            self.rendering = getattr(source, "rendering", None)
        self.site = self.spec.engine_site
        if rendering and not self.spec.chat_template:
            raise InputError("rendering needs an ActivationSpec with chat_template=True.")

    def build_inputs(self, model: Model, texts: Sequence[str]) -> list[list[Request]]:
        return _build_spec_inputs(model, texts, self.spec, self.rendering)

    def measure_tokens(self, model: Model, text: str) -> list[tuple[str, float]]:
        # A raw text's prefixes are read in one pass; any other spec needs a request for each.
        return (Latent if _is_raw(self.spec) else Readout).measure_tokens(self, model, text)


def resolve_spec(layer: int | ActivationSpec | None, states: object = None) -> ActivationSpec:
    """Return `layer` if it is a spec, or else the spec of `states` at that layer.

    If `states` has no spec, an integer means the last token of the raw text.
    """
    if isinstance(layer, ActivationSpec):
        return layer
    spec: ActivationSpec | None = getattr(states, "spec", None)
    if layer is not None:
        return replace(spec or ActivationSpec(layer, chat_template=False), layer=layer)
    if spec is None:
        raise InputError("These states have no .spec: give the layer or spec that was read.")
    return spec


def check_spec(layer: int | ActivationSpec | None, states: Tensor) -> None:
    """Raise InputError if `states` has a spec that `layer` contradicts."""
    spec, expected = getattr(states, "spec", None), layer
    if spec and isinstance(layer, ActivationSpec) and layer.fork and layer.fork.role == "auto":
        expected = replace(layer, fork=spec.fork and replace(layer.fork, role=spec.fork.role))
    if isinstance(expected, ActivationSpec):
        expected = replace(expected, span=1)
    if spec and expected not in (None, spec, spec.layer):
        raise InputError(f"These states were read with {spec}, but layer is {layer}.")


def read_spec_states(
    model: Model,
    texts: Sequence[str],
    spec: ActivationSpec,
    rendering: Rendering | None = None,
    edits: Sequence[Edit] = (),
) -> Tensor:
    """Return the [texts, hidden_size] states that a `SpecLatent` reads, under `edits`."""
    rows = dict(
        stream_inputs(model, _build_spec_inputs(model, texts, spec, rendering), edits=edits)
    )
    return torch.cat([rows[index][0] for index in range(len(texts))])


def _build_spec_inputs(
    model: Model, texts: Sequence[str], spec: ActivationSpec, rendering: Rendering | None
) -> list[list[Request]]:
    if _is_raw(spec):
        return build_raw_inputs(model, texts, spec.engine_site, 1, model.vocabulary.bos)
    spec = replace(model.resolve_spec(spec, rendering or Rendering()), span=1)
    examples = as_examples(wrap_text(spec, text) for text in texts)
    return [[request] for request in model.build_requests(examples, spec, rendering)]


def _is_raw(spec: ActivationSpec) -> bool:
    return not (spec.chat_template or spec.tokenization or spec.segmentation.normalize)
