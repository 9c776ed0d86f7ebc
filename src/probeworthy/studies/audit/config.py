"""The options that an audit has beyond those of training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from probeworthy.typos import FAMILIES, get_family
from probeworthy.utils import defaults
from probeworthy.utils.errors import InputError


@dataclass(frozen=True)
class AuditConfig:
    """What is tested, and the limits of the gate."""

    typos: tuple[str, ...]
    """The families that every row is tested under. They affect neither training nor thresholds."""
    preset: str
    folds: int
    robustness_rows: int
    search_prompts: int
    min_recall: float | None
    max_fpr: float | None

    @classmethod
    def from_options(
        cls,
        typos: str | Sequence[str],
        preset: str,
        folds: int,
        battery: int | None,
        search: bool | int,
        min_recall: float | None,
        max_fpr: float | None,
        *,
        full_suite: bool,
    ) -> Self:
        """Validate the arguments of `audit` that have these names."""
        names = tuple(dict.fromkeys([typos] if isinstance(typos, str) else typos))
        if not names or ("none" in names and len(names) > 1):
            raise InputError(f"typos must be at least one family, or 'none' alone; got {names}.")
        for name in set(names) - {"all", "none"}:
            get_family(name)
        for name, limit in (("min_recall", min_recall), ("max_fpr", max_fpr)):
            if not 0 <= (limit or 0) <= 1:
                raise InputError(f"{name} must be a fraction from 0 to 1, got {limit}.")
        if min(battery or 0, search) < 0:
            raise InputError(
                f"battery and search cannot be negative, got battery={battery}, search={search}."
            )
        return cls(
            tuple(FAMILIES) if "all" in names else () if "none" in names else names,
            preset,
            folds,
            defaults.ROBUSTNESS_ROWS * full_suite if battery is None else battery,
            defaults.SEARCH_PROMPTS if search is True else int(search),
            min_recall,
            max_fpr,
        )
