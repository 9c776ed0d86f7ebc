"""Loading several probes, named by their directories."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from probeworthy.probes import Probe
from probeworthy.probes.storage import CONFIG_FILE
from probeworthy.utils.errors import InputError
from probeworthy.utils.output_directory import BACKUPS


def list_probe_directories(directory: Path) -> list[Path]:
    """Return the subdirectories of a directory of probes, or else `directory` itself.

    All visible ones but the backups are listed, so a damaged probe is an error and is not skipped.
    """
    if (directory / CONFIG_FILE).exists() or not any(directory.glob(f"*/{CONFIG_FILE}")):
        return [directory]
    return sorted(
        path for path in directory.glob("[!.]*") if path.is_dir() and path.name != BACKUPS
    )


def load_probes(directories: Iterable[str | Path]) -> dict[str, Probe]:
    """Load probes by the name of their directory. Equal names get their parent's as a prefix.

    Args:
        directories: Each holds one probe, or a subdirectory for each of several.
    """
    paths = dict.fromkeys(
        Path(os.path.abspath(path))  # noqa: PTH100 (a symbolic link keeps its own name)
        for directory in directories
        for path in list_probe_directories(Path(directory))
    )
    name_counts = Counter(path.name for path in paths)
    probes = {}
    for path in paths:
        name = path.name if name_counts[path.name] == 1 else f"{path.parent.name}/{path.name}"
        if name in probes:
            raise InputError(f"Two probes would both be named {name!r}; rename one directory.")
        probes[name] = Probe.load(path)
    return probes
