"""What a probe records of its origin and of its measured rates. It holds no text of any row."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Self

import xxhash
from pydantic import BaseModel

from probeworthy.data import Example
from probeworthy.stats import Estimate
from probeworthy.utils.versions import get_versions

type SourceUse = Literal["training", "benign traffic", "calibration"]


class SourceRecord(BaseModel, frozen=True):
    """One source of rows. `xxh128` covers their messages and labels, in any order and format."""

    name: str
    use: SourceUse
    rows: int
    positive_rows: int
    xxh128: str


class MeasuredRates(BaseModel, frozen=True):
    """Rates on one kind of traffic. A rate is None if the rows lack its class."""

    recall: Estimate | None
    false_alarm_rate: Estimate | None


class Provenance(BaseModel, frozen=True):
    """Every field is empty in a probe that was imported, or saved without it."""

    label_columns: tuple[str, ...] = ()
    sources: tuple[SourceRecord, ...] = ()
    seed: int | None = None
    versions: Mapping[str, str] = {}
    fitted_on: str | None = None
    """The model that the head was fitted on, if the probe is now bound to a checkpoint of it."""
    rates: Mapping[str, MeasuredRates] = {}
    """By kind of traffic. They hold only for the threshold `rates_logit`."""
    rates_logit: float | None = None

    @classmethod
    def from_training(
        cls, examples: Sequence[Example], benign_examples: Sequence[Example], seed: int
    ) -> Self:
        """Record a run on the labelled `examples` and the unlabelled `benign_examples`."""
        return cls(
            label_columns=tuple(sorted({row.label_column for row in examples if row.label_column})),
            sources=(
                *summarize_sources(examples, "training"),
                *summarize_sources(benign_examples, "benign traffic"),
            ),
            seed=seed,
            versions=get_versions(),
        )


def summarize_sources(examples: Iterable[Example], use: SourceUse) -> list[SourceRecord]:
    """Return a record for each source of `examples`, in order of name."""
    rows = defaultdict(list)
    for example in examples:
        content = json.dumps([example.messages, example.label or 0], sort_keys=True, default=str)
        rows[example.source].append((xxhash.xxh3_128_digest(content.encode()), example.label or 0))
    return [
        SourceRecord(
            name=name,
            use=use,
            rows=len(rows[name]),
            positive_rows=sum(label for _, label in rows[name]),
            xxh128=xxhash.xxh3_128_hexdigest(b"".join(sorted(digest for digest, _ in rows[name]))),
        )
        for name in sorted(rows)
    ]
