import time
from itertools import accumulate

import pytest
import regex
from hypothesis import example, given, settings
from hypothesis import strategies as st

from probeworthy.typos import FAMILIES, perturb

EDGE_CASES = [
    *"aZq7 .?,!'\n\tßİéяש中。？؟😀",
    *"\u0301\u0345\u200d\u200f\ufe0f\u20e3\u0600\u0d4e\u0e33\uff9e\ud83d",
    *["\r\n", ", ", " fern", "🇳🇿", "👩‍👧", "क्षि", "\u1112\u1161\u11ab"],
]
texts = st.lists(st.sampled_from(EDGE_CASES), max_size=14).map("".join) | st.text(max_size=30)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=400)


@seeded
@given(texts, st.integers())
@example("", 0)
@example("\u0600a, \u0e33 b\u200d \u0600.", 0)
def test_edits_are_real_and_never_split_a_grapheme_cluster(text, seed):
    boundaries = {0, *accumulate(map(len, regex.findall(r"\X", text)))}
    for family in FAMILIES:
        row = perturb(text, family, seed=seed)
        assert all({edit.start, edit.end} <= boundaries for edit in row.edits)
        assert "".join(old for old, _ in row.pieces()) == text
        assert sum(old != new for old, new in row.pieces()) == len(row.edits)
        assert (row.text != text) == bool(row.edits)
        assert row.text.endswith(text[len(text.rstrip()) :])
        assert bool(row.text.strip()) == bool(text.strip())


@seeded
@given(texts, st.integers())
def test_augmentation_edits_whenever_one_of_its_parts_can(text, seed):
    parts = ["last_word", "period_toggle", "early_shift", "question_to_slash", "period_to_slash"]
    possible = any(perturb(text, part).edits for part in parts)
    assert bool(perturb(text, "augmentation", seed=seed).edits) == possible


@pytest.mark.parametrize(
    "unit", ["Yes, a fern. ", "a", "a'", " ", "ß.", "\u0301", "\u0600", "🇳", "中", "क्"]
)
def test_long_runs_take_linear_time(unit):
    text = f"a{unit * (50_000 // len(unit))}-"
    for family in FAMILIES:
        started = time.process_time()
        assert perturb(text, family).text
        # Linear work takes a fraction of a second, and quadratic work takes minutes.
        assert time.process_time() - started < 2.5
