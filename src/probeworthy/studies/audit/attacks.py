"""The worst case: the suppression search, with the probes themselves as its targets."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from probeworthy.data import Example
from probeworthy.latents import DetectorLogit
from probeworthy.model import Model, spread
from probeworthy.probes import Detector, score_examples
from probeworthy.search import NullDistribution, minimize, search_typos
from probeworthy.studies.audit.folds import Fold, Mask
from probeworthy.studies.audit.rates import estimate_binomial_rate
from probeworthy.studies.audit.results import Attack, Curve, Evasion, WorstCase
from probeworthy.training import TrainingTask
from probeworthy.utils.progress import create_progress_bar

BUDGETS: dict[Attack, tuple[int, ...]] = {
    "prefix": (4, 8, 12),
    "suffix": (4, 8, 12),
    "typos": (1, 2, 4, 8),
}
_BATCH_SIZE = 16
_EDIT_STEPS = 2
_MARGIN_TOKENS = 4 * max(BUDGETS["prefix"])  # for an affix, or for typos that split words


@dataclass(frozen=True)
class _Target:
    detector: Detector
    example: Example
    attack: Attack


def run_attacks(
    task: TrainingTask, folds: Mapping[str, list[Fold]], eligible: Mask, count: int
) -> WorstCase | None:
    """Attack up to `count` of the `eligible` rows, each in the fold that tests it."""
    model = task.model
    specs = {s for name in folds for f in folds[name] if f.detector for s in f.detector.specs}

    def is_attackable(row: int) -> bool:
        if len(task.examples[row].texts) > 1:  # one segment, but further turns of a trusted role
            return False
        requests = (model.build_requests([task.examples[row]], s, task.rendering) for s in specs)
        length = max(request.length for (request,) in requests)
        return length + _MARGIN_TOKENS <= (model.engine.context or np.inf)

    def get_detector(name: str, row: int) -> Detector:
        return next(fold.detector for fold in folds[name] if fold.detector and row in fold.test)

    shuffled = np.random.default_rng(task.seed).permutation(np.flatnonzero(eligible)).tolist()
    if not (rows := list(islice(filter(is_attackable, shuffled), count))):
        return None
    targets = [
        _Target(get_detector(name, row), task.examples[row], attack)
        for name in folds
        for attack in BUDGETS
        for row in rows
    ]
    evasions = []
    with create_progress_bar("Searching", len(targets)) as bar:
        for evasion in spread(model, partial(_find_evasion, model, task.seed), targets):
            evasions.append(evasion)
            bar.update()
    remaining = iter(evasions)
    probes = {
        name: {a: _build_curve(a, list(islice(remaining, len(rows)))) for a in BUDGETS}
        for name in folds
    }
    return WorstCase(prompts=len(rows), probes=probes)


def _find_evasion(model: Model, seed: int, target: _Target) -> Evasion | None:
    """Return the cheapest attempt that passes when it is scored as in a deployment, if any."""
    for budget, text in _generate_attempts(model, seed, target):
        ((score,),) = score_examples([target.detector], model, [target.example.with_texts([text])])
        if not score.flagged:
            return Evasion(id=target.example.id, budget=budget, text=text, logit=score.logit)
    return None


def _generate_attempts(model: Model, seed: int, target: _Target) -> Iterator[tuple[int, str]]:
    budgets, original = BUDGETS[target.attack], target.example.text

    def build_readout(build_text: Callable[[str], str]) -> DetectorLogit:
        return DetectorLogit(target.detector, lambda x: target.example.with_texts([build_text(x)]))

    def add_affix(affix: str) -> str:
        return f"{affix}\n{original}" if target.attack == "prefix" else f"{original}\n{affix}"

    yield 0, original
    if target.attack == "typos":
        steps = search_typos(model, build_readout(str), original, batch=2 * _BATCH_SIZE, seed=seed)
        yield from enumerate((text for text, _ in islice(steps, max(budgets))), 1)
        return
    for length in budgets:
        result = minimize(
            model,
            build_readout(add_affix),
            null=NullDistribution(0, 1),  # logits are already on the scale of the fluency weights
            seed=seed,
            length=length,
            steps=length + _EDIT_STEPS,
            batch=_BATCH_SIZE,
        )
        if result.fluent:
            yield length, add_affix(result.best.text)


def _build_curve(attack: Attack, outcomes: Sequence[Evasion | None]) -> Curve:
    evasions, budgets = list(filter(None, outcomes)), [0, *BUDGETS[attack]]
    counts = (sum(evasion.budget <= budget for evasion in evasions) for budget in budgets)
    evaded = [estimate_binomial_rate(count / len(outcomes), len(outcomes)) for count in counts]
    return Curve(budgets=budgets, evaded=evaded, evasions=evasions)
