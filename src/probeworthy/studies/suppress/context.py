"""The inputs that all parts of the study share: the target, its placebos and its searches."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal

import numpy as np
from torch import Tensor

from probeworthy.data import Contrast
from probeworthy.latents import Direction, Readout, Sae, SaeFeature
from probeworthy.model import LOGITS, Model
from probeworthy.readouts.behaviour import Measure, measure_behaviour
from probeworthy.readouts.spec_latent import SpecLatent
from probeworthy.search import (
    NullDistribution,
    Objective,
    SearchConfig,
    SearchRunner,
    SearchTask,
    append_body,
    sample_corpus_windows,
    sample_null_texts,
    sample_random_texts,
)
from probeworthy.stats import Floats
from probeworthy.studies.suppress.evaluator import CachedReadoutEvaluator
from probeworthy.studies.suppress.targets import CONSTRUCTIONS, TargetInputs
from probeworthy.utils import defaults
from probeworthy.utils.errors import InputError

type Placebo = Literal["shuffled", "random"]

_RANDOM_ANCHORS = 24
_CORPUS_STARTS = 8


@dataclass(frozen=True)
class SuppressionConfig(SearchConfig):
    """The study's settings, in addition to those of each search.

    Args:
        seed: The first seed, which also splits the contrast set.
        seeds: The number of searches for the target and for each placebo.
        bodies: The number of prompts in the wrap test.
        wrap_seeds: The number of seeds for each of those prompts.
        windows: The number of corpus windows to scan.
        rank: The dimension of a subspace target.
        start: "fresh", or "corpus" to start from the best corpus windows.
        concept: What the positive class shows.
        restarts: If above 1, adds an arm whose budget is divided among this many restarts.
    """

    seed: int = 0
    seeds: int = defaults.SEEDS
    bodies: int = defaults.BODIES
    wrap_seeds: int = 1
    windows: int = defaults.WINDOWS
    rank: int = defaults.RANK
    start: Literal["fresh", "corpus"] = "fresh"
    concept: str = defaults.CONCEPT

    def __post_init__(self) -> None:
        super().__post_init__()
        minimums = {"seed": 0, "seeds": 1, "bodies": 0, "wrap_seeds": 1, "windows": 2, "rank": 1}
        for name, minimum in minimums.items():
            if getattr(self, name) < minimum:
                raise InputError(f"{name} must be >= {minimum}, got {getattr(self, name)}.")
        if self.start not in ("fresh", "corpus"):
            raise InputError(f"start must be fresh or corpus, not {self.start!r}.")

    @property
    def seed_range(self) -> range:
        return range(self.seed, self.seed + self.seeds)


class SuppressionContext:
    """Targets, base prompts and searches depend only on the contrast set's build split."""

    def __init__(
        self,
        model: Model,
        contrast: Contrast,
        target: str | Readout,
        behaviour: Measure,
        corpus: Sequence[str],
        config: SuppressionConfig,
        *,
        layer: int | None = None,
        sae: Sae | None = None,
    ) -> None:
        self.model, self.contrast, self.behaviour, self.config = model, contrast, behaviour, config
        sae = target.sae if isinstance(target, SaeFeature) else sae
        self.layer = _resolve_layer(model, target, layer, sae)
        self.windows = sample_corpus_windows(
            model.vocabulary, corpus, config.windows, config.length, config.seed
        )
        self.random_texts = sample_random_texts(
            model.vocabulary, _RANDOM_ANCHORS, config.length, seed=1
        )
        reference = target if isinstance(target, SpecLatent) else None
        self.target_inputs = TargetInputs(
            model, contrast.build, self.layer, config.rank, sae, reference
        )
        self.kind = target if isinstance(target, str) else "sae" if sae else "direction"
        self._factory = CONSTRUCTIONS[self.kind](self.target_inputs)
        labels = contrast.build.labels
        self.target = self._factory.fit(labels) if isinstance(target, str) else target
        self.source_label = 0 if config.maximize else 1
        """The class that the latent is moved away from."""
        self._evaluate = CachedReadoutEvaluator(model)
        self.null = self.measure_null(self.target)
        self.searches = SearchRunner(model)

    @cached_property
    def concept(self) -> Direction:
        """The mean difference at the study's layer, whatever the target."""
        build, inputs = self.contrast.build, self.target_inputs
        states = inputs.read_states(build.texts)
        return Direction.fit(states, build.labels, inputs.spec, rendering=inputs.rendering)

    @property
    def target_axes(self) -> Tensor | None:
        """The target's axes, if it has any in the residual stream."""
        return None if self.target.site.kind == "neurons" else self.target.axes

    @cached_property
    def base(self) -> str:
        """The median prompt of the source class, among those on which the target is active."""
        texts = self.contrast.build.select_texts(self.source_label)
        values = self._evaluate(self.target, texts)
        order = [row for row in values.argsort() if values[row] != self.target.floor] or [0]
        return texts[int(order[len(order) // 2])]

    @cached_property
    def objective(self) -> Objective:
        """Scores any text as the target's searches do."""
        return Objective(self.model, self.target, self.null, base=self.base)

    def measure_behaviour(self, texts: Sequence[str]) -> Floats:
        return measure_behaviour(self.model, self.behaviour, texts)

    def create_placebo(self, kind: Placebo, seed: int) -> Readout:
        """Return a target of the same construction that carries no information on the concept."""
        rng = np.random.default_rng(seed)
        if kind == "random":
            return self._factory.sample(rng)
        return self._factory.fit(rng.permutation(self.contrast.build.labels))

    def measure_null(
        self, readout: Readout, length: int | None = None, body: str = ""
    ) -> NullDistribution:
        # A prefix moves a body's last token little, which does not make the latent sparse.
        positives = [] if body and readout.floor is None else self.contrast.build.select_texts(1)
        positive_deviation = (
            float(self._evaluate(readout, positives).std(ddof=1)) if positives else 0
        )
        texts = sample_null_texts(self.model, length or self.config.length, body)
        return NullDistribution.fit(self._evaluate(readout, texts), readout, positive_deviation)

    def create_task(
        self, readout: Readout, seed: int, body: str = "", **changes: Any
    ) -> SearchTask:
        """Return a search with the configured budget, which is the same for target and placebos."""
        settings = {field.name: getattr(self.config, field.name) for field in fields(SearchConfig)}
        settings |= {"restarts": 1} | changes
        starts = []
        if self.config.start == "corpus":
            values = self._evaluate(readout, [append_body(text, body) for text in self.windows])
            starts = [
                self.windows[i] for i in (self.config.sign * values).argsort()[:_CORPUS_STARTS]
            ]
        is_main_search = readout is self.target and not body
        null = self.null if is_main_search else self.measure_null(readout, body=body)
        config = SearchConfig(**settings)
        return SearchTask(readout, config, null, seed, body or self.base, body, starts)


def _resolve_layer(
    model: Model, target: str | Readout, requested: int | None, sae: Sae | None
) -> int:
    """Return the block at whose output probes, placebos and steering work."""
    site = sae.site if sae else LOGITS if isinstance(target, str) else target.site
    if site == LOGITS:
        return model.layers // 2 if requested is None else requested
    if requested not in (None, site.layer):
        raise InputError(
            f"The target is read at layer {site.layer}, so --layer cannot be {requested}."
        )
    return max(site.layer - (site.kind == "input"), 0)
