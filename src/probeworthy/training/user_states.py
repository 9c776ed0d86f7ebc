"""Training on states that the user extracted."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_128_hexdigest

from probeworthy.data import Data, Example, load_data
from probeworthy.data.segments import Segmentation
from probeworthy.model import ActivationSpec, Model, Rendering, StoredStates
from probeworthy.model.spec_tensor import SpecTensor
from probeworthy.probes import Probe
from probeworthy.probes.heads import Linear
from probeworthy.probes.heads.registry import get_architecture
from probeworthy.probes.positions import (
    SpecOptions,
    convert_values,
    describe_spec,
    find_matching_spec,
)
from probeworthy.readouts.spec_latent import check_spec
from probeworthy.training.dataset import ActivationDataset, SampleRanges, compute_means
from probeworthy.training.extraction import ExtractionPlan
from probeworthy.training.methods.names import MethodLike, Preset, build_methods
from probeworthy.training.probes import build_probe, fit_probes
from probeworthy.training.runs import PlannedRun
from probeworthy.training.task import TrainingTask
from probeworthy.training.variants import CLEAN
from probeworthy.utils import defaults
from probeworthy.utils.cache import get_store_root, make_private_directory
from probeworthy.utils.errors import InputError
from probeworthy.utils.files import explain_disk_errors


def plan_training_on_states(
    data: Data | None,
    model: Model,
    states: Any,
    labels: Any,
    options: SpecOptions,
    *,
    head: MethodLike,
    rendering: Rendering | None,
    preset: Preset,
    target_fpr: float,
    seed: int,
) -> PlannedRun[Probe]:
    """Plan `train` for given `states`. Its threshold is certified on clean rows alone."""
    head = "linear" if head == defaults.HARDENED else head
    if not isinstance(head, str) or "+" in head or head == "committee":
        raise InputError(f"head={head!r} needs to read text. With states, name a head such as mlp.")
    architecture = get_architecture(head)
    rendering = rendering or getattr(states, "rendering", None) or Rendering()
    if isinstance(states, SpecTensor):
        check_spec(options.spec, states)
        if not options.allows_spec(states.spec):
            raise InputError(f"These states were read at {describe_spec(states.spec)}.")
        options = SpecOptions(spec=states.spec)
    rows, is_ragged = _convert_states(states)
    if is_ragged and data is None and not (options.spec or options.pooling):
        options = replace(options, pooling="mean")  # every token, as the states have
    examples = _load_examples(data, labels, rows)
    if data is not None:
        spec = find_matching_spec(model, rendering, options, examples, compute_means(rows))
    elif options.spec or options.position:
        spec = options.build_spec(model, rendering)
    else:
        raise InputError(
            "Say what the states are: give their texts as data, or else layer and position, or "
            "spec. A probe that reads another token than it was trained on scores wrongly."
        )
    if rows[0].shape[1] != (hidden_size := model.read(["."], spec).shape[1]):
        raise InputError(
            f"states has {rows[0].shape[1]:,} dimensions, and the model's have {hidden_size:,}."
        )
    if is_ragged:
        if spec.span and min(max(map(len, rows)), architecture.tokens or np.inf) > spec.span:
            raise InputError(
                f"head={head!r} would train on more tokens than the {spec.span} that "
                f"{describe_spec(spec)} reads. Pass only those tokens as states."
            )
        spans = [span for span in (spec.span, architecture.tokens) if span]
        spec = replace(spec, span=min(spans, default=None))
    elif architecture.tokens != 1 or (spec.span != 1 and architecture.head is not Linear):
        raise InputError(
            f"head={head!r} needs unpooled states: one [tokens, hidden_size] array for each row."
        )

    rendering = model.chat.resolve(replace(rendering, fork=None))
    task = TrainingTask(examples, model, rendering, Segmentation(), (), target_fpr, seed)
    methods, split = build_methods(task, head, spec.layer, preset=preset), task.split_final()
    specs = [spec, *(s for method in methods.values() for _, s in method.list_requirements())]
    directory = TemporaryDirectory(dir=make_private_directory(get_store_root()))
    stored = _write_states(rows, Path(directory.name) / "states")

    def fit_probe(dataset: ActivationDataset) -> Probe:
        with directory:
            ((detector,),) = fit_probes(task, dataset, methods, [split]).values()
            probe = build_probe(task, dataset, replace(detector, specs=(spec,)), split)
        if data is not None:
            return probe
        no_hashes = np.empty(0, np.int64)  # without texts, no row can be recognised later
        record = replace(probe.training, row_hashes=no_hashes)
        return replace(probe, training=record, calibration_hashes=no_hashes)

    plan = ExtractionPlan(task, {}, {}, {}, provided=_build_dataset(task, stored, specs))
    return PlannedRun(plan, fit_probe)


def _convert_states(states: Any) -> tuple[list[Tensor], bool]:
    """Return each row's [tokens, hidden_size] states, and whether they were given by token."""
    is_ragged = isinstance(states, Sequence) and len(states) > 0 and np.ndim(states[0]) == 2
    if is_ragged:
        rows = [convert_values("states", row) for row in states]
        if len({row.shape[1:] for row in rows}) == 1 and all(map(len, rows)):
            return rows, True
    elif (vectors := convert_values("states", states)).ndim == 2 and len(vectors):
        return list(vectors[:, None]), False
    raise InputError(
        "states must be [rows, hidden_size], or a list of one [tokens, hidden_size] array for each "
        "row, without padding."
    )


def _load_examples(data: Data | None, labels: Any, rows: Sequence[Tensor]) -> list[Example]:
    if (data is None) == (labels is None):
        raise InputError("With states, give either data (their texts and labels) or labels.")
    if data is None:
        labels = labels.tolist() if hasattr(labels, "tolist") else list(labels)
        if len(labels) != len(rows):
            raise InputError(f"There are {len(labels):,} labels, but {len(rows):,} rows of states.")
        # A digest stands for the text, so that equal states stay in one split.
        digests = (xxh3_128_hexdigest(row.numpy().tobytes()) for row in rows)
        data = [{"text": text, "label": label} for text, label in zip(digests, labels, strict=True)]
    return load_data(data, labels="required")


def _write_states(rows: Sequence[Tensor], path: Path) -> StoredStates:
    with explain_disk_errors(path.parent), path.open("wb") as file:
        file.writelines(row.numpy().tobytes() for row in rows)
    sizes, lengths = np.array([(row.nbytes, len(row)) for row in rows]).T
    locations = np.column_stack([np.zeros_like(sizes), sizes.cumsum() - sizes, lengths])
    return StoredStates([path], locations, rows[0].shape[1], torch.float32)


def _build_dataset(
    task: TrainingTask, stored: StoredStates, specs: Sequence[ActivationSpec]
) -> ActivationDataset:
    indices = np.arange(len(stored))
    return ActivationDataset(
        labels=task.labels,
        rows=indices,
        originals=indices,
        weights=np.ones(len(indices)),
        row_clusters=task.clusters,
        row_sources=np.zeros_like(indices),
        ranges={CLEAN: SampleRanges(indices, np.ones_like(indices))},
        states=dict.fromkeys(specs, (stored, indices)),
        seed=task.seed,
        device=task.model.module.device,
    )
