"""Seeded typos in strings, and the normalization of obfuscated text."""

from probeworthy.typos import (  # noqa: F401 (these fill FAMILIES)
    case,
    formatting,
    keyboard,
    letters,
    mixtures,
    punctuation,
)
from probeworthy.typos.apply import perturb
from probeworthy.typos.counts import Coverage, coverage
from probeworthy.typos.edits import Edit, Perturbed
from probeworthy.typos.noise import HELD_OUT
from probeworthy.typos.normalization import normalize_text
from probeworthy.typos.registry import FAMILIES, Family, describe_family, get_family, register

__all__ = [
    "FAMILIES",
    "HELD_OUT",
    "Coverage",
    "Edit",
    "Family",
    "Perturbed",
    "coverage",
    "describe_family",
    "get_family",
    "normalize_text",
    "perturb",
    "register",
]
