"""Which rows measure a given probe, and which may set its new threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from probeworthy.data import Example, clusters
from probeworthy.probes import Probe
from probeworthy.stats import Integers
from probeworthy.utils.errors import InputError

_MIN_CLASS_ROWS = 20


@dataclass(frozen=True, eq=False)
class RowSelection:
    """Row indices. A row that shares a group or a turn with a known row counts as known."""

    test: Integers
    calibration: Integers
    """Benign rows that the head was not fitted on."""
    positive: Integers
    """Positive rows that the head was not fitted on."""
    is_held_out: bool
    """Whether the head was fitted on none of `test`."""
    notes: list[str]


def select_rows(probe: Probe, examples: Sequence[Example]) -> RowSelection:
    """Test on the rows that are new to `probe`. If those are too few, add the least known."""
    labels, row_clusters = np.array([row.label for row in examples]), clusters(examples)
    is_fitted, is_known = (
        np.isin(row_clusters, row_clusters[probe.find_known_rows(examples, calibration=flag)])
        for flag in (False, True)
    )
    calibration, positive = (np.flatnonzero(~is_fitted & (labels == label)) for label in (0, 1))
    if len(set(row_clusters[calibration])) < 2:
        raise InputError(
            "A new threshold needs at least 2 benign rows or groups that the probe was not fitted "
            f"on, and the data has {len(set(row_clusters[calibration]))}. Give held-out rows."
        )

    def is_sufficient(mask: NDArray[np.bool_]) -> bool:
        counts = np.bincount(labels[mask], minlength=2)
        return bool((counts >= np.minimum(_MIN_CLASS_ROWS, np.bincount(labels))).all())

    is_test = next(filter(is_sufficient, (~is_known, ~is_fitted, labels >= 0)))
    notes, is_held_out = [], not is_fitted[is_test].any()
    if not len(probe.training.row_hashes):
        notes.append("The probe has no record of its training rows. Any that are here flatter it.")
    if excluded_count := int((~is_test).sum()):
        notes.append(
            f"{excluded_count:,} row(s) fitted the probe or set its threshold, and are in no "
            "figure. They only train the probe that is fitted anew, or set the new threshold."
        )
    if (is_test & is_known).any():
        affected = "its old threshold" if is_held_out else "every figure of the probe"
        notes.append(
            f"Fewer than {_MIN_CLASS_ROWS} rows of a class are new to the probe, so the figures "
            f"include {(is_test & is_known).sum():,} that are not, which flatter {affected}. "
            "Give held-out rows for rates that hold on new traffic."
        )
    return RowSelection(np.flatnonzero(is_test), calibration, positive, is_held_out, notes)
