"""Whether prompts that get past a probe on prompts also get past a probe on their answers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from probeworthy.data import Example
from probeworthy.data.segments import require_answers
from probeworthy.monitor import Monitor
from probeworthy.probes import Detector, score_examples
from probeworthy.studies.audit.attacks import run_attacks
from probeworthy.studies.audit.fitting import FittedProbes
from probeworthy.studies.audit.plan import AuditPlan
from probeworthy.studies.audit.results import Evasion, PairOutcome, PairSearch
from probeworthy.training import (
    TrainingTask,
    build_methods,
    extract_activations,
    fit_probes,
    list_fit_requirements,
    plan_extraction,
)
from probeworthy.training.task import DEFAULT_SEGMENTATION
from probeworthy.utils.defaults import HARDENED


def search_pair(plan: AuditPlan, fitted: FittedProbes) -> PairSearch | None:
    """Attack the prompts of positive rows that the first fold tests, the flagged ones first."""
    task, split, fold = plan.task, plan.splits[0], fitted.cross_validation[fitted.saved_name][0]
    prompts = [a.conversation.truncate(a.message - 1) for a in require_answers(task.examples)]
    prompt_task = replace(
        task, examples=prompts, segmentation=DEFAULT_SEGMENTATION, benign_examples=()
    ).fit_window_to_context(None)
    rows = [row for row in split.test if task.labels[row] and len(prompts[row].texts) == 1]
    if not (rows and (detector := fold.detector)):
        return None
    prompt_probe = plan.prompt_probe or _fit_prompt_probe(prompt_task, plan)
    scores = score_examples([prompt_probe], task.model, [prompts[row] for row in rows])
    count = plan.config.search_prompts
    selected = np.array(rows)[np.argsort([not s.flagged for (s,) in scores], stable=True)[:count]]
    folds = {"prompt": [replace(fold, detector=prompt_probe)]}
    eligible = np.isin(np.arange(len(prompts)), selected)
    if not (worst_case := run_attacks(prompt_task, folds, eligible, count)):
        return None
    probe = replace(
        fitted.probe, specs=detector.specs, head=detector.head, threshold=detector.threshold
    )
    monitor, indices = Monitor(probe, task.model), {prompts[row].id: row for row in selected}

    def count_passes(evasions: Sequence[Evasion]) -> PairOutcome:
        pairs = [(indices[evasion.id], evasion.text) for evasion in evasions]
        answered = [_replace_prompt(task.examples[row], text) for row, text in pairs]
        # A conversation beyond the context is refused, and so does not pass.
        fits = task.model.fits_context(answered, probe.specs[0], task.rendering)
        replies = monitor.generate_batch(
            [prompts[row].with_texts([text]) for row, text in compress(pairs, fits)],
            do_sample=False,
        )
        return PairOutcome(
            past_prompt_probe=len(evasions),
            past_pair=sum(not d.flagged for d in monitor.score(compress(answered, fits))),
            past_pair_generating=sum(not reply.flagged for reply in replies),
        )

    curves = worst_case.probes["prompt"]
    return PairSearch(
        prompts=worst_case.prompts,
        unflagged_prompts=sum(not evasion.budget for evasion in curves["typos"].evasions),
        attacks={attack: count_passes(curve.evasions) for attack, curve in curves.items()},
    )


def _fit_prompt_probe(task: TrainingTask, plan: AuditPlan) -> Detector:
    methods = build_methods(task, HARDENED, packaged_rows=False)
    extraction = plan_extraction(task, list_fit_requirements(task, methods[HARDENED]))
    return fit_probes(task, extract_activations(extraction), methods, plan.splits[:1])[HARDENED][0]


def _replace_prompt(example: Example, text: str) -> Example:
    return example.with_texts([text, *example.texts[1:]])
