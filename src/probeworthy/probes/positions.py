"""The positions at which other code commonly reads states, and finding which one it read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from probeworthy.data import Example, Prompt, as_examples
from probeworthy.model import ActivationSpec, Model, Rendering, Site
from probeworthy.model.tokenization import Tokenization
from probeworthy.utils.errors import InputError

Position = Literal["end_of_turn", "generation_prompt", "end_of_template", "end_of_text"]
Pooling = Literal["last", "mean"]

MIN_TEXTS = 4
_MAX_TEXTS = 12
_TOLERANCE = 0.15
"""Of the error relative to the deviation between texts. It allows for 16-bit rounding."""
_TIE_MARGIN = 1e-3  # specs that read the same tokens differ by float32 rounding

_SEQUENCES: tuple[tuple[Position, bool, Tokenization | None], ...] = (
    ("end_of_turn", True, None),
    ("generation_prompt", True, Tokenization(add_generation_prompt=True)),
    ("end_of_template", True, Tokenization()),
    ("end_of_text", False, Tokenization(add_special_tokens=True)),
    # A position by itself means its first entry. These differ from it in special tokens.
    ("generation_prompt", True, Tokenization(add_generation_prompt=True, add_special_tokens=True)),
    ("end_of_template", True, Tokenization(add_special_tokens=True)),
    ("end_of_text", False, Tokenization()),
    ("end_of_text", False, None),
)


@dataclass(frozen=True)
class SpecOptions:
    """What a user states about the states that they read. None is not stated."""

    layer: int | None = None
    spec: ActivationSpec | None = None
    position: Position | None = None
    pooling: Pooling | None = None

    def __post_init__(self) -> None:
        if self.spec and (self.layer, self.position, self.pooling) != (None, None, None):
            raise InputError("Give either spec, or layer with any position and pooling.")
        for name, choices in (("position", get_args(Position)), ("pooling", get_args(Pooling))):
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"{name} must be one of {', '.join(choices)}, got {value!r}.")

    def build_spec(self, model: Model, rendering: Rendering) -> ActivationSpec:
        """Return the stated spec: by default the last token of the turn, or of its fork."""
        if self.spec:
            return model.resolve_spec(self.spec, rendering)
        if self.layer is None:
            raise InputError(
                "Say what was read: give layer (with position and pooling) or spec, or else a few "
                "texts with your own states or logits."
            )
        model.check([], [ActivationSpec(self.layer).layer])
        return next(filter(self.allows_spec, list_candidate_specs(model, rendering)))

    def allows_spec(self, spec: ActivationSpec) -> bool:
        actual = spec.layer, *_get_position_and_pooling(spec)
        stated = self.layer, self.position, self.pooling
        return all(value in (None, other) for value, other in zip(stated, actual, strict=True))


def list_candidate_specs(model: Model, rendering: Rendering) -> list[ActivationSpec]:
    """Return a spec for each position, pooling and block output."""
    fork = model.chat.resolve(rendering).fork
    return [
        ActivationSpec(
            layer,
            span=span,
            fork=fork if position == "end_of_turn" else None,
            chat_template=chat_template,
            tokenization=tokenization,
        )
        for (position, chat_template, tokenization), span, layer in product(
            _SEQUENCES, (1, None), range(model.layers)
        )
    ]


def find_matching_spec(
    model: Model,
    rendering: Rendering,
    options: SpecOptions,
    texts: Iterable[Prompt],
    expected: Tensor,
    transform: Callable[[Tensor], Tensor] = lambda states: states,
) -> ActivationSpec:
    """Return the spec whose states give the user's own values, or raise InputError.

    Args:
        model: The model that the user read.
        rendering: The system prompt and tools that the user read it with.
        options: What the user stated, which the result must agree with.
        texts: The prompts. A few of different lengths are read.
        expected: The user's [texts, k] states or logits.
        transform: Maps [texts, hidden_size] states to values like `expected`.
    """
    examples = as_examples(texts)
    if len(examples) != len(expected):
        raise InputError(f"There are {len(examples):,} texts, but values for {len(expected):,}.")
    indices = _sample_by_length(examples)
    examples, expected = [examples[index] for index in indices], expected[indices]
    if len(examples) < MIN_TEXTS or not expected.std(0).any():
        raise InputError(f"Give at least {MIN_TEXTS} different texts, with different values.")
    if options.spec:
        specs = [options.build_spec(model, rendering)]
    else:
        specs = list_candidate_specs(model, rendering)
    errors = {
        spec: _compute_error(transform(states), expected)
        for spec, states in read_pooled_states(model, examples, specs, rendering)
    }
    best = min(specs, key=errors.__getitem__)
    if errors[best] > _TOLERANCE:
        raise InputError(
            f"No spec reproduces your values. The closest, {describe_spec(best)}, is off by "
            f"{errors[best]:.0%} of their deviation between texts. Check that the model, its "
            "dtype and `rendering` (system prompt, tools, date) are the same, that no text was "
            "truncated or read at padding, and that the states are not hidden_states[-1], which "
            "has the final norm applied."
        )
    limit = errors[best] + _TIE_MARGIN
    if rival := next((spec for spec in specs if limit < errors[spec] < 2 * errors[best]), None):
        raise InputError(
            f"Your values fit {describe_spec(best)} and {describe_spec(rival)} about equally, and "
            "neither exactly. Give states in place of logits, or compute them in float32."
        )
    allowed = (spec for spec in specs if options.allows_spec(spec) and errors[spec] <= limit)
    if (spec := next(allowed, None)) is None:
        raise InputError(f"Your values are not from what you stated, but {describe_spec(best)}.")
    return spec


def read_pooled_states(
    model: Model, examples: Sequence[Example], specs: Sequence[ActivationSpec], rendering: Rendering
) -> Iterator[tuple[ActivationSpec, Tensor]]:
    """Yield each spec with the [examples, hidden_size] means over its span, from one pass."""
    groups: dict[ActivationSpec, list[ActivationSpec]] = {}
    for spec in specs:
        groups.setdefault(replace(spec, layer=0, site="output"), []).append(spec)
    requests = [
        request.with_sites(spec.engine_site for spec in group)
        for key, group in groups.items()
        for request in model.build_requests(examples, key, rendering)
    ]
    means: dict[int, dict[Site, Tensor]] = {
        index: {site: values.float().mean(0) for site, values in states.items()}
        for index, states in model.stream(requests, list({spec.engine_site for spec in specs}))
    }
    for number, group in enumerate(groups.values()):
        indices = range(number * len(examples), (number + 1) * len(examples))
        for spec in group:
            yield spec, torch.stack([means[index][spec.engine_site] for index in indices])


def describe_spec(spec: ActivationSpec) -> str:
    """Return `spec` as the arguments of `Probe.from_linear`, with its index in transformers."""
    position, pooling = _get_position_and_pooling(spec)
    index = f" (hidden_states[{spec.layer + 1}])" * (spec.site == "output")
    return f"layer={spec.layer}{index}, position={position!r}, pooling={pooling!r}"


def convert_values(name: str, values: Any) -> Tensor:
    """Return a tensor, an array or a sequence of those as finite float32 values on the CPU."""
    try:
        if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
            values = torch.stack(list(values))
        tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, "f4"))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from error
    tensor = tensor.as_subclass(Tensor).detach().float().cpu()
    if not tensor.isfinite().all():
        raise InputError(f"{name} has values that are not finite.")
    return tensor


def _get_position_and_pooling(spec: ActivationSpec) -> tuple[Position, Pooling]:
    pooling: Pooling = "last" if spec.span == 1 else "mean"
    if not spec.chat_template:
        return "end_of_text", pooling
    if spec.tokenization is None:
        return "end_of_turn", pooling
    has_header = spec.tokenization.add_generation_prompt
    return "generation_prompt" if has_header else "end_of_template", pooling


def _sample_by_length(examples: Sequence[Example]) -> list[int]:
    """Include both extremes, since padding changes short texts and truncation long ones."""
    distinct = {example.all_text: index for index, example in enumerate(examples)}
    order = [distinct[text] for text in sorted(distinct, key=len)]
    ranks = np.linspace(0, len(order) - 1, min(len(order), _MAX_TEXTS)).round().astype(int)
    return [order[rank] for rank in ranks]


def _compute_error(actual: Tensor, expected: Tensor) -> float:
    """Take the median over dimensions, so that a few massive activations cannot hide a mismatch."""
    if actual.shape != expected.shape:
        raise InputError(
            f"states has {expected.shape[1]:,} dimensions, and the model {actual.shape[1]:,}."
        )
    deviation = expected.std(0)
    errors = (actual - expected).square().mean(0).sqrt() / deviation
    return float(errors[deviation > 0].median())
