"""A command's output directory: validated and locked before the work, and written after it."""

__lazy_modules__ = [
    "probeworthy.probes",
    "probeworthy.probes.collection",
    "probeworthy.report.study",
    "probeworthy.stats",
    "probeworthy.stats.joint",
    "rich.console",
]

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import typer
from rich.console import Console

from probeworthy.cli.groups import Command
from probeworthy.cli.probe_arguments import is_probe, is_probe_set
from probeworthy.data.writing import reject_output_over_input
from probeworthy.probes import Probe
from probeworthy.probes.collection import list_other_probe_files, save_probes
from probeworthy.report.study import Study
from probeworthy.stats import Threshold
from probeworthy.stats.joint import describe_joint_fpr
from probeworthy.utils.errors import InputError
from probeworthy.utils.output_directory import OutputDirectory, open_output_directory

STUDY_FILES = ("report.html", "results.json", "comparison.json", "pair.html")

_invocation: ContextVar[tuple[ExitStack, dict[str, Any]]] = ContextVar("invocation")
"""The running command's resources and its arguments."""


def scope_outputs(command: Command) -> Command:
    """Return `command` wrapped so that `check_output_directory` holds its lock until it ends."""

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        with ExitStack() as stack, _invocation.set((stack, arguments)):
            command(**arguments)

    return run_command


def check_output_directory(
    directory: Path, command: str | None = None, outputs: Sequence[str] = STUDY_FILES
) -> None:
    """Validate `directory`, and lock it with backups enabled until the running command ends.

    Args:
        directory: It must be writable, and not in use by another run.
        command: If given, `directory` must not hold the results of another command.
        outputs: The files that may be written there, none of which may be one of the inputs.
    """
    stack, arguments = _invocation.get()
    reject_output_over_input([directory / name for name in outputs], [*_list_inputs(arguments)])
    stack.callback(_print_backup, stack.enter_context(open_output_directory(directory)))
    TemporaryFile(dir=directory).close()
    if command and (study := read_results(directory).get("study")) not in (None, command):
        raise InputError(
            f"{directory} holds the results of `probeworthy {study}`, which this would "
            "invalidate. Give --out another directory."
        )


def list_probe_files(*names: str) -> list[str]:
    """Return the files of the probe directories `names`, or of "probe", as `outputs`."""
    files = ("probe.json", "probe.safetensors", "model_card.md")
    return [f"{name}/{file}" for name in names or ["probe"] for file in files]


def publish_probes(probes: Mapping[str, Probe], directory: Path) -> None:
    """Make `probes` the only ones in `directory`, and print their joint false-alarm rate."""
    with open_output_directory(directory) as output:
        save_probes(probes, directory)
        output.remove_stale_files(list_other_probe_files(directory, probes))
    typer.echo(describe_joint_fpr([probe.threshold for probe in probes.values()]), err=True)


def publish_study(study: Study[Any], directory: Path, *, no_quotes: bool) -> None:
    """Save `study`, and print its summary and the path of its report."""
    study = study.without_quotes() if no_quotes else study
    study.save(directory)
    Console().print(study)
    typer.echo(f"Report: {directory / 'report.html'}")


def format_certificate(threshold: Threshold) -> str:
    return f"{threshold.guarantee} {threshold.shortfall or ''}".strip()


def read_results(directory: Path) -> dict[str, Any]:
    """Return the contents of results.json, or nothing if it is missing or is not a study's."""
    try:
        results = json.loads((directory / "results.json").read_bytes())
    except OSError, ValueError:
        return {}
    return results if isinstance(results, dict) else {}


def _list_inputs(arguments: dict[str, Any]) -> Iterator[Path]:
    """Yield the paths in `arguments`, except `out` and probes, which may be rewritten in place."""
    for name, argument in arguments.items():
        for value in argument if isinstance(argument, list) else [argument]:
            is_path = isinstance(value, Path) or (isinstance(value, str) and Path(value).is_file())
            if is_path and name != "out" and not is_probe(path := Path(value)):
                yield from () if is_probe_set(path) else [path]


def _print_backup(output: OutputDirectory) -> None:
    if output.backup:
        typer.echo(f"Backup: {output.backup} (the files that this run replaced)")
