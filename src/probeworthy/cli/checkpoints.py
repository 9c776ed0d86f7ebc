"""`probeworthy audit --probe PROBE --model CHECKPOINT`: a probe on other weights than its own."""

__lazy_modules__ = [
    "probeworthy.model",
    "probeworthy.probes",
    "probeworthy.studies.checkpoints.api",
]

from pathlib import Path
from typing import Any

import typer

from probeworthy.cli.output import publish_study
from probeworthy.model import Model, Rendering
from probeworthy.probes import Probe
from probeworthy.studies.checkpoints.api import audit_checkpoints
from probeworthy.utils import defaults
from probeworthy.utils.errors import InputError

_UNSUPPORTED_OPTIONS = {
    "heads": "--head",
    "layer": "--layer",
    "test_data": "--test-data",
    "benign_data": "--benign-data",
    "full_suite": "--full-suite",
    "battery": "--battery",
    "search": "--search",
    "min_recall": "--min-recall",
    "max_fpr": "--max-fpr",
    "trusted_roles": "--trusted-role",
    "segmentation": "--with-history or --window-bytes",
    "rendering": "another system prompt, tools or fork",
}


def is_checkpoint(probe: Probe, model: Model) -> bool:
    """Return whether `model` has the shape of the model of `probe`, but is not that model."""
    return probe.model.has_same_shape(model) and bool(
        probe.model.find_difference(model, probe.rendering)
    )


def audit_checkpoint(
    probe: Probe, model: Model, keywords: dict[str, Any], out: Path, *, no_quotes: bool
) -> Probe:
    """Run and publish the study, and return its probe. `keywords` are those of `pw.audit`."""
    unset_values = (None, (), Rendering(), probe.rendering)
    for key, option in _UNSUPPORTED_OPTIONS.items():
        if (value := keywords.get(key)) is not False and value not in unset_values:
            raise InputError(
                f"{model.name} has another {probe.model.find_difference(model, probe.rendering)} "
                f"than the probe's model, and an audit on a checkpoint does not take {option}. Run "
                "it without, and then audit or calibrate the probe that it writes."
            )
    typos = keywords["typos"]
    study = audit_checkpoints(
        probe,
        keywords["data"],
        model,
        typos=None if typos is defaults.TYPOS else typos,
        target_fpr=keywords["target_fpr"],
        folds=keywords["folds"],
        seed=keywords["seed"],
    )
    publish_study(study, out, no_quotes=no_quotes)
    typer.echo(f"Probe:  {out / 'probe'} (recalibrated, and bound to this checkpoint)")
    return study.probe
