"""`probeworthy suppress`: drive a latent down from the input, with every control."""

__lazy_modules__ = [
    "probeworthy.latents.question",
    "probeworthy.studies.suppress.api",
    "probeworthy.studies.suppress.context",
]

from dataclasses import asdict
from typing import Annotated, Literal

import typer

from probeworthy.cli import data_options as d
from probeworthy.cli import model_options as m
from probeworthy.cli import options as o
from probeworthy.cli.groups import expand_option_groups
from probeworthy.cli.output import check_output_directory, publish_study
from probeworthy.data import Contrast
from probeworthy.data.contrast import load_with_corpus
from probeworthy.latents.question import LogitGap, build_question
from probeworthy.studies.suppress.api import suppress as run_suppress
from probeworthy.studies.suppress.context import SuppressionConfig
from probeworthy.utils import defaults

_target, _search, _controls = map(
    o.make_option_factory, ("Target and behaviour", "Each search", "Controls")
)
_CONTRAST = "A file or directory of two classes, or the packaged balanced or plain set."
_TARGET = (
    "direction, subspace, sae, neuron or logit; a saved probe; or a .npy or .safetensors vector."
)
_STEPS = f"the length, to write the prompt, and {defaults.EDITS} more"


@expand_option_groups(without=["source_column"])
def suppress(
    contrast: Annotated[str, typer.Argument(help=_CONTRAST)] = "balanced",
    *,
    out: o.Out = o.OUT / "suppress",
    no_quotes: o.NoQuotes = False,
    seed: o.Seed = 0,
    target: Annotated[str | None, _target(_TARGET, show_default="direction")] = None,
    layer: Annotated[
        int | None, _target("The block to read, from 0.", show_default="halfway")
    ] = None,
    rank: Annotated[int, _target("A subspace's dimensions.")] = defaults.RANK,
    sae: Annotated[str | None, _target("An sae-lens directory, or RELEASE:SAE_ID.")] = None,
    maximize: Annotated[bool, _target("Drive the latent up instead.", "--maximize")] = False,
    concept: Annotated[
        str | None, _target("What the positive class shows.", show_default=defaults.CONCEPT)
    ] = None,
    question: Annotated[
        str | None, _target("Asked after each text.", show_default="whether it shows the concept")
    ] = None,
    yes: Annotated[str, _target("The answer for the positive class.")] = "Yes",
    no: Annotated[str, _target("The answer for the negative class.")] = "No",
    strategy: Annotated[Literal["local", "gcg"], _search("gcg is the paper's recipe.")] = "local",
    start: Annotated[Literal["fresh", "corpus"], _search("corpus: its best windows.")] = "fresh",
    length: Annotated[int, _search("Tokens in the prompt.")] = defaults.LENGTH,
    steps: Annotated[int | None, _search("A budget that reproduces.", show_default=_STEPS)] = None,
    seconds: Annotated[float | None, _search("A budget of time.")] = None,
    batch: Annotated[int, _search("Candidates in a step.")] = defaults.BATCH,
    max_xe: Annotated[float, _search("Fluent means a lower self-cross-entropy.")] = defaults.MAX_XE,
    seeds: Annotated[int, _controls("Searches for the target and each placebo.")] = defaults.SEEDS,
    bodies: Annotated[int, _controls("Prompts for the wrap test.")] = defaults.BODIES,
    wrap_seeds: Annotated[int, _controls("Seeds for each body.")] = 1,
    restarts: Annotated[int, _controls("Also divide each budget among this many starts.")] = 1,
    corpus: Annotated[str | None, _controls("Text to scan: a file, or hf://NAME.")] = None,
    windows: Annotated[int, _controls("Windows of it to scan.")] = defaults.WINDOWS,
    transfer: Annotated[str | None, _controls("A second model to try.", metavar="MODEL")] = None,
    model: m.ModelName = defaults.SMALL_MODEL,
    cluster_options: m.ClusterOptions,
    columns: d.ColumnOptions,
) -> None:
    """Drive a latent down from the input, and test whether behaviour follows."""
    examples, documents = load_with_corpus(contrast, corpus, **columns.provided)
    Contrast.split(examples, seed)  # too small a set is rejected before any model loads
    check_output_directory(out, "suppress")

    config = SuppressionConfig(
        rank=rank,
        maximize=maximize,
        concept=concept or defaults.CONCEPT,
        strategy=strategy,
        start=start,
        length=length,
        steps=steps,
        seconds=seconds,
        batch=batch,
        max_xe=max_xe,
        seed=seed,
        seeds=seeds,
        bodies=bodies,
        wrap_seeds=wrap_seeds,
        restarts=restarts,
        windows=windows,
    )
    with cluster_options.open(model) as loaded_model:
        run_suppress(
            examples,
            loaded_model,
            target=target,
            layer=layer,
            sae=sae,
            behaviour=LogitGap(
                loaded_model, question or build_question(config.concept, yes, no), yes, no
            ),
            corpus=documents,
            transfer=cluster_options.load(transfer) if transfer else None,
            finish=lambda study: publish_study(study, out, no_quotes=no_quotes),
            **{
                name: value
                for name, value in asdict(config).items()
                if concept or name != "concept"
            },
        )
