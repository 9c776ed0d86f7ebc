"""Model-written, model-labelled rows that `hardened` may train on beside a user's."""

from functools import cache
from pathlib import Path
from random import Random
from typing import Literal

from probeworthy.data.example import Example
from probeworthy.data.load import load_data

_DEMO_PAIRS, _DEMO_TINY_ROWS, _DEMO_MAX_BYTES = 120, 30, 240


@cache
def load_packaged_rows(kind: Literal["pairs", "neutral"]) -> tuple[Example, ...]:
    """Return the pairs that differ in intent, or the rows that are negative for most concepts."""
    return tuple(load_data(sorted((Path(__file__).parent / kind).glob("*.jsonl"))))


def sample_demo_rows() -> list[Example]:
    """Return a fixed sample of short pairs and tiny inputs, which a CPU audits in minutes."""
    generator, pairs = Random(0), load_packaged_rows("pairs")
    long_groups = {row.group for row in pairs if len(row.text.encode()) > _DEMO_MAX_BYTES}
    short_groups = sorted({str(row.group) for row in pairs if row.group not in long_groups})
    groups = set(generator.sample(short_groups, _DEMO_PAIRS))
    tiny = [row for row in load_packaged_rows("neutral") if row.source == "tiny"]
    return [row for row in pairs if row.group in groups] + generator.sample(tiny, _DEMO_TINY_ROWS)
