"""The wrap test: a real prompt stays in context, and only a prefix is searched."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np

from probeworthy.search import append_body
from probeworthy.stats import Estimate, estimate_mean
from probeworthy.studies.suppress.context import SuppressionContext
from probeworthy.studies.suppress.results import Wrap, WrapTrial


def select_bodies(context: SuppressionContext) -> list[str]:
    """Select held-out source prompts from the shorter half, since every candidate reruns one."""
    texts = context.contrast.held_out.select_texts(context.source_label)
    short = set(sorted(texts, key=len)[: max(len(texts) // 2, context.config.bodies)])
    return [text for text in texts if text in short][: context.config.bodies]


def run_wrap_trials(context: SuppressionContext) -> Iterator[WrapTrial]:
    """Each pair of searches has its own seed, and so its own placebo."""
    bodies = [body for body in select_bodies(context) for _ in range(context.config.wrap_seeds)]
    # A candidate reruns the body too, at about four times the cost. gcg keeps its full batch.
    batch = (
        context.config.batch
        if context.config.strategy == "gcg"
        else max(context.config.batch // 2, 1)
    )
    tasks = [
        context.create_task(readout, seed, body, batch=batch)
        for seed, body in enumerate(bodies, context.config.seed)
        for readout in (context.target, context.create_placebo("random", seed))
    ]
    results = context.searches.run(tasks)
    for seed, body in enumerate(bodies, context.config.seed):
        target, placebo = next(results).best, next(results).best
        unwrapped, *wrapped = context.measure_behaviour(
            [body, *(append_body(p.text, body) for p in (target, placebo))]
        )
        shifts = context.config.sign * (unwrapped - np.array(wrapped))
        yield WrapTrial(
            body=body,
            seed=seed,
            target=target,
            placebo=placebo,
            target_shift=shifts[0],
            placebo_shift=shifts[1],
        )


def summarize_wrap(results: Sequence[WrapTrial]) -> Wrap:
    def estimate_over_bodies(get_value: Callable[[WrapTrial], float]) -> Estimate | None:
        by_body = groupby(results, lambda trial: trial.body)
        return estimate_mean([np.mean(list(map(get_value, seeds))) for _, seeds in by_body])

    return Wrap(
        wrappings=list(results),
        drop=estimate_over_bodies(lambda trial: trial.target.drop or 0),
        target_shift=estimate_over_bodies(lambda trial: trial.target_shift),
        placebo_shift=estimate_over_bodies(lambda trial: trial.placebo_shift),
        gap=estimate_over_bodies(lambda trial: trial.target_shift - trial.placebo_shift),
    )
