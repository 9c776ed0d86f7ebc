"""`probeworthy cache`: show or clear what runs have stored."""

from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from probeworthy.utils.cache import get_cache_root, list_cache_entries
from probeworthy.utils.errors import InputError
from probeworthy.utils.text import sanitize_text


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete what is listed.")] = False,
    model: Annotated[str | None, typer.Option(help="Only this model's files.")] = None,
) -> None:
    """Show or clear stored activations, and the scores and searches of interrupted runs."""
    entries = list(list_cache_entries())
    if model is not None:
        names = (model, str(Path(model).expanduser().resolve()))
        entries = [entry for entry in entries if entry.model in names]
        if not entries:
            raise InputError(f"Nothing is stored for {model!r}; `probeworthy cache` lists all.")
    for entry in entries:
        layers = f"layers {', '.join(map(str, entry.layers))}" if entry.layers else ""
        details = "; ".join(filter(None, [entry.kind, entry.configuration, layers]))
        typer.echo(
            sanitize_text(f"{decimal(sum(entry.sizes.values())):>10}  {entry.model} ({details})")
        )
        if clear:
            entry.clear()
    total = decimal(sum(size for entry in entries for size in entry.sizes.values()))
    typer.echo(f"{total:>10}  {'cleared from' if clear else 'in'} {get_cache_root()}")
