"""The `trace` and `trace_pair` functions, and their results with a report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
from rich.console import Group

from probeworthy.data import (
    LONG_PROMPTS,
    Data,
    Prompt,
    as_examples,
    find_first_duplicates,
    load_data,
)
from probeworthy.model import ModelLike, Rendering, load_model
from probeworthy.report.page import embed_page
from probeworthy.report.study import Study
from probeworthy.studies.trace import EndpointJudge, HeatMap, Judge, LocalJudge, Results
from probeworthy.studies.trace.invariance import check_invariance
from probeworthy.studies.trace.pair import compare_prompts
from probeworthy.studies.trace.protocol import (
    find_first_swap,
    get_default_layers,
    resolve_fork_renderings,
    run_trace,
)
from probeworthy.studies.trace.report import (
    render_pair_page,
    render_trace_page,
    render_trace_summary,
)
from probeworthy.studies.trace.results import Settings
from probeworthy.utils import defaults
from probeworthy.utils.errors import InputError
from probeworthy.utils.files import write_atomically

__all__ = ["EndpointJudge", "PairTrace", "Trace", "trace", "trace_pair"]


@dataclass(frozen=True, repr=False)
class Trace(Study[Results]):
    """A trace's results. It displays as its report."""

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each kind of typo, layer and distance in tokens from the typo."""
        return pd.DataFrame(
            {
                "typo": name,
                "layer": layer,
                "distance": distance,
                "on_site_degrees": decay.on_site_degrees[layer],
                "relative_decay": value,
                "relative_size": decay.relative_size[layer][distance],
            }
            for name, decay in self.results.decay.items()
            for layer, curve in decay.relative_decay.items()
            for distance, value in enumerate(curve)
        )

    def __rich__(self) -> Group:
        return render_trace_summary(self.results)

    def _render_page(self) -> str:
        return render_trace_page(self.results)

    def _get_headline(self) -> str:
        return self.results.headline


@dataclass(frozen=True, repr=False)
class PairTrace:
    """How far apart two texts are, at each layer and token. It displays as a heat map."""

    results: HeatMap

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each layer and token, with the angle between the two states."""
        heat_map = self.results
        return pd.DataFrame(
            {
                "layer": layer,
                "token_index": index,
                "clean": heat_map.clean[index],
                "typed": heat_map.typed[index],
                "changed": index in heat_map.changed,
                "degrees": degrees,
            }
            for layer, row in enumerate(heat_map.degrees)
            for index, degrees in enumerate(row)
        )

    def save(self, file: str | Path) -> None:
        """Write the heat map as HTML.

        Args:
            file: The path to write.
        """
        with write_atomically(Path(file)) as temporary_path:
            temporary_path.write_text(render_pair_page(self.results), encoding="utf-8")

    def _repr_html_(self) -> str:
        return embed_page(render_pair_page(self.results))


def trace(
    data: Data | None = None,
    model: ModelLike | None = None,
    *,
    layer: int | Sequence[int] | None = None,
    prompts: int = defaults.TRACE_PROMPTS,
    rendering: Rendering | None = None,
    judge: Judge | ModelLike | None = None,
    judged: int = defaults.JUDGE_PROMPTS,
    answer_tokens: int = defaults.ANSWER_TOKENS,
    seed: int = 0,
) -> Trace:
    """Measure how typos change the model's states, at the typo and after it.

    Args:
        data: Prompts, with or without labels; by default the packaged long prompts.
        model: The model to study; by default `defaults.SMALL_MODEL`.
        layer: The blocks to read; by default four depths.
        prompts: The maximum number of distinct rows to sample from `data`.
        rendering: The system prompt, tools and fork around each prompt.
        judge: A model or an `EndpointJudge` that compares answers with and without typos.
        judged: The number of prompts whose answers are judged.
        answer_tokens: The maximum token count of an answer.
        seed: Seeds the sample of rows and the typos.
    """
    rows = load_data(
        LONG_PROMPTS if data is None else data, labels="ignored" if judge is None else "optional"
    )
    examples = [rows[row] for row in sorted(set(find_first_duplicates(rows)))]
    Random(seed).shuffle(examples)
    if min(len(examples), prompts, judged) < 2 or answer_tokens < 1:
        raise InputError(
            "A trace needs at least 2 different prompts, prompts >= 2, judged >= 2 and "
            f"answer_tokens >= 1; got {len(examples)}, {prompts}, {judged} and {answer_tokens}."
        )
    examples, model, rendering = (
        examples[:prompts],
        load_model(defaults.SMALL_MODEL if model is None else model),
        rendering or Rendering(),
    )
    layers = get_default_layers(model) if layer is None else sorted(set(np.ravel(layer).tolist()))
    if not layers:
        raise InputError("A trace needs at least one layer.")
    renderings = resolve_fork_renderings(model, rendering)
    for fork_rendering in renderings.values():
        model.check(model.chat.render(examples, fork_rendering), layers)
    find_first_swap(model, examples, renderings, seed)  # raises before the judge runs

    invariance = None
    if judge is not None:
        invariance = check_invariance(
            model,
            examples[:judged],
            judge if isinstance(judge, Judge) else LocalJudge(load_model(judge)),
            rendering=replace(rendering, fork=None),
            layer=layers[-1],
            answer_tokens=answer_tokens,
            seed=seed,
        )
    settings = Settings(
        model=model.name,
        device=str(model.module.device),
        dtype=model.dtype,
        layers=layers,
        rendering=rendering,
        rows=len(rows),
        prompts=len(examples),
        seed=seed,
    )
    return Trace(run_trace(model, examples, settings, invariance))


def trace_pair(
    clean: Prompt,
    typed: Prompt,
    model: ModelLike | None = None,
    *,
    rendering: Rendering | None = None,
) -> PairTrace:
    """Compare two texts or conversations at each token and layer.

    Args:
        clean: The original prompt.
        typed: The prompt with typos.
        model: The model to study; by default `defaults.SMALL_MODEL`.
        rendering: The system prompt, tools and fork around both prompts.
    """
    first, second = as_examples([clean, typed])
    return PairTrace(
        compare_prompts(
            load_model(defaults.SMALL_MODEL if model is None else model),
            first,
            second,
            rendering or Rendering(),
        )
    )
