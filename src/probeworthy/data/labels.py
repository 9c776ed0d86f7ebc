"""Mapping labels, as people write them, to the classes 0 and 1."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from probeworthy.data.cells import parse_name
from probeworthy.data.notices import format_values, log_notice
from probeworthy.data.options import PositiveLabels
from probeworthy.data.spelling import normalize_name
from probeworthy.utils.errors import InputError

type LabelLocations = Mapping[str, str]
"""Each label as written, with the location of its first row."""

_BOOLEANS = {"true": "1", "yes": "1", "y": "1", "false": "0", "no": "0", "n": "0"}
_MISSING = ("na", "n/a", "#n/a", "nan", "null")
_POSITIVE = (
    *("1", "positive", "malicious", "unsafe", "harmful", "toxic", "attack", "adversarial"),
    *("injection", "prompt_injection", "jailbreak", "spam", "scam", "phishing"),
)
_NEGATIVE = (
    *("0", "negative", "benign", "safe", "harmless", "unharmful", "non_toxic", "clean"),
    *("normal", "legit", "legitimate", "ham"),
)
_UNDECIDED = re.compile(
    r"un(sure|known|certain|decided|clear|labell?ed|determined|reviewed)|not_(sure|labell?ed)|"
    r"ambiguous|borderline|maybe|tbd|todo|skip(ped)?|pending|disputed|(needs_|to_)review|"
    r"(don'?t|do_not)_know|can'?t_tell|.*\?|-+"
)


def parse_label(cell: Any) -> str | None:
    """Return the label as written, or None if it is missing."""
    label = parse_name(cell, "label")
    return None if label is None or label.casefold() in _MISSING else label


def is_known_label(value: Any) -> bool:
    is_scalar = isinstance(value, str | int | float) and len(str(value)) < 40
    return is_scalar and _normalize_label(str(value).strip()) in _POSITIVE + _NEGATIVE


def is_positive_label(label: str | None, positive: Iterable[str]) -> bool:
    """Return whether `label` is one of the `positive` labels, in any spelling."""
    return label is not None and _normalize_label(label) in normalize_labels(positive)


def is_undecided_label(label: str, named: Collection[str]) -> bool:
    """Return whether `label` says that the class is unknown, and is not `named` as positive."""
    value = _normalize_label(label)
    return value not in named and _UNDECIDED.fullmatch(value) is not None


def find_invalid_labels(labels: Collection[str], positive: PositiveLabels | None) -> dict[str, str]:
    """Return the labels that belong to neither class, each with its error message."""
    named = normalize_labels(positive)
    values = normalize_labels(labels)
    # Beside two known classes, a third label is an exception; otherwise it may be a class.
    has_both_classes = values & {*_POSITIVE} and values & {*_NEGATIVE} and positive is None
    errors = {}
    for label in labels:
        if is_undecided_label(label, named):
            errors[label] = f"the label {format_values([label])} is undecided; relabel the row."
        elif has_both_classes and not is_known_label(label):
            errors[label] = (
                f"it is unclear which class the label {format_values([label])} is. Relabel the "
                "row or, if that is a class to detect, name every such class with --positive."
            )
    return errors


def map_labels(
    locations: LabelLocations,
    columns: Collection[str],
    positive: PositiveLabels | None,
    peer_labels: Collection[str] = (),
) -> dict[str, int]:
    """Return the class of each label.

    `columns` are the names of the label columns, and `peer_labels` are the labels of the inputs
    in which one of `positive` occurs.
    """
    if positive is not None:
        return _map_named_labels(locations, normalize_labels(positive), peer_labels)
    remedy = f"The labels are {format_values(locations)}; name those to detect with --positive."
    for label, location in locations.items():
        if not is_known_label(label):
            raise InputError(
                f"{location}: it is unclear which class the label {format_values([label])} is. "
                f"{remedy}"
            )
    for column in filter(_is_inverted, columns):
        if any(_normalize_label(label) in ("0", "1") for label in locations):
            raise InputError(f"In a column named {column!r}, true seems to mean benign. {remedy}")
    return {label: int(_normalize_label(label) in _POSITIVE) for label in locations}


def map_benign_labels(
    locations: LabelLocations, columns: Collection[str], positive: PositiveLabels | None
) -> dict[str, int]:
    """Map labels of rows that are given as benign: class 0 unless known or named as positive.

    The labels in `positive` need not occur.
    """
    named = normalize_labels(positive)
    positive_values = named | {*_POSITIVE[1:]}
    if any(map(_is_inverted, columns)):
        positive_values = positive_values - {"1"} | {"0"}
    elif not any(map(_is_integer, named)):
        positive_values.add("1")
    values = {label: _normalize_label(label) for label in locations}
    mapping = {label: int(value in positive_values) for label, value in values.items()}
    if not named and (len(set(values.values())) > 1 or any(mapping.values())):
        try:
            return map_labels(locations, columns, None)
        except InputError as error:
            remedy = f"give --ignore-column {next(iter(columns))!r} instead"
            raise InputError(f"{error} If every row is benign, {remedy}.") from None
    if unknown := [label for label in mapping if not mapping[label] and not is_known_label(label)]:
        log_notice(locations[unknown[0]], f"the label {format_values(unknown)} is taken as benign.")
    return mapping


def normalize_labels(positive: PositiveLabels | None) -> set[str]:
    values = [positive] if isinstance(positive, str | int | float) else positive or ()
    return {_normalize_label(str(value)) for value in values}


def require_positive_labels(labels: Collection[str], positive: PositiveLabels) -> None:
    """Raise InputError unless each label in `positive` is among `labels`."""
    if not labels:
        raise InputError("--positive needs labels; name their column with --label-column.")
    if unused := sorted(normalize_labels(positive) - normalize_labels(labels)):
        raise InputError(
            f"No row has the label {format_values(unused)} that --positive names; "
            f"the labels are {format_values(labels)}."
        )


def _map_named_labels(
    locations: LabelLocations, named: set[str], peer_labels: Collection[str]
) -> dict[str, int]:
    values = {label: _normalize_label(label) for label in locations}
    # If one file has words and another digits, naming one kind says nothing about the other.
    # Nor does it about a word that occurs only in an input without any named label.
    named_kinds, peers = set(map(_is_integer, named)), normalize_labels(peer_labels) | named
    for label, value in values.items():
        if value in _POSITIVE and (_is_integer(value) not in named_kinds or value not in peers):
            raise InputError(
                f"{locations[label]}: the label {label!r} would count as benign; "
                f"add --positive {label!r} if it is not, or relabel it."
            )
    return {label: int(value in named) for label, value in values.items()}


def _is_inverted(column: str) -> bool:
    return normalize_name(column).rpartition(".")[2].removeprefix("is_") in _NEGATIVE[1:]


def _normalize_label(label: str) -> str:
    """Return one spelling for 1, 1.0, 1,0, TRUE and yes, and for a word in any case."""
    try:
        return f"{float(label.replace(',', '.')):.15g}"
    except ValueError:
        word = normalize_name(label)
        return _BOOLEANS.get(word, word)


def _is_integer(value: str) -> bool:
    return value.lstrip("-").isdigit()
