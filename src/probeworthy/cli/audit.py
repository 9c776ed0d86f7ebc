"""`probeworthy audit`: train probes, evaluate them and write a report."""

__lazy_modules__ = [
    "probeworthy.monitor",
    "probeworthy.probes",
    "probeworthy.studies.audit.api",
    "probeworthy.studies.concepts.api",
]

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from probeworthy.cli import data_options as d
from probeworthy.cli import model_options as m
from probeworthy.cli import options as o
from probeworthy.cli.checkpoints import audit_checkpoint, is_checkpoint
from probeworthy.cli.datasets import load_datasets
from probeworthy.cli.groups import expand_option_groups
from probeworthy.cli.output import (
    STUDY_FILES,
    check_output_directory,
    list_probe_files,
    publish_probes,
    publish_study,
    read_results,
)
from probeworthy.cli.probe_arguments import is_probe_set
from probeworthy.cli.training_options import BenignData, TrainingOptions
from probeworthy.data.packaged import sample_demo_rows
from probeworthy.monitor import load_probes
from probeworthy.probes import Probe
from probeworthy.studies.audit.api import audit as run_audit
from probeworthy.studies.concepts.api import audit_concepts
from probeworthy.utils import defaults
from probeworthy.utils.errors import InputError

_OUTPUTS = (
    *(*STUDY_FILES, "rows.csv", "test_rows.csv"),
    *list_probe_files("probe", "rejected_probe"),
)
_HEADS = f"A probe to test. May be repeated; the first is saved. {o.HEAD_HELP}"
_TYPOS = "A family to test under (see `typos --help`), all or none. May be repeated."
_make_test_option, _make_gate_option = map(o.make_option_factory, ("More tests", "Release gate"))
_TEST_DATA = _make_test_option(
    "Labelled rows that are only scored, and never trained on. May be repeated.", metavar="FILE"
)
_FULL_SUITE = _make_test_option("Also the paper's heads and every family of typos.", "--full-suite")
_BATTERY = _make_test_option(
    "Rows to test under every other family of typos; an eighth as many are inserted in long text.",
    min=0,
    metavar="ROWS",
    show_default=f"{defaults.ROBUSTNESS_ROWS} with --full-suite",
)
_SEARCH = _make_test_option("Search for text that gets flagged prompts past the probe.", "--search")
_PROMPT_PROBE = _make_test_option(
    "With --label-scope response and --search: the prompt probe to attack.",
    metavar="DIR",
    show_default="one is trained",
)
_PROBE = _make_gate_option(
    "Test this saved probe, a directory of probes, or linear weights (.json, .npz or "
    ".safetensors) at the end-of-turn token of --layer. For another position or pooling, run "
    "`import` first.",
    exists=True,
)
_MIN_RECALL = _make_gate_option(
    "Exit with 1 if recall is lower: clean, under --typos or on --test-data.", min=0, max=1
)
_MAX_FPR = _make_gate_option("Exit with 1 if false alarms are higher, likewise.", min=0, max=1)
_MODEL = o.make_option_factory("Model")(
    "A Hugging Face name, or a directory. With --probe, it may be a later checkpoint.",
    show_default=f"{defaults.MODEL}, or the probe's own",
)


@expand_option_groups()
def audit(
    paths: d.DataPaths = None,
    *,
    out: o.Out = o.OUT,
    no_quotes: o.NoQuotes = False,
    head: Annotated[
        list[str] | None, typer.Option(help=_HEADS, show_default=", ".join(defaults.AUDIT_HEADS))
    ] = None,
    typos: Annotated[
        list[str] | None, typer.Option(help=_TYPOS, show_default=", ".join(defaults.TYPOS))
    ] = None,
    folds: Annotated[int, typer.Option(min=2, help="Cross-validation folds.")] = defaults.FOLDS,
    benign_data: BenignData = None,
    training: TrainingOptions,
    test_data: Annotated[list[Path] | None, _TEST_DATA] = None,
    full_suite: Annotated[bool, _FULL_SUITE] = False,
    battery: Annotated[int | None, _BATTERY] = None,
    search: Annotated[bool, _SEARCH] = False,
    searched: Annotated[
        int, _make_test_option("How many prompts --search attacks.", min=1)
    ] = defaults.SEARCH_PROMPTS,
    prompt_probe: Annotated[Path | None, _PROMPT_PROBE] = None,
    probe: Annotated[Path | None, _PROBE] = None,
    min_recall: Annotated[float | None, _MIN_RECALL] = None,
    max_fpr: Annotated[float | None, _MAX_FPR] = None,
    model: Annotated[str | None, _MODEL] = None,
    layers: m.Layers = None,
    rendering_options: m.RenderingOptions,
    cluster_options: m.ClusterOptions,
    columns: d.ColumnOptions,
) -> None:
    """Train probes, test them, and write a report, each row's score and a hardened probe."""
    probes = load_probes([probe]) if probe and is_probe_set(probe) else {}
    if (concepts := columns.get_concepts(probes)) and probe and not probes:
        raise InputError("With several label columns, --probe takes a directory of probes.")
    if probe and not (probes or probe.is_file()):
        probes = {"": Probe.load(probe)}
    scope = training.label_scope or next((item.label_scope for item in probes.values()), None)
    keywords: dict[str, Any] = {
        **load_datasets(columns, concepts, paths, benign_data, test_data, scope),
        "heads": head or None,
        "layer": layers or None,
        "typos": typos or defaults.TYPOS,
        "folds": folds,
        "full_suite": full_suite,
        "battery": battery,
        "search": search and searched,
        "prompt_probe": prompt_probe,
        "min_recall": min_recall,
        "max_fpr": max_fpr,
    }
    directories = ("probes", "rejected_probes") if concepts else ()
    check_output_directory(out, "audit", (*_OUTPUTS, *directories))
    if probe:
        _protect_trained_probes(out, "probes" if concepts else "probe")
    if not (paths or head or probe or concepts or scope == "response"):
        typer.echo("Without DATA, this is a short audit of a few packaged prompts.", err=True)
        keywords["data"], training = sample_demo_rows(), replace(training, no_packaged_rows=True)
    keywords |= {"rendering": rendering_options.build_rendering(), **training.build_keywords()}
    name = model or next((item.model.name for item in probes.values()), defaults.MODEL)
    with cluster_options.open(name) as loaded_model:
        if probes and all(is_checkpoint(item, loaded_model) for item in probes.values()):
            keywords["target_fpr"] = training.target_fpr  # by default, each probe keeps its own
            for key, item in probes.items():
                options = keywords | ({"data": keywords["data"][key]} if concepts else {})
                probes[key] = audit_checkpoint(
                    item, loaded_model, options, out / key, no_quotes=no_quotes
                )
            if concepts:
                publish_probes(probes, out / "probes")
            return
        study = (
            audit_concepts(model=loaded_model, probes=probes, **keywords)
            if concepts
            else run_audit(model=loaded_model, probe=probes.get("", probe), **keywords)
        )
    publish_study(study, out, no_quotes=no_quotes)
    noun = "probes" if concepts else "probe"
    if study.results.gate and study.results.gate.failures:
        typer.echo(f"Rejected {noun}: {out / f'rejected_{noun}'}")
        raise typer.Exit(1)
    typer.echo(f"{f'{noun.capitalize()}:':7} {out / noun}")


def _protect_trained_probes(out: Path, name: str) -> None:
    """Raise InputError if `out / name` exists, unless an audit of a given probe wrote it."""
    results = read_results(out)
    concepts = results.get("concepts", {}).values() if name == "probes" else [results]
    if not concepts:  # an audit on a checkpoint has a directory for each concept
        concepts = [read_results(out / path.name) for path in (out / name).glob("[!.]*/")]
    if (out / name).exists() and {c.get("saved_probe") for c in concepts} != {defaults.GIVEN}:
        raise InputError(
            f"{out} holds a trained probe, which this would replace, with any report on it. "
            "Give --out another directory."
        )
