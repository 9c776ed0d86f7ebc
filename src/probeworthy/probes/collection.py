"""Saving the probes of several concepts as one directory."""

from collections.abc import Collection, Mapping
from pathlib import Path

from probeworthy.data.concepts import validate_concept_names
from probeworthy.probes.probe import Probe
from probeworthy.probes.storage import CONFIG_FILE, PROBE_FILES
from probeworthy.utils.files import open_transaction


def save_probes(probes: Mapping[str, Probe], directory: Path) -> None:
    """Write `directory/NAME` for each probe: all of them, or none."""
    validate_concept_names(probes)
    with open_transaction():
        for name, probe in probes.items():
            probe.save(directory / name)


def list_other_probe_files(directory: Path, names: Collection[str]) -> list[Path]:
    """Return the files of the probes in `directory` that are neither links nor among `names`."""
    return [
        path.parent / file
        for path in directory.glob(f"*/{CONFIG_FILE}")
        # On some file systems, a name in another case is the same directory.
        if not (path.parent.is_symlink() or any(path.parent.samefile(directory / n) for n in names))
        for file in PROBE_FILES
    ]
