"""Checks that only some studies have: causation, collateral, subspace ranks and transfer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median_low

from probeworthy.latents import (
    Direction,
    LogitGap,
    SaeFeature,
    Subspace,
    Unit,
    last_states,
    run_ablation,
)
from probeworthy.model import Model, Site
from probeworthy.search import Candidate, NullDistribution
from probeworthy.stats import estimate_mean
from probeworthy.studies.suppress.context import SuppressionContext
from probeworthy.studies.suppress.results import Causal, Collateral, Transfer, Trial
from probeworthy.studies.suppress.targets import CONSTRUCTIONS

CAUSAL_Z = 2
RANKS = (1, 2, 4, 8)
_ABLATED_PROMPTS = 24


def validate_unit(context: SuppressionContext) -> Causal | None:
    """Test whether ablating the unit lowers the concept halfway between its layer and the last."""
    if not isinstance(context.target, Unit):
        return None
    build, layer = context.contrast.build, (context.target.site.layer + context.model.layers) // 2
    later = Direction.fit(last_states(context.model, build.texts, Site(layer)), build.labels, layer)
    texts = context.contrast.held_out.select_texts(1)[:_ABLATED_PROMPTS]
    ablation = run_ablation(context.model, context.target, later, texts, seed=context.config.seed)
    return Causal(
        later_layer=layer,
        ablation=ablation,
        validated=ablation.effect < 0 and ablation.z <= -CAUSAL_Z,
    )


def count_collateral(context: SuppressionContext, best: Candidate) -> Collateral | None:
    """Count features that change by over a tenth of the target's maximum on the two prompts."""
    if not isinstance(target := context.target, SaeFeature):
        return None
    maxima = target.sae.compute_max_activations(
        context.model, [context.base, best.text, context.windows[0]]
    )
    moved = (maxima[1:] - maxima[0]).abs() > maxima[:2, target.index].max() / 10
    moved[:, target.index] = False
    optimised, natural = moved.sum(1).tolist()
    return Collateral(features=maxima.shape[1], moved=optimised, moved_by_natural_text=natural)


def sweep_ranks(context: SuppressionContext) -> dict[int, Candidate]:
    if context.kind != "subspace":
        return {}
    build = context.contrast.build
    states = context.target_inputs.read_states(build.texts)
    ranks = [rank for rank in RANKS if rank < min(states.shape) - 1]
    targets = (Subspace.fit(states, build.labels, context.layer, rank) for rank in ranks)
    results = context.searches.run(
        [context.create_task(target, context.config.seed) for target in targets]
    )
    return {rank: result.best for rank, result in zip(ranks, results, strict=True)}


def prepare_transfer(
    context: SuppressionContext, second_model: Model
) -> Callable[[Sequence[Trial], Sequence[Trial]], Transfer]:
    """Fit the same construction at the same relative depth; for an SAE, the mean difference."""
    layer = min(
        round(context.layer / context.model.layers * second_model.layers), second_model.layers - 1
    )
    if isinstance(context.target, LogitGap):
        readout = context.target.copy_for_model(second_model)
    else:
        prepare_factory = CONSTRUCTIONS["direction" if context.kind == "sae" else context.kind]
        inputs = replace(context.target_inputs, model=second_model, layer=layer)
        readout = prepare_factory(inputs).fit(inputs.split.labels)
    positive_deviation = float(
        readout.measure(second_model, context.contrast.build.select_texts(1)).std(ddof=1)
    )

    def measure_transfer(
        target_trials: Sequence[Trial], placebo_trials: Sequence[Trial]
    ) -> Transfer:
        texts = [trial.prompt.text for trial in (*target_trials, *placebo_trials)]
        length = median_low(map(len, second_model.vocabulary.encode(texts)))
        null = NullDistribution.from_readout(
            second_model, readout, length, positive_deviation=positive_deviation
        )
        z = list(map(null.compute_z, readout.measure(second_model, texts).tolist()))
        return Transfer(
            model=second_model.name,
            readout=readout.description,
            each_z=z[: len(target_trials)],
            z=estimate_mean(z[: len(target_trials)]),
            placebo_z=estimate_mean(z[len(target_trials) :]),
        )

    return measure_transfer
