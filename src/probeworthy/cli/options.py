"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from probeworthy.probes.heads.registry import ARCHITECTURES
from probeworthy.utils.defaults import HARDENED

OUT = Path("probeworthy-out")
HEAD_HELP = "\n\n".join(
    [
        f"All but {HARDENED} and committee take +augment, +fork or both.",
        f"{HARDENED}: the best of a few defences",
        *(f"{name}: {head.description}" for name, head in ARCHITECTURES.items()),
    ]
)

ProbeDirectory = Annotated[
    Path, typer.Argument(metavar="PROBE", help="A probe's directory, or a directory of probes.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds every random choice.")]
Out = Annotated[Path, typer.Option(file_okay=False, metavar="DIR", help="Where to write.")]
NoQuotes = Annotated[
    bool,
    typer.Option("--no-quotes", help="Quote no prompt in the report, the results or the terminal."),
]
TrustedRoles = Annotated[
    list[str] | None,
    typer.Option(
        "--trusted-role",
        metavar="ROLE",
        help="Score no turn of this role: system, user, assistant or tool. May be repeated.",
    ),
]
Judge = Annotated[
    str | None,
    typer.Option(
        help="A model that compares the answers to clean and typo'd prompts.",
        metavar="MODEL",
        rich_help_panel="Behaviour",
    ),
]
JudgeUrl = Annotated[
    str | None,
    typer.Option(
        help="Send prompts and answers to the judge at this OpenAI-compatible address.",
        rich_help_panel="Behaviour",
    ),
]


def make_option_factory(heading: str) -> Any:
    """Return a factory of options that `--help` lists under `heading`."""
    return lambda text, *names, **keywords: typer.Option(
        *names, help=text, rich_help_panel=heading, **keywords
    )
