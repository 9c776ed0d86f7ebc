"""Several sources, sampled and fit to train on; or one error that names all that fail."""

import random
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from probeworthy.data.duplicates import find_first_duplicates
from probeworthy.data.example import Example
from probeworthy.data.hub import UnreachableError
from probeworthy.data.notices import format_values
from probeworthy.data.sources.catalogue import SOURCES
from probeworthy.data.sources.reading import find_local_copy, read_source
from probeworthy.utils.errors import InputError


def load_sources(
    names: Sequence[str] | None = None,
    *,
    folder: Path | None = None,
    rows: int | None = None,
    seed: int = 0,
    skip: Sequence[str] = (),
) -> list[Example]:
    """Return labelled rows of the paper's sources.

    Args:
        names: Keys of `SOURCES`; by default all.
        folder: A directory of local copies, such as `NAME/` or `NAME.csv`. A source without one
            is read from the Hub.
        rows: The maximum row count per source, if that is below the paper's cap.
        seed: Seeds the sampling.
        skip: Sources to leave out.
    """
    selected = _select_names(names, skip)
    if rows is not None and rows < 1:
        raise InputError(f"rows must be at least 1, got rows={rows}.")
    if folder is not None and not (folder := Path(folder).expanduser()).is_dir():
        raise InputError(f"There is no directory {str(folder)!r} of sources.")

    examples: list[Example] = []
    blank: Counter[str] = Counter()
    problems: defaultdict[str, list[str]] = defaultdict(list)
    outage: UnreachableError | None = None
    for name in selected:
        try:
            copy = find_local_copy(name, folder)
            if outage and copy is None and SOURCES[name].access == "hub":
                raise outage
            pool, blank[name] = read_source(name, copy)
            if not pool:
                raise InputError("it has no rows with a text; check the copy.")
            examples += _sample_examples(
                pool, min(SOURCES[name].cap, rows or len(pool)), f"{seed}:{name}"
            )
        except InputError as error:
            outage = error if isinstance(error, UnreachableError) else outage
            problems[str(error)].append(name)
    if problems:
        raise InputError(_format_problems(problems, len(selected), folder))

    pairs = list(zip(find_first_duplicates(examples), examples, strict=True))
    conflicting = {i for i, row in pairs if row.label != examples[i].label}
    _log_dropped_rows(blank, "that are blank")
    _log_dropped_rows(
        Counter(row.source for i, row in pairs if i in conflicting), "with conflicting labels"
    )
    return [row for i, row in pairs if i not in conflicting]


def _select_names(names: Sequence[str] | None, skip: Sequence[str]) -> list[str]:
    requested = list(SOURCES) if names is None else [names] if isinstance(names, str) else names
    skipped = [skip] if isinstance(skip, str) else skip
    if unknown := [name for name in (*requested, *skipped) if name not in SOURCES]:
        raise InputError(
            f"There is no source {format_values(unknown)}; the sources are {', '.join(SOURCES)}."
        )
    if not (selected := [name for name in dict.fromkeys(requested) if name not in skipped]):
        raise InputError("No source is left to read; name one that is not skipped.")
    return selected


def _sample_examples(pool: list[Example], size: int, seed: str) -> list[Example]:
    """Keep the original order. With one seed, a smaller sample is part of every larger one."""
    order = list(range(len(pool)))
    random.Random(seed).shuffle(order)
    return [pool[index] for index in sorted(order[:size])]


def _format_problems(
    problems: dict[str, list[str]], source_count: int, directory: Path | None
) -> str:
    """Return one line, as the command line shows every error."""
    items = [f"{', '.join(names)}: {problem}" for problem, names in problems.items()]
    failure_count = sum(map(len, problems.values()))
    numbered = " ".join(f"({number}) {item}" for number, item in enumerate(items, 1))
    message = (
        f"{failure_count} of {source_count} source(s) cannot be read. {numbered} "
        "Any source can be skipped by name, or read from a copy at DIRECTORY/NAME."
    )
    if directory is None:
        return f"{message} Give DIRECTORY as the directory of sources."
    return message.replace("DIRECTORY/", f"{directory}/")


def _log_dropped_rows(dropped: Counter[str], reason: str) -> None:
    if dropped.total():
        counts = ", ".join(f"{name} {count:,}" for name, count in dropped.items() if count)
        print(f"Dropped {dropped.total():,} row(s) {reason} ({counts}).", file=sys.stderr)
