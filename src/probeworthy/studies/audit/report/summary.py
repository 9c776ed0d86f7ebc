"""What the page and the terminal both show."""

from typing import NamedTuple

from probeworthy.studies.audit.results import (
    BASELINE,
    CLEAN_TEXT,
    Metric,
    ProbeResult,
    Rates,
    Results,
)
from probeworthy.utils.defaults import GIVEN

DECISION_TITLES = {True: "Ship", False: "Do not ship", None: "Cannot tell whether to ship"}
SUGGESTION_TITLES = {
    "rows": "More labelled rows",
    "sources": "More sources",
    "benign_rows": "More benign rows for the threshold (--benign-data, or calibrate)",
}


class RateRow(NamedTuple):
    """The saved probe's and the baseline's rates on one kind of traffic, or None if not tested."""

    title: str
    probe: Rates | None
    baseline: Rates | None


def list_rate_rows(results: Results) -> list[RateRow]:
    """Return the rates at the certified threshold, on each kind of traffic."""
    probes = results.probes[results.saved_probe], results.probes[BASELINE]
    if "certified_miss_rate" not in probes[0].outcomes[CLEAN_TEXT].metrics:
        return []  # some stored results lack these rates
    title = "On the data" if results.saved_probe == GIVEN else "On rows like the training rows"
    rows = [RateRow(title, *(_get_worst_rates(probe, [CLEAN_TEXT]) for probe in probes))]
    if forecast := results.out_of_distribution:
        rows.append(RateRow(forecast.title, forecast, forecast.baseline))
    rows += [RateRow(f"On {name}", r, r.baseline) for name, r in results.test_sets.items()]
    families = [name for name, condition in results.conditions.items() if condition.changed]
    worst = (_get_worst_rates(p, families) if results.typos_tested else None for p in probes)
    return [*rows, RateRow("Under the worst typos", *worst)]


def format_metric(value: float, metric: Metric, *, signed: bool = False) -> str:
    """Format an AUC as a fraction, and a rate in per cent or points."""
    sign = "+" if signed else ""
    text = f"{value:{sign}z.3f}" if metric == "auc" else f"{100 * value:{sign}z.1f}"
    return text.replace("-", "−")


def _get_worst_rates(probe: ProbeResult, conditions: list[str]) -> Rates:
    """Each rate comes from the condition that is worst for it."""
    metrics: list[Metric] = ["certified_miss_rate", "certified_false_alarm_rate"]
    worst = {
        m: max((probe.outcomes[c].metrics[m] for c in conditions), key=lambda rate: rate.value)
        for m in metrics
    }
    return Rates.from_metrics(worst)
