"""Whether to deploy the saved probe, from its rates on traffic unlike its training rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probeworthy.stats import Estimate
from probeworthy.studies.audit.rates import estimate_binomial_rate
from probeworthy.studies.audit.results import DeploymentDecision, Rates, Results
from probeworthy.utils import defaults

_SAMPLE_SIZES = [int(float(f"{size:.2g}")) for size in np.geomspace(10, 100_000, 100)]
_SAMPLE_MARGIN = 1.5  # the rate on new rows will differ a little


@dataclass(frozen=True)
class _Comparison:
    """One rate on one kind of traffic, against its limit."""

    traffic: str
    is_recall: bool
    rate: Estimate
    limit: float

    @property
    def passes(self) -> bool | None:
        """None if the interval includes the limit."""
        if self.rate.low <= self.limit <= self.rate.high:
            return None
        return (self.rate.low > self.limit) == self.is_recall

    def describe_rate(self) -> str:
        subject, digits = ("recall is", 0) if self.is_recall else ("false alarms are", 1)
        side = "above" if self.rate.low > self.limit else "below"
        position = "could be on either side of" if self.passes is None else f"is clearly {side}"
        return (
            f"{self.traffic}, {subject} {self.rate.value:.{digits}%} (95% interval: "
            f"{self.rate.low:.{digits}%} to {self.rate.high:.{digits}%}), which {position} the "
            f"{'minimum' if self.is_recall else 'maximum'} of {100 * self.limit:g}%."
        )

    def count_rows_to_decide(self) -> int | None:
        """Return a number of independent rows at which this rate's interval excludes the limit.

        They also suffice to approve a probe that makes a third of the errors that are allowed.
        """
        good_rate = 1 - (1 - self.limit) / 3 if self.is_recall else self.limit / 3
        for size in _SAMPLE_SIZES:
            estimates = (
                estimate_binomial_rate(x, size / _SAMPLE_MARGIN)
                for x in (self.rate.value, good_rate)
            )
            if not any(rate.low <= self.limit <= rate.high for rate in estimates):
                return size
        return None


def decide_deployment(
    results: Results, min_recall: float | None = None, max_fpr: float | None = None
) -> DeploymentDecision:
    """Decide on the test sets or, without any, on `results.out_of_distribution`.

    Approve if every interval lies wholly on the right side of its limit, and reject if any lies
    wholly on the wrong side. Otherwise the decision is None, and says what data would settle it.

    Args:
        results: An audit's results.
        min_recall: The limit on recall; by default 80%.
        max_fpr: The limit on false alarms; by default 3%.
    """
    min_recall = defaults.MIN_RECALL if min_recall is None else min_recall
    max_fpr = defaults.MAX_FPR if max_fpr is None else max_fpr
    evidence: dict[str, Rates] = {f"On {name}": r for name, r in results.test_sets.items()}
    if not evidence and (forecast := results.out_of_distribution):
        evidence = {forecast.title: forecast}
    comparisons = [
        _Comparison(traffic, is_recall, rate, limit)
        for traffic, rates in evidence.items()
        for is_recall, rate, limit in (
            (True, rates.recall, min_recall),
            (False, rates.false_alarm_rate, max_fpr),
        )
        if rate
    ]
    comparisons.sort(key=lambda comparison: (False, None, True).index(comparison.passes))
    reasons = [comparison.describe_rate() for comparison in comparisons]
    approved: bool | None = False
    if all(comparison.passes is not False for comparison in comparisons):
        missing = list(_list_missing_data(results, comparisons))
        approved = None if missing else True
        reasons += missing or _list_caveats(results, min_recall)
    return DeploymentDecision(
        approved=approved, reasons=reasons, min_recall=min_recall, max_fpr=max_fpr
    )


def _list_missing_data(results: Results, comparisons: list[_Comparison]) -> Iterator[str]:
    if not comparisons:
        yield "Nothing was measured on traffic unlike the training rows."
    requests = []
    names = results.class_names
    for is_recall, name in ((True, names.positive), (False, names.benign)):
        measured = [c for c in comparisons if c.is_recall == is_recall]
        counts = [c.count_rows_to_decide() for c in measured if c.passes is None]
        if not measured:
            requests.append(f"{name} {results.row_noun}")
        elif None in counts:
            requests.append(
                f"very many {name} {results.row_noun}, since that rate is so near its limit"
            )
        elif counts:
            requests.append(f"about {max(filter(None, counts)):,} {name} {results.row_noun}")
    if requests:
        yield (
            "To settle it, label a sample of the traffic that the probe will see, and give it as "
            f"--test-data. It needs {' and '.join(requests)}"
            f"{', if these rates hold' if comparisons else ''}."
        )


def _list_caveats(results: Results, min_recall: float) -> Iterator[str]:
    """Yield what an approval does not cover."""
    forecast = results.out_of_distribution
    if not results.test_sets and forecast and forecast.basis == "clusters":
        yield (
            "The data names too few sources, so the forecast leaves out clusters of similar rows. "
            "Real traffic can differ more: confirm it with --test-data."
        )
    if results.conditions and not results.typos_tested:
        yield "This covers clean text only: typos were not tested."
    for family in results.conditions:
        metrics = results.probes[results.saved_probe].outcomes[family].metrics
        if (recall := 1 - metrics["certified_miss_rate"].value) < min_recall:
            yield f"This covers clean text only: under {family}, recall is {recall:.0%}."
            return
