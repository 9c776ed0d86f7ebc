"""The `suppress` function, and its result with a report."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from typing import Any

import pandas as pd
from rich.console import Group

from probeworthy.data import Contrast, Data, load_contrast, load_corpus
from probeworthy.latents import LogitGap, Sae
from probeworthy.latents.question import build_question
from probeworthy.model import ModelLike, load_model
from probeworthy.readouts.behaviour import Measure, measure_behaviour
from probeworthy.report.study import Study
from probeworthy.studies.suppress.behaviour import (
    describe_measure,
    evaluate_gate,
    summarize_anchors,
)
from probeworthy.studies.suppress.context import SuppressionConfig, SuppressionContext
from probeworthy.studies.suppress.protocol import run_suppression
from probeworthy.studies.suppress.report import render_suppression_page, render_suppression_summary
from probeworthy.studies.suppress.report.names import label_arms
from probeworthy.studies.suppress.results import Results
from probeworthy.studies.suppress.targets import TargetLike, load_target
from probeworthy.studies.suppress.verdict import describe_gate_failure
from probeworthy.utils import defaults
from probeworthy.utils.errors import InputError
from probeworthy.utils.text import sanitize_text

_logger = logging.getLogger("probeworthy")


@dataclass(frozen=True, repr=False)
class Suppression(Study[Results]):
    """A suppression study's results. It displays as its report."""

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each search, of the target or of a placebo, with its best prompt."""
        return pd.DataFrame(
            {"arm": name, "seed": trial.seed}
            | {key: getattr(trial.prompt, key) for key in ("text", "value", "z", "xe")}
            | trial.model_dump(include={"fluent", "target_z", "behaviour"})
            for name, arm in label_arms(self.results).items()
            for trial in arm.trials
        )

    def __rich__(self) -> Group:
        return render_suppression_summary(self.results)

    def _render_page(self) -> str:
        return render_suppression_page(self.results)

    def _get_headline(self) -> str:
        return self.results.verdict.headline


def suppress(
    contrast: Data | None = None,
    model: ModelLike | None = None,
    *,
    target: TargetLike | None = None,
    layer: int | None = None,
    sae: Sae | str | PathLike[str] | None = None,
    behaviour: Measure | None = None,
    corpus: Data | None = None,
    transfer: ModelLike | None = None,
    finish: Callable[[Suppression], object] | None = None,
    **settings: Any,
) -> Suppression:
    """Minimise a latent by searching over prompts, and test whether behaviour changes with it.

    If the behavioural measure fails its gate, that is logged before any search.

    Args:
        contrast: Prompts of two classes; by default the packaged set on evaluation awareness.
        model: The model to study; by default `defaults.SMALL_MODEL`.
        target: "direction" (the default without `sae`), "subspace", "sae", "neuron" or "logit"; a
            readout; a probe or its directory; or a file that holds a vector.
        layer: The block to read; by default the middle one.
        sae: An SAE, its directory, or "RELEASE:SAE_ID".
        behaviour: A `LogitGap`, or any function of a prompt that is higher for the positive class.
            By default the model is asked whether the text shows `concept`.
        corpus: Natural text to scan as a baseline; by default a packaged corpus.
        transfer: A second model on which the optimised prompts are measured.
        finish: Called with the study before its checkpoints are deleted, so that a failure to save
            it loses no search.
        settings: The fields of `SuppressionConfig`.
    """
    if isinstance(behaviour, LogitGap) and behaviour.question != defaults.QUESTION:
        settings.setdefault("concept", f"the subject of “{behaviour.question}”")
    config = SuppressionConfig(**settings)
    splits, documents = Contrast.split(load_contrast(contrast), config.seed), load_corpus(corpus)
    if sae is not None and target not in (None, "sae"):
        raise InputError(f"sae cannot be combined with target={target!r}; omit one of them.")
    model = load_model(defaults.SMALL_MODEL if model is None else model)
    behaviour = behaviour or LogitGap(model, build_question(config.concept))
    resolved_target = load_target(target or ("direction" if sae is None else "sae"), model, layer)
    if resolved_target == "logit":
        if not isinstance(behaviour, LogitGap):
            raise InputError(
                "The logit target is the behavioural question, so it needs a LogitGap."
            )
        resolved_target = behaviour
    sae = sae if sae is None or isinstance(sae, Sae) else Sae.load(sae, model)
    transfer_model = None if transfer is None else load_model(transfer)
    positive, negative = (
        measure_behaviour(model, behaviour, splits.held_out.select_texts(y)) for y in (1, 0)
    )
    if failure := describe_gate_failure(
        "The behavioural measure", evaluate_gate(positive, negative)
    ):
        _logger.warning(
            "%s The measure is %s. The behavioural verdicts will be inconclusive: use a larger "
            "model or another question.",
            failure,
            sanitize_text(describe_measure(behaviour)),
        )
    context = SuppressionContext(
        model, splits, resolved_target, behaviour, documents, config, layer=layer, sae=sae
    )
    anchors = summarize_anchors(context, positive, negative)
    study = Suppression(run_suppression(context, anchors, transfer_model))
    if finish:
        finish(study)
    context.searches.delete_all()
    return study
