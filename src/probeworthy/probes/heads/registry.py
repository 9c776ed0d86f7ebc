"""The heads by name. This module imports no torch, so that `--help` can list them at once."""

from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any, NamedTuple

from probeworthy.utils.errors import InputError

ENTRY_POINT_GROUP = "probeworthy.heads"


class Architecture(NamedTuple):
    """A head under a name.

    Args:
        definition: A subclass of `Head`, or "module:Class" within `probeworthy.probes.heads`.
        tokens: How many of a turn's last tokens it reads, or None for all.
        description: A phrase for `--help` and the report.
    """

    definition: str | type
    tokens: int | None
    description: str

    @property
    def head(self) -> Any:
        if isinstance(self.definition, str):
            return resolve_name(f"probeworthy.probes.heads.{self.definition}")
        return self.definition


ARCHITECTURES = {
    "linear": Architecture("linear:Linear", 1, "linear, at the last token"),
    "mlp": Architecture("mlp:Mlp", 1, "MLP, at the last token"),
    "mean16": Architecture("linear:Linear", 16, "linear, on the mean of the last 16 tokens"),
    "mlp_all": Architecture("mlp:Mlp", None, "MLP, averaged over all tokens"),
    "attention": Architecture("attention:Attention", None, "attention over all tokens"),
    "multimax": Architecture("multimax:MultiMax", None, "maxima over all tokens"),
    "rolling": Architecture(
        "rolling:Rolling", None, "attention in the strongest window of 10 tokens"
    ),
    "committee": Architecture(
        "attention_ensemble:AttentionEnsemble",
        None,
        "three attention heads and a scanner, trained to agree under noise",
    ),
}
_ANSWER_ARCHITECTURES = {
    "stream_linear": Architecture(
        "streaming:StreamingLinear", None, "linear, on each window of an answer"
    ),
    "stream_mlp": Architecture("streaming:StreamingMlp", None, "MLP, on each window of an answer"),
}


def get_architecture(name: str) -> Architecture:
    """Return a registered architecture, or one from an installed package's entry point.

    `name` may come from a probe's file, so it is only ever a key and never a module to import.
    """
    if name in (registered := ARCHITECTURES | _ANSWER_ARCHITECTURES):
        return registered[name]
    for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=name):
        architecture: Architecture = entry_point.load()
        return architecture
    raise InputError(
        f"There is no head {name!r}. Choose from {', '.join(_list_names())}, or install the "
        f"package that provides it as a {ENTRY_POINT_GROUP!r} entry point."
    )


def get_architecture_name(head_class: type) -> str:
    """Return the name under which `head_class` is saved and loaded."""
    for name in _list_names():
        if get_architecture(name).head is head_class:
            return name
    raise InputError(
        f"The head {head_class.__name__} has no name, so a probe with it could not be loaded. "
        f"Register its Architecture as a {ENTRY_POINT_GROUP!r} entry point."
    )


def _list_names() -> list[str]:
    return [
        *ARCHITECTURES,
        *_ANSWER_ARCHITECTURES,
        *sorted(entry_points(group=ENTRY_POINT_GROUP).names),
    ]
