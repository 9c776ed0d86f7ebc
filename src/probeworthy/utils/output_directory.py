"""A run's output directory: locked against other runs, with a backup of every replaced file."""

__lazy_modules__ = ["filelock"]

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from probeworthy.utils.cache import get_cache_root
from probeworthy.utils.errors import InputError
from probeworthy.utils.files import pre_commit_hook, write_atomically

BACKUPS = "backups"
LOCK_FILE = ".probeworthy.lock"


@dataclass
class OutputDirectory:
    """A directory that `open_output_directory` has locked."""

    path: Path
    backup: Path | None = None
    """`path/backups/NNN`, once this run has replaced a file."""
    _visited: set[Path] = field(default_factory=set)

    def back_up_files(self, paths: Iterable[Path]) -> None:
        """Copy those of `paths` that are here and predate this run, either all or none."""
        root, cache_root = _normalize_path(self.path), _normalize_path(get_cache_root())
        unvisited = set(map(_normalize_path, paths)) - self._visited
        files = [
            path
            for path in unvisited
            if path.is_relative_to(root) and not path.is_relative_to(cache_root) and path.is_file()
        ]
        if files:
            backup = self.backup or self._get_next_backup()
            # A copy, unlike a rename, leaves the original in place for a concurrent reader.
            with pre_commit_hook.set(lambda _: None), ExitStack() as stack:
                for path in files:
                    destination = backup / path.relative_to(root)
                    path.copy(stack.enter_context(write_atomically(destination)))
            self.backup = backup
        self._visited |= unvisited

    def remove_stale_files(self, paths: Iterable[Path]) -> None:
        """Move to the backup those of `paths` that this run has not written."""
        stale = {path for path in map(_normalize_path, paths) if path.is_file()} - self._visited
        self.back_up_files(stale)
        for path in stale:
            path.unlink()
            with suppress(OSError):  # the directory has other files
                path.parent.rmdir()

    def _get_next_backup(self) -> Path:
        names = (path.name for path in (self.path / BACKUPS).glob("*"))
        last_number = max((int(name) for name in names if name.isdecimal()), default=0)
        return self.path / BACKUPS / f"{last_number + 1:03}"


_current_directory: ContextVar[OutputDirectory] = ContextVar("current_directory")


@contextmanager
def open_output_directory(path: Path) -> Iterator[OutputDirectory]:
    """Create and lock `path`, and back up each file in it that `write_atomically` replaces.

    Inside a block that has opened `path` or a parent of it, this yields that block's directory.
    The operating system releases the lock if the process is killed.
    """
    current = _current_directory.get(None)
    if current and _normalize_path(path).is_relative_to(_normalize_path(current.path)):
        yield current
        return
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is writing to {path}. Wait for it, or give --out another directory."
        ) from None
    directory = OutputDirectory(path)
    with lock, _current_directory.set(directory), pre_commit_hook.set(directory.back_up_files):
        yield directory


def _normalize_path(path: Path) -> Path:
    """Links are not resolved: a probe that is linked into the directory is replaced there too."""
    return Path(os.path.abspath(path))  # noqa: PTH100
