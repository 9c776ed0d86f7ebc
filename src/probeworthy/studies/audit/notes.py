"""What limits an audit: shortcuts in the data, untested conditions, and too few rows."""

from collections.abc import Iterator, Sequence

from probeworthy.stats import Threshold, count_rows_to_certify, count_rows_to_measure
from probeworthy.studies.audit.fitting import FittedProbes
from probeworthy.studies.audit.plan import AuditPlan
from probeworthy.studies.audit.results import (
    CLEAN_TEXT,
    METRICS,
    MIN_TYPO_COVERAGE,
    RECALL_FPRS,
    AnswerResults,
    Counts,
    Results,
)

_MIN_POSITIVE_ROWS = 100  # a recall near one half then has a 95% interval of ten points either way
_LISTED_NAMES = 10


def list_notes(
    results: Results, plan: AuditPlan, fitted: FittedProbes, trained_ids: Sequence[str]
) -> list[str]:
    """`trained_ids` are the rows that a given probe is known to be fitted or calibrated on."""
    notes = [
        f"The label can be predicted from {shortcut.feature} alone, with an AUC of "
        f"{shortcut.auc.value:.2f} (positive: {shortcut.positive}; benign: {shortcut.benign}). "
        "A probe may learn that in place of the concept."
        for shortcut in results.shortcuts
    ]
    notes += [*_list_typo_notes(results), *_list_row_notes(results.rows)]
    if plan.methods:
        thresholds = [fold.certified for fold in fitted.cross_validation[results.saved_probe]]
        notes += [*_list_threshold_notes(thresholds, results.threshold)]
        notes += _list_source_notes(results)
    elif trained_ids:
        notes.append(
            f"The given probe was trained or calibrated on {len(trained_ids):,} of these rows, so "
            f"its figures flatter it: {_format_names(trained_ids)}."
        )
    elif not len(fitted.probe.training.row_hashes):
        notes.append("The given probe's figures flatter it if it was trained on any of these rows.")
    notes += [
        f"{len(result.repeated_rows):,} row(s) of {name} repeat training rows, and were left out: "
        f"{_format_names(result.repeated_rows)}."
        for name, result in results.test_sets.items()
        if result.repeated_rows
    ]
    tested = results.battery.conditions if results.battery else {}
    if untested := [name for name in plan.robustness_suite.variants if name not in tested]:
        notes.append(f"These changed no sampled prompt, and are not tested: {', '.join(untested)}.")
    if plan.config.robustness_rows and not results.buried:
        notes.append(
            "Burial was not tested: it needs one-turn prompts of both classes, and room beside "
            "them in the model's context."
        )
    if results.answers:
        notes += _list_answer_notes(results.answers, plan)
    elif plan.config.search_prompts and not results.worst_case:
        notes.append(
            "The search did not run: no one-turn positive prompt was flagged to begin with."
        )
    if results.gate and results.gate.failures:
        notes.append(
            "The probe failed its gate, so it is saved as rejected_probe/. Any probe/ beside it is "
            "from an earlier run, and this report does not describe it."
        )
    return notes


def _list_answer_notes(answers: AnswerResults, plan: AuditPlan) -> Iterator[str]:
    if plan.methods:
        longest = max(stops.max_tokens for stops in answers.data.lengths if stops.rows.benign)
        yield (
            f"No benign answer in the data exceeds {longest:,} tokens. If your model's are "
            "longer, certify the threshold on those, with --benign-data or calibrate."
        )
    if plan.config.typos:
        yield "Typos are put in the prompts. The answers stay as they are written."
    if plan.config.search_prompts and not answers.search:
        yield "The search did not run: it needs positive rows with a one-turn prompt."


def _format_names(names: Sequence[str]) -> str:
    remaining = len(names) - _LISTED_NAMES
    return ", ".join(names[:_LISTED_NAMES]) + (f" and {remaining:,} more" if remaining > 0 else "")


def _list_row_notes(rows: Counts) -> Iterator[str]:
    for metric, fpr in RECALL_FPRS.items():
        if rows.benign < count_rows_to_measure(fpr):
            yield (
                f"The {METRICS[metric]} is not reported: it needs {count_rows_to_measure(fpr)} "
                f"benign rows, and there are {rows.benign}."
            )
    if rows.positive < _MIN_POSITIVE_ROWS:
        yield (
            f"There are only {rows.positive} positive rows. Knowing a recall to within ten points "
            f"takes about {_MIN_POSITIVE_ROWS}."
        )


def _list_threshold_notes(folds: list[Threshold], saved: Threshold) -> Iterator[str]:
    weakest = min(folds, key=lambda threshold: threshold.calibration_rows)
    if saved.shortfall:
        required = 2 * count_rows_to_certify(saved.target_fpr)
        yield f"{saved.shortfall} Data with {required:,} distinct benign rows would also do."
    elif weakest.shortfall:
        yield (
            f"The folds had as few as {weakest.calibration_rows:,} benign calibration rows, so "
            f"their thresholds certify only {weakest.certified_fpr:.2%}."
        )


def _list_typo_notes(results: Results) -> Iterator[str]:
    rows, misspelled = results.rows, results.misspelled_rows
    row_count = rows.benign + rows.positive
    if results.conditions and misspelled and not results.typos_tested:
        yield (
            f"Robustness to typos is not tested: they changed a letter in only "
            f"{misspelled.positive:,} of {rows.positive:,} positive and {misspelled.benign:,} of "
            f"{rows.benign:,} benign prompts."
        )
    for name, condition in results.conditions.items():
        if not condition.changed:
            yield f"The {name} typos changed no prompt, so they are not tested."
        elif condition.changed < MIN_TYPO_COVERAGE * row_count:
            yield (
                f"The {name} typos changed only {condition.changed:,} of {row_count:,} prompts, so "
                "their figures understate what they do to a prompt that they apply to."
            )
        elif condition.coverage and not condition.coverage.letters_changed:
            yield f"The {name} typos changed only punctuation, case or spacing, and no letter."


def _list_source_notes(results: Results) -> Iterator[str]:
    sources, held_out = results.sources, results.probes[results.saved_probe].held_out
    if len(sources) < 2:
        yield (
            "No source was left out of training: that needs 2 or more. Give several files, or a "
            "source column."
        )
        return
    tested = held_out[CLEAN_TEXT].sources if held_out else {}
    if omitted := [name for name in sources if name not in tested]:
        yield f"Never held out, since the rest would lack a class: {_format_names(omitted)}."
