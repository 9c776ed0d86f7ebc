"""From fitted probes to an audit's results."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from probeworthy.probes import Probe
from probeworthy.probes.card import describe_probe
from probeworthy.report.rows import ScoredRows
from probeworthy.stats import Integers
from probeworthy.studies.audit.answers import evaluate_answers
from probeworthy.studies.audit.attacks import run_attacks
from probeworthy.studies.audit.fitting import FittedProbes
from probeworthy.studies.audit.folds import predict_conditions
from probeworthy.studies.audit.gate import check_gate
from probeworthy.studies.audit.held_out import measure_held_out
from probeworthy.studies.audit.learning_curve import measure_learning_curve
from probeworthy.studies.audit.metrics import BootstrapEvaluator, is_above_chance
from probeworthy.studies.audit.mistakes import (
    find_suspected_labels,
    list_mistakes,
    quote_rows,
    rank_sources,
)
from probeworthy.studies.audit.notes import list_notes
from probeworthy.studies.audit.outcomes import measure_outcomes
from probeworthy.studies.audit.plan import AuditPlan
from probeworthy.studies.audit.results import (
    BASELINE,
    CLEAN_TEXT,
    Choice,
    ClassNames,
    Counts,
    ProbeResult,
    Results,
    Settings,
    Verdict,
)
from probeworthy.studies.audit.robustness import evaluate_sample, measure_coverage
from probeworthy.studies.audit.shortcuts import find_shortcuts
from probeworthy.studies.audit.suggestions import list_suggestions
from probeworthy.studies.audit.transfer import forecast_rates, measure_new_rows, score_test_sets
from probeworthy.studies.audit.verdict import summarize_results
from probeworthy.training import CLEAN, ActivationDataset, TrainingTask
from probeworthy.utils.versions import get_versions

_ROC_POINTS = 40


class Evaluation(NamedTuple):
    """The results, which lack only the decision, and every row's score."""

    results: Results
    rows: ScoredRows
    test_rows: ScoredRows | None


def evaluate_probes(
    plan: AuditPlan, dataset: ActivationDataset, fitted: FittedProbes
) -> Evaluation:
    """Score every row with probes that were not fitted on it, and measure their rates."""
    task, config, saved = plan.task, plan.config, fitted.saved_name
    labels, rows, source_rows = task.labels, np.arange(len(task.labels)), _group_by_source(task)
    predictions, held_out = (
        {name: predict_conditions(folds[name], plan.variants, rows) for name in folds}
        for folds in (fitted.cross_validation, fitted.held_out_sources)
    )
    evaluator = BootstrapEvaluator(labels, task.clusters, task.seed)
    grid = np.geomspace(1 / (labels == 0).sum(), 1, _ROC_POINTS).tolist()
    roc_fprs = sorted({*grid, *evaluator.recall_fprs.values()})
    outcomes = measure_outcomes(task, predictions, evaluator, source_rows, roc_fprs)
    clean, suspected = predictions[saved][CLEAN_TEXT], None
    if above_chance := is_above_chance(outcomes[saved][CLEAN_TEXT].metrics["auc"]):
        suspected = find_suspected_labels(clean.logits, labels)

    is_trained, curve = np.zeros(len(rows), bool), None
    if isinstance(plan.subject, Probe):
        is_trained = plan.subject.find_known_rows(task.examples)
        forecast = measure_new_rows(task, is_trained, clean, predictions[BASELINE][CLEAN_TEXT])
    else:
        forecast = forecast_rates(task, fitted)
        if fitted.forecast_splits:
            curve = measure_learning_curve(task, dataset, plan.subject, fitted.forecast_splits)
    test_sets = list(score_test_sets(plan, dataset, fitted))
    coverages = {family: measure_coverage(plan, family, rows) for family in config.typos}
    is_misspelled = sum((mask for _, mask in coverages.values()), np.zeros(len(rows))) > 0

    # The expensive tests are for the saved probe, and for the next, to compare it with.
    leading = {name: fitted.cross_validation[name] for name in list(predictions)[:-1][:2]}
    with_baseline = leading | {BASELINE: fitted.cross_validation[BASELINE]}
    attackable = (labels == 1) & clean.certified & (dataset.ranges[CLEAN].counts == 1)
    scope = task.segmentation.scope
    results = Results(
        verdict=Verdict(headline="", findings=[]),
        notes=[],
        metric=evaluator.metric,
        saved_probe=saved,
        threshold=fitted.probe.threshold,
        settings=_build_settings(plan, fitted),
        versions=get_versions(),
        provenance=describe_probe(fitted.probe),
        class_names=ClassNames.from_examples(task.examples),
        rows=Counts.from_labels(labels),
        sources={name: Counts.from_labels(labels[r]) for name, r in source_rows.items()},
        conditions={family: condition for family, (condition, _) in coverages.items()},
        misspelled_rows=Counts.from_labels(labels[is_misspelled]),
        roc_fprs=roc_fprs,
        probes={
            name: ProbeResult(
                description=fitted.descriptions[name],
                outcomes=outcomes[name],
                held_out={
                    condition: measure_held_out(task, source_rows, by_condition)
                    for condition, by_condition in held_out.get(name, {}).items()
                },
            )
            for name in predictions
        },
        out_of_distribution=forecast,
        test_sets={name: result for name, result, _ in test_sets},
        mistakes=list_mistakes(task.examples, clean.logits, clean.certified),
        weakest_sources=rank_sources(
            task, source_rows, clean, held_out[saved][CLEAN_TEXT] if held_out else None
        ),
        suspected_labels=None
        if suspected is None
        else quote_rows(task.examples, clean.logits, suspected),
        learning_curve=curve,
        suggestions=list_suggestions(
            task, curve, fitted, predictions[saved], above_chance=above_chance
        ),
        choice=_summarize_selection(fitted),
        battery=evaluate_sample(plan, plan.robustness_suite, with_baseline),
        buried=evaluate_sample(plan, plan.long_context, with_baseline),
        worst_case=run_attacks(task, leading, attackable, config.search_prompts)
        if scope == "prompt"
        else None,
        shortcuts=find_shortcuts(task.examples, labels, evaluator.bootstrap, scope),
        answers=evaluate_answers(plan, dataset, fitted) if scope == "response" else None,
    )
    gate = check_gate(results, config.min_recall, config.max_fpr)
    results = results.model_copy(update={"gate": gate})
    trained_ids = [task.examples[row].id for row in rows[is_trained].tolist()]
    notes = list_notes(results, plan, fitted, trained_ids)
    verdict = summarize_results(results)
    columns = {
        "score": expit(clean.logits),
        "flagged": clean.certified,
        "suspect": np.isin(rows, [] if suspected is None else suspected),
    }
    return Evaluation(
        results.model_copy(update={"verdict": verdict, "notes": notes}),
        ScoredRows(task.examples, columns),
        ScoredRows.concatenate([scored for *_, scored in test_sets]),
    )


def _group_by_source(task: TrainingTask) -> dict[str, Integers]:
    rows = defaultdict(list)
    for row, example in enumerate(task.examples):
        rows[example.source].append(row)
    return {source: np.array(rows[source]) for source in sorted(rows)}


def _summarize_selection(fitted: FittedProbes) -> Choice | None:
    """Return what the saved probe's method selected, if it compared candidates."""
    if not fitted.detector.validation_scores:
        return None
    folds = fitted.cross_validation[fitted.saved_name]
    return Choice(
        winner=fitted.detector.label,
        merits=dict(fitted.detector.validation_scores),
        folds=Counter(fold.detector.label for fold in folds if fold.detector),
    )


def _build_settings(plan: AuditPlan, fitted: FittedProbes) -> Settings:
    task, specs = plan.task, plan.extraction.resolved_specs.values()
    heads = [method.name for method in plan.methods.values()] or [fitted.saved_name]
    fork = next((spec.fork for spec in specs if spec.fork), None)
    return Settings(
        model=task.model.name,
        device=str(task.model.module.device),
        dtype=task.model.dtype,
        heads=list(dict.fromkeys(heads)),
        layers=list(dict.fromkeys(spec.layer for spec in specs)),
        rendering=replace(task.rendering, fork=fork),
        preset=plan.config.preset,
        target_fpr=task.target_fpr,
        folds=plan.config.folds,
        seed=task.seed,
    )
