"""The families of typos, by name."""

from collections.abc import Callable, Iterable
from inspect import getdoc
from random import Random

from probeworthy.typos.edits import Edit
from probeworthy.utils.errors import InputError

type Family = Callable[[str, Random], Iterable[Edit]]
"""A kind of typo: the edits that it makes to a text, or none where it does not apply."""

FAMILIES: dict[str, Family] = {}


def get_family_name(family: str | Family) -> str:
    """Return the name by which `family` is registered and seeded."""
    if isinstance(family, str):
        return family
    return getattr(family, "__name__", type(family).__name__)


def register[F: Family](family: F) -> F:
    """Register a family under its function's name.

    Args:
        family: Returns the edits for a text. The first line of its docstring describes it.
    """
    FAMILIES[get_family_name(family)] = family
    return family


def get_family(name: str) -> Family:
    """Return the family registered as `name`."""
    if name not in FAMILIES:
        raise InputError(f"There is no typo family {name!r}. Choose from: {', '.join(FAMILIES)}.")
    return FAMILIES[name]


def describe_family(name: str) -> str:
    """Return the one-line description of the family `name`."""
    return (getdoc(get_family(name)) or name).splitlines()[0]
