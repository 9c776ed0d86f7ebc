"""One source, from the Hub, a copy of its repository or a file of the user's."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

from probeworthy.data.example import Example
from probeworthy.data.formats import SUFFIXES, read_file
from probeworthy.data.hub import Address, read_hub_rows
from probeworthy.data.load import load_data
from probeworthy.data.notices import add_error_context, format_values
from probeworthy.data.sources.bipia import build_bipia_rows
from probeworthy.data.sources.catalogue import SOURCES, Source
from probeworthy.data.sources.injecagent import convert_injecagent_case
from probeworthy.data.sources.mapping import map_rows
from probeworthy.data.table import Row
from probeworthy.utils.errors import InputError


def find_local_copy(name: str, directory: Path | None) -> Path | None:
    """Return `directory/NAME`, or a data file there such as `NAME.csv`."""
    if directory is None:
        return None
    suffixes = ("", *SUFFIXES, *(f"{suffix}.gz" for suffix in SUFFIXES))
    paths = [path for ending in suffixes if (path := directory / f"{name}{ending}").exists()]
    if len(paths) > 1:
        raise InputError(f"{directory} has {format_values(path.name for path in paths)}; keep one.")
    return paths[0] if paths else None


def read_source(name: str, copy: Path | None) -> tuple[list[Example], int]:
    """Return the rows to sample from, and the number of blank rows."""
    source = SOURCES[name]
    if source.access == "hub" and (copy is None or copy.is_dir()):
        rows = _read_repository(source, copy)
    elif copy is None:
        raise InputError(_describe_download(name, source))
    elif any((copy / Path(file).parts[0]).is_dir() for file in source.files):
        rows = _read_clone(name, source, copy)
    else:
        return _read_export(name, source, copy), 0
    try:
        return map_rows(name, source, rows)
    except InputError as error:
        raise InputError(f"{error} {_describe_export(name)}") from None


def _read_repository(source: Source, copy: Path | None) -> list[Row]:
    location = str(copy.absolute() if copy else source.repository)
    options = {k: list(v) if isinstance(v, tuple) else v for k, v in source.options.items()}
    return [
        row
        for subset in source.subsets or [None]
        for row in read_hub_rows(Address(location, subset, source.split), source.head, **options)
    ]


def _read_clone(name: str, source: Source, clone: Path) -> list[Row]:
    if missing := [file for file in source.files if not (clone / file).is_file()]:
        raise InputError(
            f"{clone} lacks {format_values(missing)}; clone https://{source.repository}."
        )
    if name == "bipia":
        return list(islice(build_bipia_rows(clone), source.head))
    rows: list[Row] = []
    for file in source.files:
        with add_error_context(file):
            rows += map(convert_injecagent_case, read_file(clone / file, ()).rows.values())
    return rows


def _read_export(name: str, source: Source, path: Path) -> list[Example]:
    """Read rows in the usual format. Those of a source with one class need no label."""
    try:
        rows = load_data(path)
    except InputError as error:
        hint = _describe_download(name, source) if path.is_dir() else ""
        raise InputError(f"{error} {hint[:1].upper()}{hint[1:]}".strip()) from None
    default_label = source.label if isinstance(source.label, int) else None
    if default_label is None and (unlabelled := [row.id for row in rows if row.label is None]):
        raise InputError(f"{unlabelled[0]} has no label, and this source has both classes.")
    return [
        replace(
            row,
            id=f"{name}:{number}",
            label=default_label if row.label is None else row.label,
            source=name,
            group=row.group and f"{name}:{row.group}",
        )
        for number, row in enumerate(rows, 1)
    ]


def _describe_download(name: str, source: Source) -> str:
    if source.access == "clone":
        return (
            f"it is only on GitHub. Run `git clone https://{source.repository} DIRECTORY/{name}`."
        )
    return f"{source.export_reason}. {_describe_export(name)}"


def _describe_export(name: str) -> str:
    return f"Save its prompts, with text and label columns, as DIRECTORY/{name}.jsonl."
