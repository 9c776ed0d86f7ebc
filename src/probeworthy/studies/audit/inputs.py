"""Loading an audit's test data, and a probe that it is given."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from probeworthy.data import Data, Example, load_data
from probeworthy.data.inputs import name_datasets
from probeworthy.data.segments import Segmentation
from probeworthy.model import Model, ModelLike, Rendering, load_model
from probeworthy.probes import Probe
from probeworthy.training import TrainingTask
from probeworthy.utils.errors import InputError

type TestData = Data | Mapping[str, Data]


def load_test_data(data: TestData | None) -> dict[str, list[Example]]:
    """Return labelled rows by name: a mapping's key, a file's name, or else "test"."""
    examples = {name: load_data(rows) for name, rows in name_datasets(data).items()}
    for name, rows in examples.items():
        if unlabelled := [row.id for row in rows if row.label is None]:
            raise InputError(
                f"Test data needs labels, but {len(unlabelled):,} row(s) of {name} have none, "
                f"such as {unlabelled[0]}. Give traffic without labels as benign data."
            )
    return examples


def open_saved_probe(probe: Probe | str | Path | None) -> Probe | str | Path | None:
    """Return the probe in a directory. A file of linear weights stays a path."""
    is_directory = isinstance(probe, str | Path) and not Path(probe).is_file()
    return Probe.load(str(probe)) if is_directory else probe


def load_prompt_probe(probe: Probe | str | Path, task: TrainingTask) -> Probe:
    """Return a probe on prompts that can run beside the task's probe on answers."""
    probe = probe if isinstance(probe, Probe) else Probe.load(probe)
    if probe.label_scope != "prompt" or replace(probe.rendering, fork=None) != task.rendering:
        raise InputError(
            "prompt_probe must be a probe on prompts, with this audit's system prompt and tools."
        )
    task.model.verify_identity(probe.model, probe.rendering)
    return probe


def load_given_probe(
    probe: Probe | str | Path,
    model: ModelLike | None,
    layer: int | Sequence[int] | None,
    rendering: Rendering | None,
    segmentation: Segmentation | None,
    trusted_roles: Sequence[str],
) -> tuple[Probe, Model]:
    """Return the probe and its model. Linear weights need `layer`; a saved probe has its own."""
    layers = [] if layer is None else np.ravel(layer).tolist()
    if isinstance(probe, Probe):
        model = load_model(probe.model.name if model is None else model)
        model.verify_identity(probe.model, probe.rendering)
    else:
        if len(layers) != 1:
            raise InputError("Say which one layer the linear weights read, with --layer.")
        model = load_model(model)
        probe = Probe.from_linear(probe, model, layer=layers[0], rendering=rendering)
        rendering = None
    if (
        set(layers) - {spec.layer for spec in probe.specs}
        or rendering not in (None, Rendering(), probe.rendering)
        or segmentation not in (None, probe.specs[0].segmentation)
    ):
        raise InputError(
            "A given probe has its own layer, system prompt, tools, fork and segmentation."
        )
    return probe.with_trusted_roles(trusted_roles) if trusted_roles else probe, model
