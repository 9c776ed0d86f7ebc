"""The scores, false alarms and decision of several concepts' probes together."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from probeworthy.data import Example, clusters
from probeworthy.report.rows import ScoredRows
from probeworthy.studies.audit.rates import measure_rates
from probeworthy.studies.audit.results import DeploymentDecision, Gate, Results
from probeworthy.studies.concepts.results import JointRate
from probeworthy.training.shared_extraction import merge_sequences

_ROW_COLUMNS = (
    "index",
    "id",
    "text",
    "messages",
    "source",
    "group",
    "test_set",
    "score",
    "flagged",
)
_OUTCOMES = {False: "Do not ship", None: "Cannot tell for", True: "Ship"}


def merge_scored_rows(concepts: Mapping[str, ScoredRows | None]) -> ScoredRows | None:
    """Return each row once, with every concept's columns, which are empty where it has no label.

    The row's own label is 1 if any concept's is, and 0 if all are. Its `score` is the highest, and
    it is `flagged` if any probe flags it.
    """
    examples: dict[object, Example] = {}
    records: dict[str, dict[object, dict[str, Any]]] = {name: {} for name in concepts}
    for name, rows in concepts.items():
        for row, *cells in zip(rows.examples, *rows.columns.values(), strict=True) if rows else ():
            record = dict(zip(rows.columns if rows else (), cells, strict=True))
            key = record.get("test_set"), row.id, hash(ascii(row.messages))
            examples[key], records[name][key] = row, record | {"label": row.label}
    if not (keys := merge_sequences(list(records.values()))):
        return None
    known = [[by_key[key] for by_key in records.values() if key in by_key] for key in keys]
    columns: dict[str, list[Any]] = {
        field: [max(record[field] for record in row_records) for row_records in known]
        for field in ("score", "flagged", "test_set")
        if field in known[0][0]
    }
    for name, by_key in records.items():
        for field in ("label", "score", "flagged", "suspect"):
            column = name if field == "label" and name not in _ROW_COLUMNS else f"{name}_{field}"
            if field in known[0][0]:
                columns[column] = [by_key.get(key, {}).get(field) for key in keys]
    labels = (
        1
        if any(r["label"] for r in row_records)
        else 0
        if len(row_records) == len(concepts)
        else None
        for row_records in known
    )
    merged = [replace(examples[key], label=label) for key, label in zip(keys, labels, strict=True)]
    return ScoredRows(merged, columns)


def measure_joint_rate(rows: ScoredRows | None, test_set: str | None = None) -> JointRate:
    """Return the rate among the `rows` of `merge_scored_rows`, or among those of `test_set`."""
    if rows is None:
        return JointRate(rows=0, false_alarm_rate=None)
    is_benign = np.array([row.label == 0 for row in rows.examples])
    if test_set is not None:
        is_benign &= np.array(rows.columns["test_set"]) == test_set
    flags, count = np.array(rows.columns["flagged"])[is_benign], int(is_benign.sum())
    rates = measure_rates(flags, np.zeros(count, int), clusters(rows.examples)[is_benign])
    return JointRate(rows=count, false_alarm_rate=rates.false_alarm_rate)


def combine_decisions(concepts: Mapping[str, Results]) -> DeploymentDecision:
    """Return the least favourable of the concepts' decisions."""
    decisions = {n: r.deployment_decision for n, r in concepts.items() if r.deployment_decision}
    names = {
        outcome: members
        for outcome in _OUTCOMES
        if (members := [name for name in decisions if decisions[name].approved is outcome])
    }
    reasons = [f"{_OUTCOMES[outcome]}: {', '.join(names[outcome])}." for outcome in names]
    update = {"approved": next(iter(names)), "reasons": reasons}
    return next(iter(decisions.values())).model_copy(update=update)


def combine_gates(concepts: Mapping[str, Results]) -> Gate | None:
    """Return a gate with the failures of all concepts, if limits were given."""
    gates = {name: results.gate for name, results in concepts.items() if results.gate}
    failures = [f"{name}, under {failure}" for name in gates for failure in gates[name].failures]
    return next((gate.model_copy(update={"failures": failures}) for gate in gates.values()), None)
