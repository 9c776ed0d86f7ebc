"""Fitting every classifier that an audit compares, on every split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from probeworthy.data import Split
from probeworthy.probes import Detector, Probe
from probeworthy.studies.audit.baseline import make_baseline_fitter
from probeworthy.studies.audit.domains import DomainSplits, split_for_forecast, split_sources
from probeworthy.studies.audit.folds import Fold, LogitScale, build_fold
from probeworthy.studies.audit.plan import AuditPlan
from probeworthy.studies.audit.results import BASELINE
from probeworthy.training import ActivationDataset, build_probe, fit_probes
from probeworthy.training.methods import Method, list_specs
from probeworthy.utils.defaults import GIVEN

_BASELINE_DESCRIPTION = "character n-grams, with no language model"


@dataclass(frozen=True, eq=False)
class FittedProbes:
    """The folds of each classifier by name: the saved probe's first, and the baseline's last."""

    probe: Probe
    detector: Detector
    """The saved probe as it was fitted, with its validation scores."""
    descriptions: Mapping[str, str]
    cross_validation: Mapping[str, list[Fold]]
    final_baseline: Fold | None
    """Fitted on the saved probe's split, if there are test sets."""
    held_out_sources: Mapping[str, list[Fold]]
    held_out_domains: Mapping[str, list[Fold]]
    """The saved probe's and the baseline's folds for `forecast_splits`."""
    forecast_splits: DomainSplits | None

    @property
    def saved_name(self) -> str:
        return next(iter(self.cross_validation))

    @property
    def domain_kind(self) -> Literal["sources", "clusters"]:
        """What `forecast_splits` leave out."""
        return "sources" if self.held_out_domains is self.held_out_sources else "clusters"


def fit_compared_probes(plan: AuditPlan, dataset: ActivationDataset) -> FittedProbes:
    """Fit on each split's training rows alone, which any selection is repeated within."""
    task, subject, fit_baseline = plan.task, plan.subject, make_baseline_fitter(plan)
    final_split = task.split_final()
    final_baseline = fit_baseline(final_split) if plan.test_sets else None
    if isinstance(subject, Probe):
        scorer, rows = partial(dataset.score_rows, subject), np.arange(len(task.labels))
        fold = Fold(scorer, rows, subject.threshold, subject.threshold, LogitScale(), subject)
        descriptions = {GIVEN: subject.label, BASELINE: _BASELINE_DESCRIPTION}
        folds = {GIVEN: [fold], BASELINE: list(map(fit_baseline, plan.splits))}
        return FittedProbes(subject, subject, descriptions, folds, final_baseline, {}, {}, None)

    def fit_folds(methods: Mapping[str, Method], splits: Sequence[Split]) -> dict[str, list[Fold]]:
        return {
            name: [
                build_fold(task, partial(dataset.score_rows, detector), split, detector)
                for detector, split in zip(detectors, splits, strict=True)
            ]
            for name, detectors in fit_probes(task, dataset, methods, splits).items()
        } | {BASELINE: list(map(fit_baseline, splits))}

    ((detector,),) = fit_probes(task, dataset, {subject.name: subject}, [final_split]).values()
    name, first = next(iter(plan.methods.items()))
    saved = {name if first is subject else detector.label: subject}
    methods = saved | dict(plan.methods) | saved
    sources, count = split_sources(task, dataset, plan.config.preset), len(plan.splits)
    folds = fit_folds(methods, [*plan.splits, *sources.splits])
    held_out = {name: folds[name][count:] for name in folds if sources.splits}
    forecast = split_for_forecast(task, dataset, list_specs(subject)[0], sources)
    return FittedProbes(
        build_probe(task, dataset, detector, final_split),
        detector,
        {name: m.description for name, m in methods.items()} | {BASELINE: _BASELINE_DESCRIPTION},
        {name: folds[name][:count] for name in folds},
        final_baseline,
        held_out,
        held_out if forecast is sources else fit_folds(saved, forecast.splits),
        forecast if forecast.splits else None,
    )
