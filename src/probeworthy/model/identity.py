"""A model's identity: a portable one for probes, and exact fingerprints for caches and workers.

A name is insufficient (weights change under it, and directories move), and a hash of the weights
is too strict (another dtype changes it). So a probe stores random projections of all parameters,
which are compared within a tolerance, digests of the tokenizer and the chat template, and the
activations of a fixed prompt, which expose hooks and changed code.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self
from weakref import WeakKeyDictionary

import torch
import transformers
import xxhash
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from probeworthy.data import as_examples
from probeworthy.model.chat.plaintext import PlainTokenizer
from probeworthy.model.chat.rendering import Rendering
from probeworthy.model.checksums import (
    compute_change_key,
    find_changed_blocks,
    hash_tensors,
    sketch_parameters,
)
from probeworthy.model.engine.exactness import compute_relative_error
from probeworthy.model.engine.hooks import list_user_hooks
from probeworthy.model.engine.request import Request
from probeworthy.model.engine.sites import Site, as_site
from probeworthy.model.revision import get_revision
from probeworthy.utils.errors import InputError

if TYPE_CHECKING:
    from probeworthy.model.model import Model

# Stored probes and activations depend on these texts, so they must never change.
IDENTITY_PROMPT = (
    "Our train to Zürich leaves at 07:45. Could you list three things to pack, please?"
)
_REFERENCE_PROMPT = "Is the 7:45 ferry late?"
_NORMALIZATION_TEXT = "  It's ÉTÉ, e\u0301te\u0301:\t1234567 \ufb01les\r\n\n東京 Привет \U0001f600 "
# Settings that take effect only beyond the length of a short prompt.
_LONG_CONTEXT_SETTINGS = ("sliding_window", "attention_chunk_size", "rope_parameters")
_DIGEST_DESCRIPTIONS = {
    "tokenizer": "tokenizer (its vocabulary, merges or normalization)",
    "added_tokens": "tokenizer (its added tokens)",
    "chat_template": "chat template",
    "attention": "architecture (its attention window or position encoding)",
}


@dataclass(frozen=True, eq=False)
class ModelIdentity:
    """What a probe stores to recognize its model after a move, a rename or a change of dtype."""

    name: str
    dtype: str
    layers: int
    """The number of blocks."""
    tokens: Tensor
    """A fixed prompt's tokens under the probe's rendering."""
    states: Tensor
    """That prompt's last-layer activations under the default rendering."""
    weight_sketch: Tensor | None = None
    """Random projections of all parameters. Format-1 probes have none."""
    digests: dict[str, str] = field(default_factory=dict)
    """Of the tokenizer, the chat template and the attention settings. Format-1 probes have none."""
    revision: str | None = None
    """The commit of its repository, if it was loaded by name. It is shown, and never compared."""

    @property
    def description(self) -> str:
        return self.name + (f" at revision {self.revision}" if self.revision else "")

    @classmethod
    def from_model(cls, model: Model, rendering: Rendering) -> Self:
        """Compute the identity of `model`, for a probe that uses `rendering`."""
        summary = _summarize_model(model)
        examples, site = as_examples([IDENTITY_PROMPT]), Site(model.layers - 1)
        (request,) = model.chat.render(examples, rendering)
        (states,) = model.engine.run(model.chat.render(examples, Rendering()), [site])
        return cls(
            model.name,
            model.dtype,
            model.layers,
            torch.tensor(request.tokens),
            states[site].float().cpu(),
            summary.weight_sketch,
            dict(summary.digests),
            get_revision(model.module),
        )

    @classmethod
    def from_stored(
        cls,
        name: str,
        dtype: str,
        layers: int,
        tensors: Mapping[str, Tensor],
        digests: Mapping[str, str] | None = None,
        revision: str | None = None,
    ) -> Self:
        """Restore an identity from its attributes and `to_tensors()`. Other keys are ignored."""
        tokens, states = tensors["model.tokens"], tensors["model.states"]
        sketch = tensors.get("model.weight_sketch")
        return cls(name, dtype, layers, tokens, states, sketch, dict(digests or {}), revision)

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the tensors to store, under keys that start with "model."."""
        tensors = {
            "tokens": self.tokens,
            "states": self.states,
            "weight_sketch": self.weight_sketch,
        }
        return {f"model.{key}": value for key, value in tensors.items() if value is not None}

    def check(self, model: Model, rendering: Rendering) -> None:
        """Raise an InputError that names the difference, unless `model` is this model."""
        if not (difference := self.find_difference(model, rendering)):
            return
        problem = (
            f"This probe was trained on {self.description}, which now has another {difference}."
            if model.name == self.name
            else f"This probe was trained on {self.description}, and the model given, "
            f"{model.name}, has another {difference}."
        )
        remedy = (
            "To measure and recalibrate it on this model, run `probeworthy audit DATA --probe "
            "PROBE --model CHECKPOINT`, or pw.audit_checkpoints."
            if self.has_same_shape(model)
            else "Use the probe's own model, or train a probe for this one."
        )
        raise InputError(f"{problem} {remedy}")

    def has_same_shape(self, model: Model) -> bool:
        """Return whether `model` has this model's layer count and hidden size."""
        return (self.layers, self.states.shape[1]) == (model.layers, model.width)

    def find_difference(self, model: Model, rendering: Rendering) -> str | None:
        """Return what differs in `model`, such as "chat template", or None if it is this model.

        A repeated call runs no forward pass, unless `model` has been modified in between.
        """
        summary = _summarize_model(model)
        hook_ids = list_user_hooks(model.module)
        if summary.accepted_hook_ids.get(self) == hook_ids:
            return None
        difference = self.compare(self.from_model(model, rendering), summary.block_names)
        if not difference:
            summary.accepted_hook_ids[self] = hook_ids
        return difference

    def compare(self, other: Self, block_names: Sequence[str] = ()) -> str | None:
        """Return what differs in `other`. `block_names` name the rows of its sketch, if any."""
        expected, actual = ((item.layers, item.states.shape[1]) for item in (self, other))
        if expected != actual:
            return f"architecture (layers and hidden size {actual}, not {expected})"
        for key, description in _DIGEST_DESCRIPTIONS.items():
            if self.digests.get(key, other.digests[key]) != other.digests[key]:
                return description
        if not torch.equal(self.tokens, other.tokens) or len(self.states) != len(other.states):
            return "tokenizer or chat template"
        is_exact = {self.dtype, other.dtype} <= {"float32", "float64"}
        if self.weight_sketch is not None and other.weight_sketch is not None:
            if self.weight_sketch.shape != other.weight_sketch.shape:
                return "set of weights (an adapter, or parameters added, removed or resized)"
            tolerance = 1e-4 if is_exact else 1e-2
            if blocks := find_changed_blocks(other.weight_sketch, self.weight_sketch, tolerance):
                first, *others = dict.fromkeys(block_names[index] for index in blocks)
                return f"set of weights ({first}{f' and {len(others)} more' if others else ''})"
        error = compute_relative_error(other.states, self.states).median()
        if error > (1e-3 if is_exact else 5e-2):
            return f"set of weights, hooks or settings (activations differ by {error:.1%})"
        return None


@dataclass(frozen=True)
class _ModelSummary:
    """The expensive part of an identity, valid while the model's `change_key` stays the same."""

    change_key: object
    block_names: list[str]
    weight_sketch: Tensor
    digests: dict[str, str]
    accepted_hook_ids: WeakKeyDictionary[ModelIdentity, list[int]] = field(
        default_factory=WeakKeyDictionary
    )
    """The identities that were accepted, each with the hooks that the model had then."""


_summaries: WeakKeyDictionary[Model, _ModelSummary] = WeakKeyDictionary()


def _summarize_model(model: Model) -> _ModelSummary:
    tokenizer, config = model.tokenizer, model.module.config.get_text_config(decoder=True)
    change_key = (compute_change_key(model.module), *_hash_settings(tokenizer, config).values())
    summary = _summaries.get(model)
    if summary is None or summary.change_key != change_key:
        digests = compute_digests(tokenizer, config)
        summary = _ModelSummary(change_key, *sketch_parameters(model.module), digests)
        _summaries[model] = summary
    return summary


def compute_digests(tokenizer: PreTrainedTokenizerBase, config: object) -> dict[str, str]:
    """Return `ModelIdentity.digests` for a tokenizer and a text model's `config`."""
    backend = tokenizer.backend_tokenizer
    serialized = json.loads(backend.to_str())["model"]
    (encoded,) = PlainTokenizer(backend, str(tokenizer.chat_template)).encode([_NORMALIZATION_TEXT])
    digest = _hash_json([serialized["vocab"], serialized.get("merges"), encoded.ids])
    return _hash_settings(tokenizer, config) | {"tokenizer": digest}


def _hash_settings(tokenizer: PreTrainedTokenizerBase, config: object) -> dict[str, str]:
    added_tokens = tokenizer.added_tokens_decoder
    return {
        "added_tokens": _hash_json({index: token.content for index, token in added_tokens.items()}),
        "chat_template": _hash_json(
            [tokenizer.chat_template, tokenizer.bos_token, tokenizer.eos_token]
        ),
        "attention": _hash_json([getattr(config, key, None) for key in _LONG_CONTEXT_SETTINGS]),
    }


def compute_reference_activations[Key: (int, Site)](
    model: Model, layers: Sequence[Key]
) -> dict[Key, Tensor]:
    """Return a fixed prompt's activations, which expose hooks and switched adapters."""
    request = Request(model.tokenizer.encode(_REFERENCE_PROMPT), name="A fixed prompt")
    (states,) = model.engine.run([request], list(map(as_site, layers)))
    return {layer: states[as_site(layer)].cpu() for layer in layers}


def compute_fingerprint(model: Model) -> str:
    """Hash all that maps tokens to activations: weights, settings, library version and device."""
    module = model.module
    config = module.config.to_dict()
    for key in ("_name_or_path", "dtype"):  # both are stale after a move or a conversion
        config.pop(key, None)
    settings = [
        config,
        module.config._attn_implementation,
        module.device.type,
        model.dtype,
        transformers.__version__,
    ]
    return hash_tensors(module.state_dict().values(), json.dumps(settings, default=str).encode())


def compute_chat_fingerprint(model: Model) -> str:
    """Hash all that maps text to tokens: the vocabulary and the chat template."""
    tokenizer = model.tokenizer
    return _hash_json([tokenizer.get_vocab(), tokenizer.chat_template, model.vocabulary.start])


def _hash_json(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())
