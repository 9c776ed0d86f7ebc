"""Rates at the certified threshold on traffic unlike the training rows: forecast, or measured."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from probeworthy.data import clusters
from probeworthy.data.duplicates import hash_prompts
from probeworthy.report.rows import ScoredRows
from probeworthy.stats import Bootstrap, estimate_rate
from probeworthy.studies.audit.domains import MIN_DOMAINS
from probeworthy.studies.audit.fitting import FittedProbes
from probeworthy.studies.audit.folds import Mask, Predictions, predict_rows
from probeworthy.studies.audit.metrics import resample_auc
from probeworthy.studies.audit.mistakes import list_mistakes
from probeworthy.studies.audit.plan import AuditPlan
from probeworthy.studies.audit.rates import forecast_flagged_rate, limit_optimism, measure_rates
from probeworthy.studies.audit.results import (
    BASELINE,
    Counts,
    OutOfDistribution,
    Rates,
    TestSetResult,
)
from probeworthy.training import CLEAN, ActivationDataset, TrainingTask

_MAX_TRAINED_FRACTION = 0.1  # above it, the other rows are probably the probe's calibration rows


def forecast_rates(task: TrainingTask, fitted: FittedProbes) -> OutOfDistribution | None:
    """Return the forecast from held-out domains, if each class has enough of them."""
    if not (held_out := fitted.forecast_splits):
        return None
    benign, positive = (held_out.count_tested_domains(task.labels, label) for label in (0, 1))
    if min(benign, positive) < MIN_DOMAINS:
        return None
    rows = np.concatenate([split.test for split in held_out.splits])
    labels, row_clusters, domains = task.labels[rows], task.clusters[rows], held_out.domains[rows]

    def forecast_classifier(name: str) -> Rates:
        flags = predict_rows(fitted.held_out_domains[name], CLEAN, rows).certified
        recall, false_alarm_rate = (
            forecast_flagged_rate(flags[members], row_clusters[members], domains[members])
            for members in (labels == 1, labels == 0)
        )
        in_training = predict_rows(fitted.cross_validation[name], CLEAN, rows).certified
        return limit_optimism(
            Rates(recall=recall, false_alarm_rate=false_alarm_rate),
            measure_rates(flags, labels, row_clusters),
            measure_rates(in_training, labels, row_clusters),
        )

    return OutOfDistribution(
        **dict(forecast_classifier(fitted.saved_name)),
        baseline=forecast_classifier(BASELINE),
        basis=fitted.domain_kind,
        domains=Counts(benign=benign, positive=positive),
    )


def measure_new_rows(
    task: TrainingTask, is_trained: Mask, probe: Predictions, baseline: Predictions
) -> OutOfDistribution | None:
    """Return a given probe's rates on the rows outside `is_trained`, unless many are in it."""
    if is_trained.mean() > _MAX_TRAINED_FRACTION:
        return None
    labels, row_clusters = task.labels[~is_trained], task.clusters[~is_trained]
    return OutOfDistribution(
        **dict(measure_rates(probe.certified[~is_trained], labels, row_clusters)),
        baseline=measure_rates(baseline.certified[~is_trained], labels, row_clusters),
        basis="new_rows",
        domains=None,
    )


def score_test_sets(
    plan: AuditPlan, dataset: ActivationDataset, fitted: FittedProbes
) -> Iterator[tuple[str, TestSetResult, ScoredRows]]:
    """Yield the saved probe's result and scores on each test set."""
    for name, variant in plan.test_sets.items():
        examples, baseline = variant.examples, None
        labels, row_clusters = np.array([row.label for row in examples], int), clusters(examples)
        logits = dataset.score_rows(fitted.detector, variant) if examples else np.empty(0)
        flags = fitted.probe.threshold.flags(logits)
        # With a given probe, a test set may repeat rows that only the baseline was fitted on.
        is_known = np.isin(hash_prompts(examples), hash_prompts(plan.task.examples))
        if (fold := fitted.final_baseline) and examples and not is_known.any():
            baseline_logits = fold.compute_logits(variant, np.arange(len(examples)))
            baseline = measure_rates(fold.certified.flags(baseline_logits), labels, row_clusters)
        auc = None
        if len(set(labels)) == 2:
            bootstrap = Bootstrap(labels, row_clusters, seed=plan.task.seed)
            auc = estimate_rate(
                resample_auc(bootstrap, logits, labels), min(bootstrap.cluster_counts)
            )
        result = TestSetResult(
            **dict(measure_rates(flags, labels, row_clusters)),
            auc=auc,
            baseline=baseline,
            rows=Counts.from_labels(labels),
            repeated_rows=plan.repeated_test_rows[name],
            mistakes=list_mistakes(examples, logits, flags),
        )
        columns = {"score": expit(logits), "flagged": flags, "test_set": [name] * len(examples)}
        yield name, result, ScoredRows(examples, columns)
