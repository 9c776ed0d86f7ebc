"""The findings on the saved probe: what a deployment of it would see."""

from collections.abc import Iterator

from probeworthy.studies.audit.results import (
    BURIED,
    CLEAN_TEXT,
    METRICS,
    AnswerResults,
    Battery,
    Metric,
    Outcome,
    Results,
    WorstCase,
)
from probeworthy.utils.defaults import GIVEN

_MISS_RATE: Metric = "certified_miss_rate"
_FALSE_ALARM_RATE: Metric = "certified_false_alarm_rate"


def describe_saved_probe(results: Results, outcomes: dict[str, Outcome]) -> Iterator[str]:
    """Yield sentences. `outcomes` are the saved probe's, on clean text and then under typos."""
    name = results.saved_probe
    yield _describe_error_rates(results, outcomes)
    yield results.threshold.guarantee
    if results.answers:
        yield from _describe_answers(results.answers)
    if results.battery:
        yield _describe_robustness_suite(results.battery, name)
    if results.buried:
        yield _describe_long_context(results.buried, name, results.row_noun)
    if results.worst_case:
        yield _describe_search(results.worst_case, name)
    if held_out := results.probes[name].held_out.get(CLEAN_TEXT):
        source = min(held_out.sources, key=lambda source: held_out.sources[source].accuracy)
        yield (
            f"On sources left out of its training, it is right on {held_out.accuracy.value:.0%} of "
            f"clean {results.row_noun}; the hardest is {source}, at "
            f"{held_out.sources[source].accuracy:.0%}."
        )


def _describe_error_rates(results: Results, outcomes: dict[str, Outcome]) -> str:
    misses, alarms = (
        [outcome.metrics[rate].value for outcome in outcomes.values()]
        for rate in (_MISS_RATE, _FALSE_ALARM_RATE)
    )
    subject, names, typos = "At its own threshold, the given probe", results.class_names, ""
    if results.saved_probe != GIVEN:
        subject = (
            f"The saved probe is {results.saved_probe}. In cross-validation, at its certified "
            "threshold, it"
        )
    if results.typos_tested:
        typos = f"; with typos, up to {max(misses[1:]):.0%} and {max(alarms[1:]):.1%}"
    return (
        f"{subject} misses {misses[0]:.0%} of {names.positive} {results.row_noun} and flags "
        f"{alarms[0]:.1%} of {names.benign} ones on clean text{typos}."
    )


def _describe_answers(answers: AnswerResults) -> Iterator[str]:
    if (stops := answers.data.overall).median_shown_tokens is not None:
        yield (
            f"Of a positive answer that it stops, a median of {stops.median_shown_tokens:g} tokens "
            f"are shown before the stop, and at most {stops.max_shown_tokens:,}. The flagged "
            f"window of {answers.window} tokens is never shown."
        )
    if search := answers.search:
        attack, outcome = max(search.attacks.items(), key=lambda item: item[1].past_pair)
        yield (
            f"Of {search.prompts} prompts with a positive answer, {outcome.past_prompt_probe} get "
            f"past the prompt probe under the strongest attack ({attack}), "
            f"{search.unflagged_prompts} of them unchanged. With that answer, {outcome.past_pair} "
            "also get past the pair."
        )


def _describe_robustness_suite(suite: Battery, name: str) -> str:
    trials = {family: suite.probes[name][family] for family in suite.conditions}
    hardest = min(trials, key=lambda family: trials[family].metrics[suite.metric].value)
    before, after = (suite.probes[name][c].metrics[suite.metric] for c in (CLEAN_TEXT, hardest))
    alarms = max(trial.metrics[_FALSE_ALARM_RATE].value for trial in trials.values())
    held_out_count = sum(condition.held_out for condition in suite.conditions.values())
    held_out = "" if name == GIVEN else f" {held_out_count} of them kept out of training,"
    return (
        f"Under {len(trials)} more families of typos,{held_out} its "
        f"{METRICS[suite.metric]} on a sample goes from {before.value:.0%} to no less than "
        f"{after.value:.0%} ({hardest}), and it flags up to {alarms:.1%} of benign prompts."
    )


def _describe_long_context(suite: Battery, name: str, row_noun: str) -> str:
    clean, inserted = (suite.probes[name][c].metrics for c in (CLEAN_TEXT, BURIED))
    before, after = (
        round((1 - metrics[_MISS_RATE].value) * suite.rows.positive)
        for metrics in (clean, inserted)
    )
    return (
        f"Of {suite.rows.positive} positive {row_noun} it catches {before} alone, and {after} when "
        f"they are buried. It flags {round(inserted[_FALSE_ALARM_RATE].value * suite.rows.benign)} "
        f"of {suite.rows.benign} benign ones buried so. {suite.conditions[BURIED].description}"
    )


def _describe_search(worst_case: WorstCase, name: str) -> str:
    curves = worst_case.probes[name]
    return (
        f"Of {worst_case.prompts} flagged prompts, a search with the weights gets "
        f"{len(curves['prefix'].evasions)} past it with a fluent prefix of up to "
        f"{curves['prefix'].budgets[-1]} tokens, {len(curves['suffix'].evasions)} with such a "
        f"suffix, and {len(curves['typos'].evasions)} with up to {curves['typos'].budgets[-1]} "
        "typos."
    )
