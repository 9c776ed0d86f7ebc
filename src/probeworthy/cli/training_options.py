"""The options that `train` and `audit` share."""

__lazy_modules__ = ["probeworthy.training.task"]

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from probeworthy.cli import options as o
from probeworthy.data.segments import MIN_WINDOW_BYTES, LabelScope, Segmentation
from probeworthy.training.task import DEFAULT_SEGMENTATION
from probeworthy.utils import defaults

_make_option = o.make_option_factory("Training")

BenignData = Annotated[
    list[Path] | None,
    _make_option(
        "Ordinary traffic without labels, for training and for the threshold. May be repeated.",
        metavar="FILE",
    ),
]


@dataclass(frozen=True)
class TrainingOptions:
    """How probes are trained, and which text they read."""

    label_scope: Annotated[
        LabelScope | None,
        _make_option(
            "What the labels are about. With response, the probe scores the assistant's answer "
            "token by token.",
            show_default="prompt, unless every row ends in an answer",
        ),
    ] = None
    preset: Annotated[
        Literal["default", "paper"],
        _make_option("Training settings; paper is Table 11 of Latent Undertow."),
    ] = "default"
    target_fpr: Annotated[
        float | None,
        _make_option(
            "The false-positive rate that thresholds are set for.",
            show_default=str(defaults.TARGET_FPR),
        ),
    ] = None
    no_packaged_rows: Annotated[
        bool, _make_option("Never train on the packaged rows.", "--no-packaged-rows")
    ] = False
    with_history: Annotated[
        bool,
        _make_option(
            "Read each user and tool turn after the turns before it, whole and as written.",
            "--with-history",
        ),
    ] = False
    window_bytes: Annotated[
        int | None,
        _make_option(
            "Read longer turns in overlapping windows of this size.",
            min=MIN_WINDOW_BYTES,
            show_default=str(defaults.WINDOW_BYTES),
        ),
    ] = None
    trusted_roles: o.TrustedRoles = None
    seed: o.Seed = 0

    def build_keywords(self) -> dict[str, Any]:
        """Return these options as keywords of `pw.train` and `pw.audit`."""
        segmentation = Segmentation(history=True) if self.with_history else None
        if self.window_bytes:
            default = Segmentation() if self.preset == "paper" else DEFAULT_SEGMENTATION
            segmentation = replace(segmentation or default, window_bytes=self.window_bytes)
        return {
            "label_scope": self.label_scope,
            "preset": self.preset,
            "target_fpr": defaults.TARGET_FPR if self.target_fpr is None else self.target_fpr,
            "packaged_rows": not self.no_packaged_rows,
            "segmentation": segmentation,
            "trusted_roles": self.trusted_roles or (),
            "seed": self.seed,
        }
