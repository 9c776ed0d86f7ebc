"""Linear weights from another library, as a head."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from probeworthy.data import Prompt, as_examples
from probeworthy.data.labels import is_positive_label, map_labels
from probeworthy.data.ordinary import load_ordinary_texts
from probeworthy.model import Activations, ActivationSpec, Model, Rendering
from probeworthy.probes.heads import Linear
from probeworthy.probes.positions import (
    MIN_TEXTS,
    SpecOptions,
    convert_values,
    describe_spec,
    find_matching_spec,
    list_candidate_specs,
    read_pooled_states,
)
from probeworthy.probes.storage import LabelNames
from probeworthy.stats import Floats
from probeworthy.utils.errors import InputError

_READERS: dict[str, Callable[[Path], Any]] = {
    ".json": lambda path: json.loads(path.read_bytes()),
    ".npz": lambda path: dict(np.load(path)),
    ".safetensors": load_file,
}
_ALIASES = {"coef": "weight", "intercept": "bias"}
_DEFAULTS = {"bias": 0.0, "mean": 0.0, "scale": 1.0, "threshold": 0.0}
_MAX_DISTANCE_RATIO = 2

_logger = logging.getLogger("probeworthy")


def import_linear_probe(
    weights: Any,
    model: Model,
    rendering: Rendering,
    options: SpecOptions,
    *,
    positive: object,
    texts: Iterable[Prompt] | None,
    states: Any,
    logits: Any,
) -> tuple[ActivationSpec, Linear, float, LabelNames]:
    """Return the spec, the head, its threshold and its labels. See `Probe.from_linear`."""
    if (states is not None) + (logits is not None) != (texts is not None):
        raise InputError("Give texts together with either their states or their logits.")
    hidden_size = model.read(["."], options.spec).shape[1] if options.spec else model.width
    head, threshold, labels = import_linear(weights, hidden_size, positive)
    if texts is None:
        spec = options.build_spec(model, rendering)
        if not (options.spec or options.position):
            _check_default_position(model, rendering, spec, *_get_scaler(weights, head))
        return spec, head, threshold, labels

    def compute_logits(vectors: Tensor) -> Tensor:
        """Return what the user's classifier returns, which favours classes_[1]."""
        is_negated = labels.negative and labels.negative[0] == str(weights.classes_[1])
        return head.forward(Activations.from_vectors(vectors))[:, None] * (-1 if is_negated else 1)

    values = (
        convert_values("states", states) if logits is None else convert_values("logits", logits)
    )
    values = torch.atleast_1d(values).unsqueeze(-1).flatten(1)
    if logits is not None and values.shape[1] != 1:
        raise InputError(f"logits must have one value for each text, got {values.shape[1]}.")
    transform = torch.clone if logits is None else compute_logits
    spec = find_matching_spec(model, rendering, options, texts, values, transform)
    return spec, head, threshold, labels


def _get_scaler(weights: Any, head: Linear) -> tuple[Any, Any]:
    """Return the mean and deviation of the training states, or None where they are unknown."""
    if head.mean.any() and head.scale.std() > 0:
        return head.mean, head.scale
    first_step = weights[0] if hasattr(weights, "steps") else None
    return getattr(first_step, "mean_", None), getattr(first_step, "scale_", None)


def _check_default_position(
    model: Model, rendering: Rendering, spec: ActivationSpec, mean: Any, scale: Any
) -> None:
    """Raise InputError if a scaler was fitted on other states than `spec` reads, or else warn."""
    advice = "State the position and pooling, or give a few texts with your own states or logits"
    if mean is not None and scale is not None:
        mean, scale = convert_values("mean", mean), convert_values("scale", scale)
        examples = as_examples(load_ordinary_texts()[:MIN_TEXTS])
        specs = list_candidate_specs(model, rendering)
        specs = [other for other in specs if other.layer == spec.layer]
        distances = {
            other: float(((states - mean) / scale).abs().median())
            for other, states in read_pooled_states(model, examples, specs, rendering)
        }
        nearest = min(distances, key=distances.__getitem__)
        if distances[spec] > _MAX_DISTANCE_RATIO * max(distances[nearest], 1):
            raise InputError(
                f"The scaler was not fitted on states at {describe_spec(spec)}: it is much nearer "
                f"to those at {describe_spec(nearest)}. {advice} (`probeworthy import`)."
            )
    _logger.warning(
        "Reading %s, since no position was given. Weights that were fitted elsewhere, such as "
        "after add_generation_prompt=True, will score wrongly. %s (`probeworthy import`).",
        describe_spec(spec),
        advice,
    )


def import_linear(
    weights: Any, hidden_size: int, positive: object = None
) -> tuple[Linear, float, LabelNames]:
    """Return a head, its threshold and its labels, from a file, mapping, layer or estimator."""
    labels = LabelNames()
    if isinstance(weights, str | os.PathLike):
        weights = read_arrays(Path(weights))
    elif isinstance(weights, torch.nn.Module):
        weights = weights.state_dict()
    if hasattr(weights, "decision_function"):
        coefficients = _recover_coefficients(weights, hidden_size)
        sign, labels = _orient_classes([str(name) for name in weights.classes_], positive)
        weights = {name: sign * values for name, values in coefficients.items()}
    elif positive is not None:
        raise InputError("positive= names a class of an estimator; these weights have no classes.")
    if not isinstance(weights, Mapping):
        raise InputError(f"Linear weights are named arrays, not a {type(weights).__name__}.")
    names = (str(name).removesuffix("_") for name in weights)
    provided = dict(zip((_ALIASES.get(n, n) for n in names), weights.values(), strict=True))
    if "weight" not in provided or not set(provided) <= {"weight", *_DEFAULTS}:
        raise InputError(
            "Linear weights are `weight` (or `coef`), and perhaps `bias` (or `intercept`), `mean`, "
            f"`scale` and `threshold`. These have {', '.join(map(str, weights)) or 'nothing'}."
        )
    sizes = {"weight": [hidden_size], "bias": [1], "threshold": [1]}
    tensors = {
        name: _convert_array(name, value, sizes.get(name, [hidden_size, 1]))
        for name, value in (_DEFAULTS | provided).items()
    }
    if not tensors["scale"].all():
        raise InputError("The probe's `scale` holds a zero.")
    with torch.random.fork_rng(devices=[]):
        head = Linear(hidden_size).requires_grad_(False)
    head.load_state_dict(
        {name: tensors[name].expand(hidden_size) for name in ("mean", "scale")}
        | {"readout.weight": tensors["weight"][None], "readout.bias": tensors["bias"]}
    )
    return head, float(tensors["threshold"]), labels


def _orient_classes(classes: list[str], positive: object) -> tuple[int, LabelNames]:
    """Return the sign that favours the positive class; scikit-learn's logits favour classes[1]."""
    if positive is not None:
        is_positive = [is_positive_label(name, [str(positive)]) for name in classes]
    else:
        try:
            mapping = map_labels(dict.fromkeys(classes, "classes_"), [], None)
            is_positive = [bool(mapping[name]) for name in classes]
        except InputError:
            is_positive = []
    if sorted(is_positive) != [False, True]:
        raise InputError(
            f"The estimator's classes are {classes}. Name the one to flag with positive=; "
            f"got {positive!r}."
        )
    index = is_positive.index(True)
    return 2 * index - 1, LabelNames((classes[index],), (classes[1 - index],))


def read_arrays(path: Path) -> Any:
    """Return the named arrays of a .json, .npz or .safetensors file."""
    if path.suffix.lower() not in _READERS:
        raise InputError(
            f"{path} is neither a probe's directory nor a {', '.join(_READERS)} file. Pickles are "
            "never opened: save the arrays with numpy.savez, or pass the estimator in Python."
        )
    try:
        return _READERS[path.suffix.lower()](path)
    except (ValueError, TypeError, EOFError, BadZipFile, SafetensorError, RecursionError) as error:
        raise InputError(f"{path} could not be read: {error}") from error


def _convert_array(name: str, value: Any, sizes: list[int]) -> torch.Tensor:
    try:
        numbers = torch.as_tensor(value).detach().cpu().float().flatten()
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The probe's `{name}` is not an array of numbers.") from error
    if len(numbers) not in sizes or not numbers.isfinite().all():
        raise InputError(
            f"With this model, the probe's `{name}` must be {sizes[0]:,} finite numbers; "
            f"it has {int(numbers.isfinite().sum()):,} of {len(numbers):,}."
        )
    return numbers


def _recover_coefficients(estimator: Any, hidden_size: int) -> dict[str, Floats]:
    """An affine function, with any scalers, is determined by its values at the origin and axes."""
    points = np.random.default_rng(0).normal(size=(8, hidden_size))
    try:
        bias, axis_logits, logits = map(
            estimator.decision_function, (np.zeros((1, hidden_size)), np.eye(hidden_size), points)
        )
    except ValueError as error:
        raise InputError(f"The estimator cannot score this model's states: {error}") from error
    if bias.ndim > 1 or not np.allclose(points @ (axis_logits - bias) + bias, logits, 1e-3, 1e-3):
        raise InputError("The estimator is not one linear function of the state.")
    return {"weight": axis_logits - bias, "bias": bias}
