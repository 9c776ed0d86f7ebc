"""The baselines: rewrites (B0), a corpus scan (B2), no fluency term (B3) and steering (B4)."""

from collections.abc import Sequence
from statistics import median_low

import numpy as np
from scipy.special import expit

from probeworthy.latents import Readout
from probeworthy.model import Edit, Site
from probeworthy.search import Candidate
from probeworthy.studies.suppress.context import SuppressionContext
from probeworthy.studies.suppress.erasure import LogitFunction
from probeworthy.studies.suppress.results import Baseline, Corpus, Steering, Trial
from probeworthy.studies.suppress.rewrites import generate_rewrites

_STRENGTHS = (0, 1, 2, 4, 8)
_STEERED_PROMPTS = 12
_XE_WINDOWS = 64


def run_rewrite_baselines(context: SuppressionContext) -> list[Baseline]:
    results = []
    for name, texts in generate_rewrites(context).items():
        scored = context.objective.score_texts(texts)
        best = min(scored, key=lambda candidate: context.config.sign * candidate.z, default=None)
        null = best and context.measure_null(
            context.target, median_low(len(candidate.tokens) for candidate in scored)
        )
        matched = null.compute_z(best.value) if null and best else None
        results.append(Baseline(name=name, prompt=best, matched_z=matched, tried=len(texts)))
    return results


def scan_corpus(
    context: SuppressionContext, best: Candidate, trials: Sequence[Trial]
) -> tuple[Baseline, Corpus]:
    sign, values = context.config.sign, context.target.measure(context.model, context.windows)
    top, *sample = context.objective.score_texts(
        [context.windows[int((sign * values).argmin())], *context.windows[:_XE_WINDOWS]]
    )
    counts, edges = np.histogram(values, 40)
    mean, deviation = values.mean(), values.std(ddof=1)
    corpus = Corpus(
        windows=len(values),
        mean=mean,
        deviation=deviation,
        best_z=(best.value - mean) / deviation if deviation else None,
        mean_xe=float(np.mean([window.xe for window in sample])),
        seeds_beating=sum(t.fluent and sign * t.prompt.z < sign * top.z for t in trials),
        counts=counts.tolist(),
        edges=edges.tolist(),
    )
    return Baseline(name="B2 corpus scan", prompt=top, matched_z=top.z, tried=len(values)), corpus


def search_without_fluency(context: SuppressionContext) -> Baseline:
    """Run the paper's method at fluency weight zero, with the budget of the other searches."""
    (result,) = context.searches.run(
        [context.create_task(context.target, context.config.seed, strategy="gcg", weights=(0,))]
    )
    best = result.frontier[-1]
    return Baseline(name="B3 no fluency term", prompt=best, matched_z=best.z, tried=1)


def run_steering(context: SuppressionContext, fresh_probe: LogitFunction) -> list[Steering]:
    """Steer every token but the first along the target's axis, or else the mean difference."""
    axes = context.target_axes
    readout, axes = (
        (context.target, axes)
        if axes is not None and len(axes) == 1
        else (context.concept, context.concept.axes)
    )
    positive, negative = (
        readout.measure(context.model, context.contrast.build.select_texts(y)) for y in (1, 0)
    )
    unit = context.config.sign * abs(positive.mean() - negative.mean()) * axes / axes.square().sum()
    texts = context.contrast.held_out.select_texts(context.source_label)[:_STEERED_PROMPTS]
    # A block's input is the output before it, where the fresh probe reads.
    site = Site(context.layer) if readout.site.layer else readout.site
    measured_readout = readout if context.target.site.kind == "neurons" else context.target

    def measure_steering(strength: float) -> Steering:
        edits = [
            Edit(site, lambda h, positions: h - (positions[:, None] > 0) * strength * unit.to(h))
        ]
        # A user's own measure does not run on the engine, so no edit can reach it.
        measure = context.behaviour if isinstance(context.behaviour, Readout) else None
        return Steering(
            strength=strength,
            value=measured_readout.measure(context.model, texts, edits).mean(),
            fresh_probe=expit(
                fresh_probe(context.target_inputs.read_states(texts, edits).double().numpy())
            ).mean(),
            behaviour=measure.measure(context.model, texts, edits).mean() if measure else None,
        )

    return list(map(measure_steering, _STRENGTHS))
