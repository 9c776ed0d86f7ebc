"""One pair of texts, at every layer."""

from probeworthy.data import Example
from probeworthy.model import Model, Rendering
from probeworthy.studies.trace.alignment import AlignedPair, TokenizedPrompt
from probeworthy.studies.trace.results import HeatMap
from probeworthy.studies.trace.shifts import measure_shifts
from probeworthy.studies.trace.trials import Trial
from probeworthy.utils.errors import InputError

MAX_TOKENS = 2000
_LEADING_TOKENS = 4


def compare_prompts(
    model: Model, clean: Example, perturbed: Example, rendering: Rendering
) -> HeatMap:
    pair = AlignedPair(
        TokenizedPrompt.from_example(model, clean, rendering),
        TokenizedPrompt.from_example(model, perturbed, rendering),
    )
    if max(pair.clean.last, pair.perturbed.last) >= MAX_TOKENS:
        raise InputError(f"A heat map takes texts of at most {MAX_TOKENS:,} tokens.")
    if not len(pair.changed):
        raise InputError("The two texts give the same tokens, so there is nothing to trace.")
    return compute_heat_map(model, pair, pair.perturbed.last + 1)


def compute_heat_map(model: Model, pair: AlignedPair, stop: int) -> HeatMap:
    """Start just before the first difference, since no earlier state can have changed."""
    start = max(int(pair.changed[0]) - _LEADING_TOKENS, 0)
    positions = range(start, stop)
    (shift,) = measure_shifts(model, [Trial(("pair", ""), pair, positions)], range(model.layers))
    return HeatMap(
        clean=[
            pair.clean.token_strings[clean_index] for clean_index in pair.token_alignment[positions]
        ],
        typed=pair.perturbed.token_strings[start:stop],
        changed=(pair.changed[pair.changed < stop] - start).tolist(),
        degrees=shift.degrees.round(2).tolist(),
    )
