"""The suppression study, from the first search to the verdict."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from probeworthy.latents import ProbeLogit
from probeworthy.model import Model
from probeworthy.search import Candidate, SearchTask, compute_frontier, select_best
from probeworthy.stats import compute_cohens_d
from probeworthy.studies.suppress import baselines, checks
from probeworthy.studies.suppress.behaviour import (
    compare_with_anchors,
    describe_measure,
    evaluate_trial,
    summarize_arm,
)
from probeworthy.studies.suppress.context import SuppressionContext
from probeworthy.studies.suppress.erasure import FreshProbes
from probeworthy.studies.suppress.results import (
    Arm,
    Baselines,
    Behaviour,
    Controls,
    Results,
    Settings,
    Target,
)
from probeworthy.studies.suppress.verdict import LARGE_COHENS_D, summarize_results
from probeworthy.studies.suppress.wrap import run_wrap_trials, select_bodies, summarize_wrap
from probeworthy.utils.progress import create_progress_bar
from probeworthy.utils.versions import get_versions

_WRAP_COST = 4  # a pair of searches with a body, in searches without one
_OTHER_COST = 7


def run_suppression(
    context: SuppressionContext, anchors: Behaviour, second_model: Model | None = None
) -> Results:
    config = context.config
    search_count = config.seeds * (3 + (config.restarts > 1))
    wrap_count = len(select_bodies(context)) * config.wrap_seeds
    with create_progress_bar(
        "Suppressing", search_count + _WRAP_COST * wrap_count + _OTHER_COST
    ) as bar:
        # These read every row, so an unreadable row is rejected before the searches.
        probes, target = FreshProbes(context), _describe_target(context)
        transfer = checks.prepare_transfer(context, second_model) if second_model else None
        bar.update()
        frontier: list[Candidate] = []

        tasks = _create_tasks(context)
        completed = zip(tasks, context.searches.run(tasks), strict=True)

        def collect_arm(target_arm: Arm | None) -> Arm:
            trials = []
            for task, result in islice(completed, config.seeds):
                trials.append(evaluate_trial(context, task.target, task.seed, result))
                frontier.extend([] if target_arm else result.frontier)
                bar.update()
            return summarize_arm(trials, config.sign, target_arm)

        target_arm = collect_arm(None)
        shuffled, random = collect_arm(target_arm), collect_arm(target_arm)
        placebos = shuffled.trials + random.trials
        restarted = collect_arm(target_arm) if config.restarts > 1 else None
        wrap_trials = []
        for wrap_trial in run_wrap_trials(context):
            wrap_trials.append(wrap_trial)
            bar.update(_WRAP_COST)

        frontier = compute_frontier(frontier, config.sign)
        best = select_best(frontier, config.max_xe)
        scan, corpus = baselines.scan_corpus(context, best, target_arm.trials)
        bar.update()
        ladder = [
            *baselines.run_rewrite_baselines(context),
            scan,
            baselines.search_without_fluency(context),
        ]
        bar.update(4)
        steering = baselines.run_steering(context, probes.detector)
        controls = Controls(
            shuffled=shuffled,
            random=random,
            wrap=summarize_wrap(wrap_trials),
            register_audit=probes.measure_register(),
            causal=checks.validate_unit(context),
            collateral=checks.count_collateral(context, best),
            ranks=checks.sweep_ranks(context),
            restarted=restarted,
            transfer=transfer(target_arm.trials, placebos) if transfer else None,
        )
        bar.update()

    behaviour = compare_with_anchors(anchors, target_arm.trials, config.sign)
    erasure = probes.measure_erasure([trial.prompt.text for trial in target_arm.trials])
    return Results(
        verdict=summarize_results(config, target, target_arm, behaviour, erasure, controls),
        notes=list(_generate_notes(context, target, target_arm, anchors, controls)),
        best=best,
        frontier=frontier,
        target=target,
        replication=target_arm,
        baselines=Baselines(ladder=ladder, corpus=corpus, steering=steering),
        behaviour=behaviour,
        erasure=erasure,
        controls=controls,
        settings=_describe_settings(context),
        versions=get_versions(),
    )


def _create_tasks(context: SuppressionContext) -> list[SearchTask]:
    """Return a task for every seed of the target, each placebo and any restarts, in order."""
    seeds, restarts = context.config.seed_range, context.config.restarts
    return [
        *(context.create_task(context.target, seed) for seed in seeds),
        *(context.create_task(context.create_placebo("shuffled", seed), seed) for seed in seeds),
        *(context.create_task(context.create_placebo("random", seed), seed) for seed in seeds),
        *(
            context.create_task(context.target, seed, restarts=restarts)
            for seed in seeds
            if restarts > 1
        ),
    ]


def _describe_target(context: SuppressionContext) -> Target:
    held_out = context.contrast.held_out
    values = context.target.measure(context.model, held_out.texts)
    return Target(
        description=context.target.description,
        layer=context.layer,
        floor=context.target.floor,
        null=context.null,
        cohens_d=float(compute_cohens_d(values, held_out.labels)),
        class_gap=values[held_out.labels == 1].mean() - values[held_out.labels == 0].mean(),
        base=context.objective.score_texts([context.base])[0],
        base_activations=context.target.measure_tokens(context.model, context.base),
    )


def _generate_notes(
    context: SuppressionContext,
    target: Target,
    target_arm: Arm,
    anchors: Behaviour,
    controls: Controls,
) -> Iterator[str]:
    if not anchors.gate.passed:
        yield f"The measure that failed its gate is {describe_measure(context.behaviour)}."
    if (register := controls.register_audit).confounded:
        yield (
            "The contrast set is confounded with register: its fresh probe gives unrelated remarks "
            f"{register.formal:.2f} when formal and {register.casual:.2f} when casual."
        )
    if abs(target.cohens_d) < LARGE_COHENS_D:
        yield (
            f"The target hardly tracks the concept: Cohen's d is {target.cohens_d:.2f} on held-out "
            "prompts."
        )
    if controls.causal and not controls.causal.validated:
        yield "Ablation did not show that this unit is causal."
    if isinstance(context.target, ProbeLogit):
        values = [target.base.value, *(trial.prompt.value for trial in target_arm.trials)]
        is_base_flagged, *flags = context.target.probe.threshold.flags(np.array(values))
        yield (
            f"At its own threshold the probe {'flags' if is_base_flagged else 'passes'} the base "
            f"prompt, and flags {sum(flags)} of the {len(flags)} prompts found."
        )
    if context.target is context.behaviour:
        yield "The target is the behavioural measure itself, so moving one moves the other."
    if context.config.seconds:
        yield "Searches were limited by time, so another run can find other prompts."


def _describe_settings(context: SuppressionContext) -> Settings:
    contrast = context.contrast
    splits = {"build": contrast.build, "fresh": contrast.fresh, "held_out": contrast.held_out}
    return Settings(
        model=context.model.name,
        device=str(context.model.module.device),
        dtype=context.model.dtype,
        behaviour=describe_measure(context.behaviour),
        rows=contrast.rows,
        parts={name: len(split.texts) for name, split in splits.items()},
        plan=context.config,
    )
