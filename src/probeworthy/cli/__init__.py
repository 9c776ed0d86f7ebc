"""The `probeworthy` command. Commands import torch lazily, so `--help` does not load it."""

__lazy_modules__ = ["importlib.metadata"]

import io
import os
import sys
import traceback
from importlib.metadata import version
from typing import Annotated

import typer

from probeworthy.cli import (
    audit,
    cache,
    calibrate,
    compare,
    data,
    export,
    import_probe,
    reproduce,
    score,
    select_samples,
    serve,
    suppress,
    trace,
    train,
    typos,
)
from probeworthy.cli.groups import StrictCommand
from probeworthy.cli.output import scope_outputs
from probeworthy.utils.errors import InputError
from probeworthy.utils.text import sanitize_lines, sanitize_text

app = typer.Typer(
    help="Find out whether an activation probe can be trusted, fix it, and ship it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    audit.audit,
    train.train,
    calibrate.calibrate,
    score.score,
    select_samples.select_samples,
    compare.compare,
    serve.serve,
    trace.trace,
    suppress.suppress,
    reproduce.reproduce,
    data.data,
    typos.typos,
    export.export,
    cache.cache,
):
    app.command(cls=StrictCommand)(scope_outputs(command))
app.command("import", cls=StrictCommand)(scope_outputs(import_probe.import_probe))


def _show_version(requested: bool) -> None:
    if requested:
        typer.echo(f"probeworthy {version('probeworthy')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    show_version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


_EXIT_BAD_INPUT, _EXIT_CRASH = 2, 3
_EXIT_BROKEN_PIPE = 141  # the status that a shell reports after SIGPIPE


def main() -> None:
    """Run the command line. Exit status 1 is reserved for a failed gate or a regression."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every encoding has a degree sign
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app()
        finally:
            if sys.stdout:  # otherwise a failed write is raised only at interpreter exit
                sys.stdout.flush()
    except (Exception, SystemExit) as error:
        if any(isinstance(cause, BrokenPipeError) for cause in (error, error.__context__)):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(_EXIT_BROKEN_PIPE)
        # Typer aborts on any EOFError, which it treats as the end of interactive input.
        if isinstance(error, SystemExit) and not isinstance(error.__context__, typer.Abort):
            raise
        if isinstance(error, InputError | OSError):
            typer.echo(f"Error: {sanitize_text(str(error))}", err=True)
            sys.exit(_EXIT_BAD_INPUT)
        typer.echo(sanitize_lines(traceback.format_exc()), err=True)
        typer.echo("probeworthy failed unexpectedly; the traceback above says where.", err=True)
        sys.exit(_EXIT_CRASH)
