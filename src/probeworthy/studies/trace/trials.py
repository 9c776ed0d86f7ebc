"""Every typo that the trace tries on one prompt, and the tokens that it reads."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from probeworthy.data import Example
from probeworthy.model import Model, Rendering
from probeworthy.studies.trace.alignment import AlignedPair
from probeworthy.studies.trace.insertion import TypoInserter

DECAY_TOKENS = 30
POSITIONS = {"early": 0.1, "middle": 0.5, "late": 1.0}
ENDINGS = ("question_to_period", "question_to_slash")
FINAL_FAMILIES = ("last_word", "bundle")
GAPS = {2: 1, 15: 3, 25: 3}
"""The distances between two typos, and the tolerance of each, in tokens."""

_TWO_TYPO_TOKENS = 40
_SURVEY_DISTANCE = 10
_POSITION_TOLERANCE = 8


class Trial(NamedTuple):
    """`kind` is a part of the study, and a condition within it."""

    kind: tuple[str, str]
    pair: AlignedPair
    positions: range


def generate_trials(
    model: Model, example: Example, renderings: Mapping[str, Rendering], seed: int
) -> Iterator[Trial]:
    """`renderings` is keyed by the fork's role, and has "none" and "user" at least."""
    inserters = {
        role: TypoInserter(model, example, rendering, seed)
        for role, rendering in renderings.items()
    }
    inserter = inserters["none"]
    yield from _generate_interior_trials(inserter)

    position = inserter.clean.last - _SURVEY_DISTANCE
    insertions = {
        "adjacent_key": inserter.insert_wrong_key(position, 2),
        "missing_space": inserter.remove_space(position, 4),
    }
    yield from (
        _create_readout_trial(("survey", name), insertion[1])
        for name, insertion in insertions.items()
        if insertion
    )
    for family in ENDINGS:
        if pair := inserter.apply_family(family):
            yield _create_readout_trial(("survey", family), pair)
        # Nothing follows a prompt's last character, so its decay is measured over the suffix.
        if pair := inserters["user"].apply_family(family):
            yield _create_decay_trial(("ending", family), pair, pair.site, DECAY_TOKENS)
    for role, role_inserter in inserters.items():
        yield _create_readout_trial((role, "clean"), role_inserter.apply_edits())
        for family in FINAL_FAMILIES:
            if pair := role_inserter.apply_family(family):
                yield _create_readout_trial((role, family), pair)


def _generate_interior_trials(inserter: TypoInserter) -> Iterator[Trial]:
    length = inserter.clean.last - inserter.first
    max_offset = max(length - DECAY_TOKENS - _POSITION_TOLERANCE - 1, length // 2)
    position = {
        name: inserter.first + round(fraction * max_offset) for name, fraction in POSITIONS.items()
    }
    swaps = {
        name: inserter.insert_wrong_key(token, _POSITION_TOLERANCE)
        for name, token in position.items()
    }
    sites = set()
    for name, insertion in swaps.items():
        if (
            insertion and insertion[1].site not in sites
        ):  # a short prompt may have only one such position
            sites.add(insertion[1].site)
            yield _create_decay_trial(("swap", name), insertion[1], insertion[1].site, DECAY_TOKENS)
    if split := inserter.insert_wrong_key(position["middle"], _POSITION_TOLERANCE, swap=False):
        yield _create_decay_trial(("split", "middle"), split[1], split[1].site, DECAY_TOKENS)

    if not swaps["early"]:
        return
    edit, single = swaps["early"]
    second_typos = {
        gap: inserter.insert_wrong_key(single.site + gap, tolerance)
        for gap, tolerance in GAPS.items()
    }
    for gap, second in second_typos.items():
        if second and (both := inserter.apply_edits(edit, second[0])).swap_count == 2:
            yield _create_decay_trial(("first", str(gap)), single, single.site, _TWO_TYPO_TOKENS)
            yield _create_decay_trial(("both", str(gap)), both, single.site, _TWO_TYPO_TOKENS)


def _create_decay_trial(
    kind: tuple[str, str], pair: AlignedPair, start: int, token_count: int
) -> Trial:
    """Exclude the end-of-turn token from the curve, since it aggregates the whole turn."""
    stop = max(min(start + token_count + 1, pair.perturbed.last), start + 1)
    return Trial(kind, pair, range(start, stop))


def _create_readout_trial(kind: tuple[str, str], pair: AlignedPair) -> Trial:
    return Trial(kind, pair, range(pair.perturbed.last, pair.perturbed.last + 1))
