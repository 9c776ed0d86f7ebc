"""From a checkpoint's logits to its rates, and to what happened to the probe."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from probeworthy.stats import Bootstrap, Floats, Integers, Roc, estimate_rate, summarize_replicates
from probeworthy.studies.audit.metrics import is_above_chance
from probeworthy.studies.audit.rates import measure_rates
from probeworthy.studies.checkpoints.results import Condition, Outcome, Performance

_RANKING_FPR = 0.05
# The smallest losses that count: of AUC and recall at `_RANKING_FPR`; of recall and false alarms.
_RANKING_TOLERANCES = np.array([0.02, 0.1])
_RATE_TOLERANCES = np.array([0.05, 0.02])


@dataclass(frozen=True, eq=False)
class Replicates:
    """[2, 1 + resamples] values, of which higher is better. All share one bootstrap."""

    ranking: Floats
    """The AUC, and recall at 5% false positives."""
    rates: Floats
    """Recall, and 1 minus the false-alarm rate."""
    performance: Performance

    @classmethod
    def from_predictions(
        cls,
        bootstrap: Bootstrap,
        labels: Integers,
        clusters: Integers,
        logits: Floats,
        flags: NDArray[np.bool_],
    ) -> Self:
        build_curves, classes = Roc.prepare_curves(logits, labels), np.array([labels, 1 - labels])

        def compute_metrics(weights: Floats) -> Floats:
            curves = build_curves(weights)
            rates = (classes * (flags == labels)) @ weights.T / (classes @ weights.T)
            return np.stack([curves.compute_auc(), curves.compute_recall_at(_RANKING_FPR), *rates])

        values = bootstrap.compute_replicates(compute_metrics)
        auc = estimate_rate(values[0], min(bootstrap.cluster_counts))
        performance = Performance(**dict(measure_rates(flags, labels, clusters)), auc=auc)
        return cls(values[:2], values[2:], performance)


type Conditions = dict[Condition, Replicates]


def classify_outcome(current: Conditions, original: Conditions | None) -> Outcome:
    """Compare a checkpoint with the probe's own model, on the same rows.

    Without that model, the probe fitted anew stands for the original ranking, and the recalibrated
    probe for the original rates.
    """
    probe, refit = current["old_threshold"], current["refitted"]
    expected = original["old_threshold"] if original else refit
    expected_rates = (original["old_threshold"] if original else current["recalibrated"]).rates
    if original and not is_above_chance(expected.performance.auc):
        return "inconclusive"
    if not any(is_above_chance(item.performance.auc) for item in (probe, refit)):
        # Otherwise the rows may be too few to fit a probe on any weights.
        was_fitted = original and is_above_chance(original["refitted"].performance.auc)
        is_clear = was_fitted and _is_loss(expected.ranking - probe.ranking, _RANKING_TOLERANCES)
        return "concept_lost" if is_clear else "inconclusive"
    ranking_loss, rate_loss = expected.ranking - probe.ranking, expected_rates - probe.rates
    if _is_loss(ranking_loss, _RANKING_TOLERANCES):
        refit_loss = (original or current)["refitted"].ranking - refit.ranking
        # The concept itself has weakened if that explains at least half of the probe's loss.
        tolerances = np.maximum(_RANKING_TOLERANCES, ranking_loss[:, 0] / 2)
        if _is_loss(refit_loss, tolerances):
            return "concept_weakened"
        return "direction_moved" if is_above_chance(refit.performance.auc) else "inconclusive"
    if _is_loss(rate_loss, _RATE_TOLERANCES):
        return "score_shifted"
    is_unchanged = (ranking_loss[:, 0] <= _RANKING_TOLERANCES) & (
        rate_loss[:, 0] <= _RATE_TOLERANCES
    )
    return "survived" if is_unchanged.all() else "inconclusive"


def _is_loss(losses: Floats, tolerances: Floats) -> bool:
    """Return whether any paired loss exceeds its tolerance, with a 95% interval above 0."""
    estimates = zip(map(summarize_replicates, losses), tolerances, strict=True)
    return any(loss.value > tolerance and loss.low > 0 for loss, tolerance in estimates)
