"""What each family of typos changed, and the tests that run on a sample of the rows."""

import numpy as np

from probeworthy.stats import Integers
from probeworthy.studies.audit.folds import Fold, Mask, predict_conditions
from probeworthy.studies.audit.long_context import RowsInLongText
from probeworthy.studies.audit.metrics import BootstrapEvaluator
from probeworthy.studies.audit.plan import AuditPlan, SampledVariants
from probeworthy.studies.audit.results import (
    BASELINE,
    CLEAN_TEXT,
    Battery,
    Condition,
    Counts,
    Trial,
)
from probeworthy.training import CLEAN, PerturbedRows
from probeworthy.typos import HELD_OUT, Coverage, coverage, describe_family, perturb


def measure_coverage(plan: AuditPlan, family: str, rows: Integers) -> tuple[Condition, Mask]:
    """Return a family's condition, and in which of `rows` it changed a letter."""
    task, row_coverages = plan.task, []
    chunks = plan.iterate_examples(PerturbedRows(family), rows)
    for row, perturbed in zip(rows, (x for chunk in chunks for x in chunk), strict=True):
        # A row that the typos would push beyond the model's context was left clean.
        texts = task.examples[row].texts if perturbed.texts != task.examples[row].texts else []
        row_coverages.append(coverage([[perturb(text, family, seed=task.seed) for text in texts]]))
    condition = Condition(
        description=describe_family(family),
        coverage=Coverage.combine(row_coverages),
        held_out=family in HELD_OUT,
    )
    return condition, np.array([bool(row.letters_changed) for row in row_coverages])


def evaluate_sample(
    plan: AuditPlan, sample: SampledVariants, folds: dict[str, list[Fold]]
) -> Battery | None:
    """Score each row by the fold that tests it. A family that changed no row is omitted."""
    task, rows, conditions = plan.task, sample.rows, {}
    for name, variant in sample.variants.items():
        if isinstance(variant, RowsInLongText):
            conditions[name] = Condition(description=variant.description, coverage=None)
        elif (condition := measure_coverage(plan, name, rows)[0]).changed:
            conditions[name] = condition
    if not conditions:
        return None
    variants = {CLEAN_TEXT: CLEAN} | {name: sample.variants[name] for name in conditions}
    evaluator = BootstrapEvaluator(task.labels[rows], task.clusters[rows], task.seed)
    replicates = {
        probe: {
            name: evaluator.compute_replicates(predictions)
            for name, predictions in predict_conditions(folds[probe], variants, rows).items()
        }
        for probe in folds
    }
    return Battery(
        rows=Counts.from_labels(task.labels[rows]),
        metric=evaluator.metric,
        conditions=conditions,
        probes={
            probe: {
                name: Trial(
                    metrics=evaluator.estimate_metrics(own),
                    change=evaluator.estimate_changes(own, by_condition[CLEAN_TEXT]),
                    over_baseline=evaluator.estimate_changes(own, replicates[BASELINE][name]),
                )
                for name, own in by_condition.items()
            }
            for probe, by_condition in replicates.items()
        },
    )
