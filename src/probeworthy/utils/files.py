"""Atomic writes, so that a failed run never damages an earlier run's files."""

import errno
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

STAGING_PATTERN = ".*.partial"
"""Matches files that are being written, or whose writer was killed."""

_DISK_ERRORS = {
    errno.ENOSPC: "is full",
    errno.EDQUOT: "is full",
    errno.EFBIG: "is full, or limits the size of a file",
}

pre_commit_hook: ContextVar[Callable[[list[Path]], None]] = ContextVar("pre_commit_hook")
"""Called with all files that a transaction supersedes, before the first is replaced."""


@dataclass
class _Transaction:
    """Pending renames, from source to destination."""

    staged: dict[Path, Path] = field(default_factory=dict)
    deferred: dict[Path, Path] = field(default_factory=dict)
    """From each `via` path to its final path; these run last."""

    def commit(self) -> None:
        renames = self.staged | self.deferred
        if hook := pre_commit_hook.get(None):
            # After a kill, the current content of a file may still be at an earlier `via` path.
            earlier = (path for via in self.deferred for path in via.parent.glob(f".*{via.suffix}"))
            hook([*renames.values(), *earlier])
        for source, destination in renames.items():
            source.replace(destination)


_current_transaction: ContextVar[_Transaction] = ContextVar("current_transaction")


@contextmanager
def write_atomically(path: Path, *, via: Path | None = None) -> Iterator[Path]:
    """Yield a staging path, which atomically replaces `path` if the block succeeds.

    Nested blocks form one transaction: no file is replaced until all are complete on disk, and
    then the innermost is first.

    Args:
        path: The file to write.
        via: A hidden file that holds the new content until all other files are replaced, so that
            a file which refers to `path` can find both the old and the new content meanwhile.
    """
    staging_path = path.with_name(STAGING_PATTERN.replace("*", uuid.uuid4().hex))
    with open_transaction() as transaction, explain_disk_errors(path.parent):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield staging_path
            with staging_path.open("r+b") as file:  # some file systems report a full disk only now
                os.fsync(file.fileno())
            transaction.staged[staging_path] = via or path
            if via:
                transaction.deferred[via] = path
        finally:
            if staging_path not in transaction.staged:
                staging_path.unlink(missing_ok=True)


@contextmanager
def open_transaction() -> Iterator[_Transaction]:
    """Join the enclosing transaction, or start one that commits if the block succeeds."""
    if transaction := _current_transaction.get(None):
        yield transaction
        return
    transaction = _Transaction()
    try:
        with _current_transaction.set(transaction):
            yield transaction
        transaction.commit()
    finally:
        for staging_path in transaction.staged:
            staging_path.unlink(missing_ok=True)


@contextmanager
def explain_disk_errors(directory: Path) -> Iterator[None]:
    """Add the remedy to an OSError for a full disk, a quota or a file size limit."""
    try:
        yield
    except OSError as error:
        if error.errno is None or error.errno not in _DISK_ERRORS:
            raise
        raise OSError(
            f"The disk that holds {directory} {_DISK_ERRORS[error.errno]}. Free some space (see "
            "`probeworthy cache`) and run the same command again."
        ) from error
