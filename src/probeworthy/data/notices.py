"""Messages about a file: the location of an error, and notices of automatic decisions."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from probeworthy.utils.errors import InputError


@contextmanager
def add_error_context(location: str) -> Iterator[None]:
    """Prefix any InputError with `location`, so that parsers need not know it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


def add_concept_context(name: str | None) -> AbstractContextManager[None]:
    """Prefix any InputError with the concept's `name`, if it has one."""
    return add_error_context(f"Concept {name!r}") if name else nullcontext()


def log_notice(location: str, message: str) -> None:
    """Log a warning. Unless logging is configured, it is one line on stderr."""
    logging.getLogger("probeworthy.data").warning("Note on %r: %s", location, message)


def format_values(values: Iterable[str], limit: int = 12) -> str:
    """Return the first `limit` values, quoted, escaped and truncated, for a message."""
    quoted = [repr(value if len(value) <= 40 else value[:40] + "…") for value in values]
    remainder = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + remainder
