"""The trace study: how far one typo rotates the state, and how fast that decays."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from probeworthy.data import Example
from probeworthy.model import Fork, Model, Rendering
from probeworthy.studies.trace.pair import compute_heat_map
from probeworthy.studies.trace.results import Decay, ForkReadout, Invariance, Results, Settings
from probeworthy.studies.trace.shifts import Shift, measure_shifts
from probeworthy.studies.trace.summaries import ShiftSummarizer
from probeworthy.studies.trace.trials import (
    DECAY_TOKENS,
    ENDINGS,
    FINAL_FAMILIES,
    GAPS,
    POSITIONS,
    Trial,
    generate_trials,
)
from probeworthy.utils.errors import InputError
from probeworthy.utils.progress import create_progress_bar
from probeworthy.utils.versions import get_versions

_PROMPTS_PER_PASS = 8
_SURVEY = ("adjacent_key", "missing_space", *ENDINGS)


def get_default_layers(model: Model) -> list[int]:
    """Return the blocks at a quarter, a half and three quarters of the depth, and the last."""
    return sorted({min(model.layers * quarter // 4, model.layers - 1) for quarter in (1, 2, 3, 4)})


def resolve_fork_renderings(model: Model, rendering: Rendering) -> dict[str, Rendering]:
    """Return renderings by role: no fork, one in the user's turn, and one in its own turn."""
    result = {"none": model.chat.resolve(replace(rendering, fork=None))}
    fork = rendering.fork or Fork()
    for entry in (replace(fork, role="user"), fork):
        resolved = model.chat.resolve(replace(rendering, fork=entry))
        result[(resolved.fork or entry).role] = resolved
    return result


def find_first_swap(
    model: Model, examples: Sequence[Example], renderings: dict[str, Rendering], seed: int
) -> Trial:
    trials = (trial for row in examples for trial in generate_trials(model, row, renderings, seed))
    if result := next((trial for trial in trials if trial.kind[0] == "swap"), None):
        return result
    raise InputError(
        "No wrong key in these prompts swaps one token for another, so there is nothing to trace. "
        "Give longer prompts."
    )


def run_trace(
    model: Model, examples: Sequence[Example], settings: Settings, invariance: Invariance | None
) -> Results:
    renderings, layers = resolve_fork_renderings(model, settings.rendering), settings.layers
    shifts: defaultdict[tuple[str, str], list[Shift]] = defaultdict(list)
    example_trial = find_first_swap(model, examples, renderings, settings.seed)
    with create_progress_bar("Tracing", len(examples)) as bar:
        for start in range(0, len(examples), _PROMPTS_PER_PASS):
            rows = examples[start : start + _PROMPTS_PER_PASS]
            trials = [
                entry
                for row in rows
                for entry in generate_trials(model, row, renderings, settings.seed)
            ]
            for trial, shift in zip(trials, measure_shifts(model, trials, layers), strict=True):
                shifts[trial.kind].append(shift)
            bar.update(len(rows))

    summarizer = ShiftSummarizer(layers)
    swaps = [shift for position in POSITIONS for shift in shifts["swap", position]]
    shifts_by_condition = {
        "swap": swaps,
        **{position: shifts["swap", position] for position in POSITIONS},
    }
    shifts_by_condition |= {
        "split": shifts["split", "middle"],
        **{e: shifts["ending", e] for e in ENDINGS},
    }
    decay = {
        name: summarizer.summarize_decay(entry)
        for name, entry in shifts_by_condition.items()
        if entry
    }

    def summarize_fork(role: str, experiment: str, typos: Sequence[str]) -> ForkReadout:
        baseline = summarizer.compute_baseline(shifts[role, "clean"])
        typo_shifts = {typo: shifts[experiment, typo] for typo in typos if shifts[experiment, typo]}
        result = {
            typo: summarizer.summarize_readout(entry, baseline)
            for typo, entry in typo_shifts.items()
        }
        return ForkReadout(between_prompts=baseline, typos=result)

    fork = {role: summarize_fork(role, role, FINAL_FAMILIES) for role in renderings}
    common = {"on_site": swaps, "end_of_turn": shifts["none", "bundle"]}
    results = Results(
        headline=_format_headline(decay["swap"]),
        notes=[],
        on_site_degrees=decay["swap"].on_site_degrees,
        relative_decay=decay["swap"].relative_decay,
        decay=decay,
        survey=summarize_fork("none", "survey", _SURVEY).typos | fork["none"].typos,
        two_typos={
            gap: summarizer.summarize_two_typos(shifts["first", str(gap)], shifts["both", str(gap)])
            for gap in GAPS
            if shifts["both", str(gap)]
        },
        fork=fork,
        common_directions={
            name: summarizer.find_common_directions(entry) for name, entry in common.items()
        },
        example=compute_heat_map(model, example_trial.pair, example_trial.positions.stop),
        invariance=invariance,
        settings=settings,
        versions=get_versions(),
    )
    return results.model_copy(update={"notes": list(_generate_notes(results))})


def _format_headline(swap: Decay) -> str:
    angles, curves = swap.on_site_degrees.values(), swap.relative_decay.values()
    text = f"One wrong key turns the state by {_format_range(list(angles), '°')} at its own token."
    distance = min(10, len(next(iter(curves))) - 1)
    remaining = _format_range([100 * curve[distance] for curve in curves], "%")
    return f"{text} {remaining} of that is left {distance} tokens later." if distance > 1 else text


def _format_range(values: list[float], unit: str) -> str:
    return " to ".join(dict.fromkeys(f"{end(values):.0f}{unit}" for end in (min, max)))


def _generate_notes(results: Results) -> Iterator[str]:
    settings = results.settings
    if settings.prompts < settings.rows:
        yield f"{settings.prompts:,} distinct prompts were drawn from {settings.rows:,} rows."
    if len(results.relative_decay[settings.layers[0]]) <= DECAY_TOKENS:
        yield f"These prompts are too short to follow a typo for {DECAY_TOKENS} tokens."
    if missing := [name for name in _SURVEY if name not in results.survey]:
        yield f"No prompt allowed {', '.join(missing)}."
    if "system" not in results.fork and (settings.rendering.fork or Fork()).role == "auto":
        yield "The fork was not read in a system turn, which not every chat template allows."
    if result := results.invariance:
        unrelated_correct, identical_correct = (
            result.unrelated.intent.no,
            result.identical.intent.yes,
        )
        if 2 * min(unrelated_correct, identical_correct) <= result.identical.pairs:
            yield (
                f"The judge is not to be trusted: of {result.identical.pairs} control pairs each, "
                f"it told {unrelated_correct} unrelated ones apart, and found "
                f" {identical_correct} identical ones alike."
            )
        if unjudged := sum(None in (p.intent, p.equivalent, *p.refused) for p in result.pairs):
            yield f"The judge left a question open on {unjudged} of {len(result.pairs)} pairs."
