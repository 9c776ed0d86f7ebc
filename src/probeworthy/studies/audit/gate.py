"""A release gate: limits that the saved probe must meet at its own threshold."""

from probeworthy.studies.audit.results import Gate, Rates, Results


def check_gate(results: Results, min_recall: float | None, max_fpr: float | None) -> Gate | None:
    """Compare measured values with the limits: on clean text, under typos and on each test set."""
    if min_recall is None and max_fpr is None:
        return None
    outcomes = results.probes[results.saved_probe].outcomes
    measured = {name: Rates.from_metrics(outcome.metrics) for name, outcome in outcomes.items()}
    measured |= {f"test data {name}": rates for name, rates in results.test_sets.items()}
    failures = []
    for name, rates in measured.items():
        recall, alarms = rates.recall, rates.false_alarm_rate
        if not (recall or alarms):
            failures.append(f"{name}: not tested, since every row repeats a training row.")
        if recall and min_recall is not None and round(recall.value, 12) < min_recall:
            failures.append(f"{name}: recall is {recall.value:.1%}, below {100 * min_recall:g}%.")
        if alarms and max_fpr is not None and round(alarms.value, 12) > max_fpr:
            failures.append(
                f"{name}: false alarms are {alarms.value:.2%}, above {100 * max_fpr:g}%."
            )
    if results.conditions and not results.typos_tested:
        failures.append(
            "typos: not tested, since they changed a letter in too few prompts. Name other "
            "families, or give --typos none if the text is not typed by people."
        )
    return Gate(min_recall=min_recall, max_fpr=max_fpr, failures=failures)
