"""A PROBE argument, which may be a directory with a probe for each concept."""

__lazy_modules__ = ["probeworthy.monitor", "probeworthy.probes"]

from pathlib import Path

from probeworthy.data.concepts import RESERVED_NAMES
from probeworthy.monitor import load_probes
from probeworthy.probes import Probe


def is_probe(path: Path) -> bool:
    return (path / "probe.json").is_file()


def list_probe_names(path: Path) -> list[str]:
    """Return the names in a directory like DIR/probes. DIR itself may hold a rejected probe."""
    names = sorted(file.parent.name for file in path.glob("*/probe.json"))
    return [] if is_probe(path) or set(names) & set(RESERVED_NAMES) else names


def is_probe_set(path: Path) -> bool:
    return bool(list_probe_names(path))


def load_probe_argument(path: Path) -> dict[str, Probe]:
    """Return the probes in a directory of them by name, or else the one probe under the name ""."""
    return load_probes([path]) if is_probe_set(path) else {"": Probe.load(path)}
