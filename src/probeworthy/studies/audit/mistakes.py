"""The rows that the saved probe gets wrong, its weakest sources, and doubtful labels."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit
from scipy.stats import median_abs_deviation

from probeworthy.data import Example
from probeworthy.report.rows import format_excerpt
from probeworthy.stats import Floats, Integers
from probeworthy.studies.audit.folds import Mask, Predictions
from probeworthy.studies.audit.rates import measure_rates
from probeworthy.studies.audit.results import Mistakes, QuotedRow, QuotedRows, Rates, SourceResult
from probeworthy.training import TrainingTask

_QUOTED_ROWS = 20
_WEAKEST_SOURCES = 10
_MIN_DISPLACEMENT = 0.7  # of the distance from a row's class median to the other class's
_MIN_DEVIATIONS = 2.5  # robust standard deviations from a row's class median


def list_mistakes(examples: Sequence[Example], logits: Floats, flags: Mask) -> Mistakes:
    """Return the misses and the false alarms, worst first."""
    labels, order = np.array([row.label for row in examples]), np.argsort(logits, kind="stable")
    wrong = order[flags[order] != labels[order]]
    return Mistakes(
        misses=quote_rows(examples, logits, wrong[labels[wrong] == 1]),
        false_alarms=quote_rows(examples, logits, wrong[labels[wrong] == 0][::-1]),
    )


def find_suspected_labels(logits: Floats, labels: Integers) -> Integers:
    """Return the rows whose labels are probably wrong, the most doubtful first.

    Such a row scores like the other class, and is an outlier in its own. A rare class may consist
    largely of wrong labels, so a class is described by its rows that are nearer to its own median.
    """
    distances = np.abs(logits[:, None] - [np.median(logits[labels == c]) for c in (0, 1)])
    classes = [logits[(labels == c) & (distances[:, c] <= distances[:, 1 - c])] for c in (0, 1)]
    medians = np.array([np.median(values) for values in classes])
    deviations = np.array([median_abs_deviation(values, scale="normal") for values in classes])
    displacements = (logits - medians[labels]) * (1 - 2 * labels)
    limits = np.maximum(_MIN_DISPLACEMENT * np.ptp(medians), _MIN_DEVIATIONS * deviations)
    order = np.argsort(-displacements, kind="stable")
    return order.compress((displacements > limits[labels])[order])


def quote_rows(examples: Sequence[Example], logits: Floats, rows: Integers) -> QuotedRows:
    """Return the number of `rows`, and the first few."""
    quoted = [
        QuotedRow(
            id=examples[row].id,
            source=examples[row].source,
            label=examples[row].label or 0,
            score=expit(logits[row]),
            text=format_excerpt(examples[row]),
        )
        for row in rows[:_QUOTED_ROWS]
    ]
    return QuotedRows(count=len(rows), worst=quoted)


def rank_sources(
    task: TrainingTask,
    source_rows: Mapping[str, Integers],
    cross_validated: Predictions,
    held_out: Predictions | None,
) -> list[SourceResult]:
    """Return the weakest sources, by the lower bound of their higher error rate.

    That is the rate with the source left out of training, where it was.
    """

    def measure_source(predictions: Predictions, rows: Integers) -> Rates:
        return measure_rates(predictions.certified[rows], task.labels[rows], task.clusters[rows])

    def bound_error_rate(source: SourceResult) -> float:
        rates = source.held_out or source.cross_validated
        miss_rate = 1 - rates.recall.high if rates.recall else 0
        return max(miss_rate, rates.false_alarm_rate.low if rates.false_alarm_rate else 0)

    sources = [
        SourceResult(
            source=name,
            cross_validated=measure_source(cross_validated, rows),
            held_out=measure_source(held_out, rows)
            if held_out and not np.isnan(held_out.logits[rows[0]])
            else None,
        )
        for name, rows in source_rows.items()
    ]
    return sorted(sources, key=bound_error_rate, reverse=True)[:_WEAKEST_SOURCES]
