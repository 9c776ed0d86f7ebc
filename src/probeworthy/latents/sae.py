"""Features of a sparse autoencoder. sae-lens loads it and does all encoding and decoding."""

import re
import threading
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from torch import Tensor

from probeworthy.model import Model, Site, Tokens
from probeworthy.readouts.inputs import build_raw_inputs, stream_inputs
from probeworthy.readouts.readout import Unit
from probeworthy.utils.errors import InputError

_HOOK_NAME = re.compile(r"blocks\.(\d+)\.hook_resid_(pre|post)|(?:\w+\.)+(?:layers|h)\.(\d+)")
# An sae-lens module is not thread-safe: hooks are global to it, and `decode` uses the norms that
# the latest `encode` stored. The lock is not an attribute, since SAEs are pickled for workers.
_MODULE_LOCK = threading.RLock()


class Sae:
    """A sparse autoencoder of the residual stream.

    Args:
        sae: An sae-lens `SAE`.
        model: The model that it will read, whose hidden size and depth must fit.
    """

    def __init__(self, sae: Any, model: Model) -> None:
        self.module, metadata = sae.requires_grad_(False), sae.cfg.metadata
        hook = _HOOK_NAME.fullmatch(metadata.hook_name or "")
        if not hook:
            raise InputError(
                f"This SAE reads {metadata.hook_name}, which is not a residual stream."
            )
        self.site = Site(int(hook[1] or hook[3]), "input" if hook[2] == "pre" else "output")
        if sae.cfg.d_in != model.width or self.site.layer >= model.layers:
            raise InputError(
                f"This SAE reads {sae.cfg.d_in} dimensions at layer {self.site.layer}, but "
                f"{model.name} has {model.width} at layers 0 to {model.layers - 1}."
            )
        load_options = metadata.model_from_pretrained_kwargs or {}
        self._is_centred = bool(load_options.get("center_writing_weights"))
        self.prefix = _get_training_prefix(metadata, model)
        """The tokens that precede a text, and are not encoded."""

    @classmethod
    def load(cls, source: str | PathLike[str], model: Model) -> Self:
        """Load an SAE with sae-lens.

        Args:
            source: A directory that sae-lens saved, or a release as "RELEASE:SAE_ID".
            model: The model that it will read.
        """
        try:
            from sae_lens import SAE
        except ModuleNotFoundError as error:
            raise InputError("SAEs need the sae extra: pip install 'probeworthy[sae]'.") from error
        release, _, name = str(source).partition(":")
        device = str(model.module.device)
        if not (Path(source).is_dir() or name):
            raise InputError(f"{str(source)!r} is neither an SAE's directory nor RELEASE:SAE_ID.")
        try:
            if Path(source).is_dir():
                sae = SAE.load_from_disk(Path(source), device, "float32")
            else:
                sae = SAE.from_pretrained(release, name, device)
        except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
            raise InputError(f"The SAE {str(source)!r} could not be loaded: {error}") from error
        return cls(sae, model)

    def encode(self, states: Tensor) -> Tensor:
        """Return the [n, features] activations of [n, hidden_size] `states`."""
        states = states - states.mean(1, keepdim=True) if self._is_centred else states
        with _MODULE_LOCK:
            features: Tensor = self.module.encode(states.to(self.module.W_enc))
        return features.to_dense()

    def compute_max_activations(self, model: Model, texts: Sequence[str]) -> Tensor:
        """Return the [texts, features] maxima over each text's tokens."""
        rows = stream_inputs(model, build_raw_inputs(model, texts, self.site, None, self.prefix))
        maxima = {index: self.encode(states).amax(0).cpu() for index, (states,) in rows}
        return torch.stack([maxima[index] for index in range(len(texts))])


class SaeFeature(Unit):
    """A feature's maximum activation over the text, so that zero means inactive at every token.

    Args:
        sae: The autoencoder.
        index: The feature's index.
    """

    floor = 0.0
    max_pooled = True

    def __init__(self, sae: Sae, index: int) -> None:
        if not 0 <= index < sae.module.cfg.d_sae:
            raise InputError(f"There is no feature {index}: the SAE has {sae.module.cfg.d_sae}.")
        self.sae, self.index, self.site = sae, index, sae.site
        self.description = f"SAE feature {index} at layer {sae.site.layer}"

    @property
    def axes(self) -> Tensor:
        encoder: Tensor = self.sae.module.W_enc
        return encoder[:, self.index].float().cpu()[None]

    def get_prefix(self, model: Model) -> Tokens:
        return self.sae.prefix

    def activity(self, states: Tensor) -> Tensor:
        return self.sae.encode(states)[:, self.index].to(states)

    def compute_surrogate(self, *states: Tensor) -> Tensor:
        """Return the pre-activation, since an inactive feature has no gradient."""
        outputs: list[Tensor] = []
        hook_point = self.sae.module.hook_sae_acts_pre
        with _MODULE_LOCK, hook_point.register_forward_hook(lambda _, __, out: outputs.append(out)):
            self.sae.encode(*states)
        return outputs[0][:, self.index].max().to(states[0])

    def ablate(self, states: Tensor) -> Tensor:
        def reconstruct_states(multiplier: int) -> Tensor:
            # A normalising SAE discards each row's norm after one `decode`.
            with _MODULE_LOCK:
                features = self.sae.encode(states)
                features[:, self.index] *= multiplier
                reconstruction: Tensor = self.sae.module.decode(features)
            return reconstruction

        return states + (reconstruct_states(0) - reconstruct_states(1)).to(states)


def _get_training_prefix(metadata: Any, model: Model) -> Tokens:
    """Return start tokens that move a text past the positions that the SAE was not trained on.

    Position 0 is an attention sink with a very large norm, so it would dominate every maximum.
    """
    skipped_count = max((metadata.seqpos_slice or [None])[0] or 0, int(bool(metadata.prepend_bos)))
    if skipped_count or metadata.prepend_bos is False:
        return model.vocabulary.start * skipped_count
    return model.vocabulary.bos
