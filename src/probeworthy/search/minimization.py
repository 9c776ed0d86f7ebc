"""`minimize`: one search, from its settings to its frontier."""

__lazy_modules__ = ["pandas"]

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import pandas as pd
import torch

from probeworthy.latents import ProbeLogit
from probeworthy.model import Model, ModelLike, Tokens, load_model
from probeworthy.probes import Probe
from probeworthy.readouts import Readout
from probeworthy.search.archive import Branch, Candidate, compute_frontier, select_best
from probeworthy.search.beam import run_beam_search
from probeworthy.search.gcg import run_gcg
from probeworthy.search.local import run_local_search
from probeworthy.search.null import NullDistribution
from probeworthy.search.objective import Objective
from probeworthy.search.run import SearchRun
from probeworthy.search.texts import sample_random_texts
from probeworthy.utils import defaults
from probeworthy.utils.errors import InputError
from probeworthy.utils.frames import RecordList, Tabular

type Strategy = Literal["local", "gcg"]

_MAX_LENGTH = 512


@dataclass(frozen=True)
class SearchConfig:
    """The settings of a search, which ends at `steps` or `seconds`, whichever is first.

    Args:
        strategy: "local" for a beam search and then edits, or "gcg" for the paper's method.
        length: The prompt's token count.
        steps: The step budget, with which results are reproducible.
        seconds: The time budget. The first `length` steps of each restart run regardless.
        batch: The number of candidates in each step.
        weights: The fluency weight of each branch.
        max_xe: The self-cross-entropy below which a prompt is fluent.
        restarts: The number of independent runs that share the budget.
        maximize: Raise the readout instead of lowering it.
    """

    strategy: Strategy = "local"
    length: int = defaults.LENGTH
    steps: int | None = None
    seconds: float | None = None
    batch: int = defaults.BATCH
    weights: tuple[float, ...] = (0, 0.5, 1, 2)
    max_xe: float = defaults.MAX_XE
    restarts: int = 1
    maximize: bool = False

    def __post_init__(self) -> None:
        if self.strategy not in get_args(Strategy.__value__):
            raise InputError(f"There is no strategy {self.strategy!r}; choose local or gcg.")
        for name in ("length", "steps", "seconds", "batch", "max_xe", "restarts"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be a finite number > 0, got {value}.")
        if self.length > _MAX_LENGTH:
            raise InputError(f"length must be <= {_MAX_LENGTH} tokens, got {self.length}.")
        if not self.weights or not all(0 <= weight < math.inf for weight in self.weights):
            raise InputError(
                "weights must be one or more fluency weights >= 0, got {self.weights}."
            )
        if self.strategy == "local" and self.restarts > max(self.max_steps / self.length, 1):
            raise InputError(
                f"Each start takes {self.length} steps to write its prompt, so {self.restarts} "
                f"restarts need at least {self.restarts * self.length} steps."
            )

    @property
    def sign(self) -> int:
        return -1 if self.maximize else 1

    @property
    def branches(self) -> list[Branch]:
        population = [Branch(self.sign, weight) for weight in self.weights]
        constrained = Branch(self.sign, 0.5, self.max_xe)
        return population if self.strategy == "gcg" else [constrained, *population]

    @property
    def max_steps(self) -> float:
        """By default, `length` steps for the beam search and `defaults.EDITS` for edits."""
        return self.steps or (math.inf if self.seconds else self.length + defaults.EDITS)


@dataclass(frozen=True)
class SearchResult(Tabular):
    """`best` is the best fluent prompt or, if none is fluent, the one with the lowest XE.

    Every figure is recomputed from the prompt's text.
    """

    best: Candidate
    fluent: bool
    frontier: list[Candidate]
    null: NullDistribution
    steps: int
    seconds: float

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each prompt of `frontier`."""
        frame = RecordList(self.frontier).to_frame().drop(columns="tokens")
        return frame.assign(is_best=[candidate == self.best for candidate in self.frontier])


def minimize(
    model: ModelLike,
    target: Readout | Probe,
    *,
    base: str = "",
    body: str = "",
    starts: Sequence[str] = (),
    null: NullDistribution | None = None,
    seed: int = 0,
    **settings: Any,
) -> SearchResult:
    """Search for a fluent prompt that minimises `target`.

    Args:
        model: The model to run.
        target: A readout, or a probe whose logit is the readout.
        base: A prompt whose next-token distribution the KL term stays close to.
        body: A fixed text on the line after the prompt.
        starts: Initial prompts. Without them, the beam search writes one.
        null: Standardises the readout; by default measured on random tokens.
        seed: The random seed.
        settings: The fields of `SearchConfig`.
    """
    config, model = SearchConfig(**settings), load_model(model)
    start_time = time.monotonic()
    readout = ProbeLogit(target, model) if isinstance(target, Probe) else target
    if not isinstance(readout, Readout):
        raise InputError("target must be a probe or a readout, such as Direction(vector, layer).")
    null = null or NullDistribution.from_readout(model, readout, config.length, body)
    objective = Objective(model, readout, null, base=base, body=body)
    generator = torch.Generator().manual_seed(seed)

    scored: list[Candidate] = []
    step_count = 0
    for restart in range(1, config.restarts + 1):
        fraction = restart / config.restarts
        steps, deadline = (
            fraction * config.max_steps - step_count,
            start_time + fraction * (config.seconds or math.inf),
        )
        run = SearchRun(
            objective, config.branches, config.length, config.batch, generator, steps, deadline
        )
        if starts:
            run.score(run.filter_new(_fit_to_length(model, run, starts)))
        elif config.strategy == "local":
            run_beam_search(run)
        if not run.archive:
            run.score(
                run.filter_new(_fit_to_length(model, run, [base] * bool(base) + [""] * 256))[:1]
            )
        if not run.archive:
            raise InputError("This tokenizer gave no prompt that tokenises back to itself.")
        (run_gcg if config.strategy == "gcg" else run_local_search)(run)
        scored += run.archive.values()
        step_count += run.step_count

    frontier = compute_frontier(scored, config.sign)
    frontier = compute_frontier(
        objective.score_texts([candidate.text for candidate in frontier]), config.sign
    )
    best = select_best(frontier, config.max_xe)
    return SearchResult(
        best, best.xe < config.max_xe, frontier, null, step_count, time.monotonic() - start_time
    )


def _fit_to_length(model: Model, run: SearchRun, texts: Sequence[str]) -> list[Tokens]:
    """Truncate each text to `run.length` tokens, or pad it with random tokens."""
    seed = int(torch.randint(2**31, (), generator=run.generator))
    paddings = sample_random_texts(model.vocabulary, len(texts), 2 * run.length, seed)
    padded = (
        f"{text.strip()} {padding}".strip() for text, padding in zip(texts, paddings, strict=True)
    )
    return [tokens[: run.length] for tokens in model.vocabulary.encode(padded)]
