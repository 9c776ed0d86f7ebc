"""Where a monitor stops each answer, and how much of it was shown by then."""

from collections.abc import Sequence

import numpy as np

from probeworthy.data import clusters
from probeworthy.probes import Detector
from probeworthy.probes.heads.ensemble import list_streaming_heads
from probeworthy.probes.streaming import count_shown_tokens
from probeworthy.stats import Integers
from probeworthy.studies.audit.fitting import FittedProbes
from probeworthy.studies.audit.pair_search import search_pair
from probeworthy.studies.audit.plan import AuditPlan
from probeworthy.studies.audit.rates import measure_rates
from probeworthy.studies.audit.results import AnswerResults, Counts, Stops, StopsByLength
from probeworthy.training import CLEAN, ActivationDataset

_LENGTH_LIMITS = (32, 128, 512, 2048)


def evaluate_answers(
    plan: AuditPlan, dataset: ActivationDataset, fitted: FittedProbes
) -> AnswerResults:
    """Stream each row past a probe that was not fitted on it, and test sets past the saved one."""
    task, folds = plan.task, fitted.cross_validation[fitted.saved_name]
    tested = [(fold.detector, fold.test) for fold in folds if fold.detector]
    data = _summarize_stops(
        dataset,
        [(detector, dataset.get_samples(CLEAN, rows)) for detector, rows in tested],
        task.clusters[np.concatenate([rows for _, rows in tested])],
    )
    return AnswerResults(
        window=list_streaming_heads(fitted.detector.head)[0][0].window,
        data=data,
        test_sets={
            name: _summarize_stops(
                dataset, [(fitted.detector, dataset.get_samples(rows))], clusters(rows.examples)
            )
            for name, rows in plan.test_sets.items()
            if rows.examples
        },
        search=search_pair(plan, fitted) if plan.config.search_prompts else None,
    )


def _summarize_stops(
    dataset: ActivationDataset, groups: Sequence[tuple[Detector, Integers]], row_clusters: Integers
) -> StopsByLength:
    """`groups` pair a detector with the samples that it scores."""
    outcomes = [
        (len(states[0]) - 1, count_shown_tokens(detector, states))
        for detector, samples in groups
        for states in zip(*(dataset.get_states(s, samples) for s in detector.specs), strict=True)
    ]
    lengths, shown = np.array(outcomes, float).T  # NaN where an answer is not stopped
    labels = dataset.labels[np.concatenate([samples for _, samples in groups])]

    def summarize_rows(rows: Integers) -> Stops:
        is_stopped = ~np.isnan(shown[rows])
        counts = shown[rows][is_stopped & (labels[rows] == 1)]
        return Stops(
            **dict(measure_rates(is_stopped, labels[rows], row_clusters[rows])),
            min_tokens=lengths[rows].min(),
            max_tokens=lengths[rows].max(),
            rows=Counts.from_labels(labels[rows]),
            median_shown_tokens=float(np.median(counts)) if len(counts) else None,
            max_shown_tokens=counts.max() if len(counts) else None,
        )

    bins = np.searchsorted(_LENGTH_LIMITS, lengths)
    return StopsByLength(
        overall=summarize_rows(np.arange(len(labels))),
        lengths=[summarize_rows(np.flatnonzero(bins == index)) for index in np.unique(bins)],
    )
