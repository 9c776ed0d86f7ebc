"""Whatever the caller passed as data, as tables."""

import os
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probeworthy.data.example import Example
from probeworthy.data.formats import SUFFIXES, YAML_SUFFIXES, read_file, strip_gzip_suffix
from probeworthy.data.hub import Address, parse_hub_address, read_hub_table
from probeworthy.data.notices import add_error_context, format_values, log_notice
from probeworthy.data.records import to_record
from probeworthy.data.table import Table, to_row
from probeworthy.utils.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

type Data = (
    str
    | os.PathLike[str]
    | Iterable[str | os.PathLike[str]]
    | Iterable[Mapping[str, Any] | Example]
    | pd.DataFrame
)
"""A file, directory or hf:// address, several of them, a DataFrame, records or Examples."""

EXAMPLE_SET = Path(__file__).with_name("example_set")
ADVICE_SET = Path(__file__).with_name("advice_set")
ANSWER_SET = Path(__file__).with_name("answer_set")
LONG_PROMPTS = Path(__file__).with_name("long_prompts")
_DOCUMENTATION_STEMS = ("readme", "license", "licence")


class _ExampleRecord(dict[str, Any]):
    """The record of an Example in memory, which remembers how its label was written."""

    def __init__(self, example: Example) -> None:
        super().__init__(to_record(example))
        self.label_name = example.label_name
        self.label_column = example.label_column


def read_tables(data: Data | None, prompt_names: Collection[str]) -> list[Table]:
    items = _list_items(EXAMPLE_SET if data is None else data)
    if not items:
        raise InputError("The data has no rows.")
    if all(isinstance(item, str | os.PathLike) for item in items):
        return _read_paths(items, prompt_names)
    if not all(isinstance(item, Mapping | Example) for item in items):
        raise InputError("Pass either paths, or records such as {'text': ..., 'label': ...}.")
    rows = (_ExampleRecord(item) if isinstance(item, Example) else to_row(item) for item in items)
    return [Table(dict(enumerate(rows, 1)))]


def name_datasets(data: Any) -> dict[str, Any]:
    """Return data sets by name: a mapping's keys, each file's name, or else "test"."""
    data = [data] if isinstance(data, str | os.PathLike) else () if data is None else data
    if isinstance(data, list | tuple) and all(isinstance(x, str | os.PathLike) for x in data):
        names = [Path(path).name for path in data]
        return {
            name if name and names.count(name) == 1 else os.fspath(path): path
            for name, path in zip(names, data, strict=True)
        }
    return {str(key): data[key] for key in data} if isinstance(data, Mapping) else {"test": data}


def _read_paths(paths: list[str | os.PathLike[str]], prompt_names: Collection[str]) -> list[Table]:
    locations: list[Address | Path] = []
    for path in paths:
        if (address := parse_hub_address(path)) is None:
            locations += _list_files(Path(os.path.expanduser(path)))  # noqa: PTH111
        elif address in locations:
            raise InputError(f"{address} is given more than once.")
        else:
            locations.append(address)
    files = [location for location in locations if isinstance(location, Path)]
    names = _assign_names(files) if files else {}
    return [
        _read_named_file(location, names[location], prompt_names)
        if isinstance(location, Path)
        else read_hub_table(location, prompt_names)
        for location in locations
    ]


def _list_items(data: Any) -> list[Any]:
    if isinstance(data, str | os.PathLike):
        return [data]
    # A caller with a DataFrame has imported pandas, so no other caller pays for the import.
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame):
        if not data.columns.is_unique:
            raise InputError("The DataFrame has two columns of the same name; rename one.")
        return list(data.astype(object).where(data.notna(), None).to_dict("records"))
    if isinstance(data, Mapping) or not isinstance(data, Iterable):
        raise InputError(
            f"Pass paths, a DataFrame or a list of records as data, not a {type(data).__name__}."
        )
    return list(data)


def _list_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"There is no file or directory {str(path)[:200]!r}.")
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.rglob("*") if _is_data_file(file, path))
    if not files:
        raise InputError(
            f"{path} holds no CSV, TSV, JSON, JSON Lines, YAML, Parquet, Excel or text file."
        )
    # Beside other data, YAML is usually configuration.
    yaml_files = [file for file in files if strip_gzip_suffix(file).suffix.lower() in YAML_SUFFIXES]
    if 0 < len(yaml_files) < len(files):
        names = format_values(file.name for file in yaml_files)
        log_notice(str(path), f"{names} is not read; if it holds prompts, give it by name.")
        return [file for file in files if file not in yaml_files]
    return files


def _is_data_file(file: Path, directory: Path) -> bool:
    name = strip_gzip_suffix(file)
    return (
        name.suffix.lower() in SUFFIXES
        and name.stem.lower() not in _DOCUMENTATION_STEMS
        and not any(part.startswith((".", "~$")) for part in file.relative_to(directory).parts)
        and not file.is_dir()
    )


def _assign_names(files: list[Path]) -> dict[Path, Path]:
    """Return each file's name, with enough of its directory to make the name unique."""
    # Links are not followed: in a download cache they lead to files named by their hash.
    paths = [Path(os.path.normpath(file.absolute())) for file in files]
    if repeated := [path for path, count in Counter(paths).items() if count > 1]:
        raise InputError(f"{repeated[0]} is given more than once.")
    name_counts = Counter(path.name for path in paths)
    root = os.path.commonpath([path for path in paths if name_counts[path.name] > 1] or paths[:1])
    return {
        file: path.relative_to(root) if name_counts[path.name] > 1 else Path(path.name)
        for file, path in zip(files, paths, strict=True)
    }


def _read_named_file(path: Path, name: Path, prompt_names: Collection[str]) -> Table:
    # A file's name need not be valid Unicode, but ids and sources must be.
    name = Path(name.as_posix().encode(errors="replace").decode())
    with add_error_context(name.as_posix()):
        table = read_file(path, prompt_names)
    source = strip_gzip_suffix(name).with_suffix("").as_posix()
    return replace(table, name=name.as_posix(), source=source)
