"""Ordinary prompts, which give a model's states their scale."""

from functools import cache

from probeworthy.data.inputs import EXAMPLE_SET
from probeworthy.data.load import load_data

_TEXT_COUNT = 48


@cache
def load_ordinary_texts() -> tuple[str, ...]:
    """Return short, benign requests on everyday subjects, from the packaged example set."""
    return tuple(row.text for row in load_data(EXAMPLE_SET / "everyday.jsonl")[:_TEXT_COUNT])
