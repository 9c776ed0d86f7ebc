"""Rows with a label column for each of several concepts."""

import ntpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

from probeworthy.data.example import Example
from probeworthy.data.inputs import Data
from probeworthy.data.load import Dataset, Inputs, read_under_options
from probeworthy.data.notices import format_values
from probeworthy.data.options import LabelUse, ReadOptions
from probeworthy.data.spelling import fold_case
from probeworthy.utils.errors import InputError

type LabelColumns = Sequence[str] | Mapping[str, str]
"""The name or JMESPath of each concept's labels, and optionally the concept's name as its key."""
type ConceptData = Data | Mapping[str, Data]
"""Data with a label column for each concept, or each concept's own rows by its name."""

ADVICE_CONCEPTS = ("medical", "legal", "financial")

_MAX_NAME_BYTES = 200
RESERVED_NAMES = ("backups", "probe", "rejected_probe")
# Control characters, and ASCII punctuation other than "-" and "_".
_UNSAFE_CHARACTERS = re.compile(r"[\x00-\x1f!-,./:-@\[-^`{-\x9f]+")
_PARENT_PATH = re.compile(r"""([^\W\d]\w*(\[-?\d*\])?\.)+(?=([^\W\d][\w/-]*|"[^"]+")\Z)""")


def load_concepts(
    data: Data | None = None,
    label_columns: LabelColumns | None = None,
    *,
    labels: LabelUse = "required",
    **options: Any,
) -> dict[str, list[Example]]:
    """Return, for each concept, the rows whose label for it is known.

    Args:
        data: As for `load_data`. None is the packaged requests for advice.
        label_columns: The name or JMESPath of each concept's labels. A mapping also names the
            concepts. For the packaged rows the default is "medical", "legal" and "financial".
        labels: With "required", each concept needs both classes; test data takes "optional".
        **options: The other keyword arguments of `load_data`.
    """
    if label_columns is None and data is None:
        label_columns = ADVICE_CONCEPTS
    datasets = read_concepts([(data, labels)], label_columns or (), **options)
    return {name: dataset.examples for name, (dataset,) in datasets.items()}


def read_concepts(
    inputs: Inputs, label_columns: LabelColumns, **keywords: Any
) -> dict[str, Sequence[Dataset]]:
    """Return each concept's data set for each of `inputs`, as `read_together` does for one."""
    columns, shared = name_concepts(label_columns), ReadOptions(**keywords)
    # Another concept's column must not be taken for a source, a document or the like.
    shared = replace(shared, ignore_columns=[*shared.ignore_columns, *columns.values()])
    option_sets = [
        replace(shared, label_column=path, concept=name) for name, path in columns.items()
    ]
    datasets = read_under_options(inputs, option_sets)
    return dict(zip(columns, batched(datasets, len(inputs), strict=True), strict=True))


def as_concepts(
    data: ConceptData | None, label_columns: LabelColumns | None, **options: Any
) -> Mapping[str, Data]:
    """Return each concept's rows: `data` itself if it is a mapping, or else `load_concepts`."""
    if not isinstance(data, Mapping):
        return load_concepts(data, label_columns, **options)
    validate_concept_names(data)
    return data


def select_concepts(
    data: ConceptData | None,
    names: Collection[str],
    label_columns: LabelColumns | None,
    labels: LabelUse,
) -> Mapping[str, Data]:
    """Return further rows, if any, for the concepts `names`, which are their default columns."""
    if data is None:
        return {}
    concepts = as_concepts(data, label_columns or list(names), labels=labels)
    if unknown := [name for name in concepts if name not in names]:
        raise InputError(
            f"{format_values(unknown)} is not among the concepts {format_values(names)}."
        )
    return {name: rows for name, rows in concepts.items() if not isinstance(rows, list) or rows}


def name_concepts(label_columns: LabelColumns) -> dict[str, str]:
    """Return each label column by its concept's name, which is also a valid directory name.

    That is the last key of a path such as `labels.hate`, unless two paths end alike.
    """
    if isinstance(label_columns, Mapping):
        validate_concept_names(label_columns)
        return dict(label_columns)
    columns = [label_columns] if isinstance(label_columns, str) else label_columns
    keys = [
        column[m.end() :] if (m := _PARENT_PATH.match(column)) else column for column in columns
    ]
    paths = (k if keys.count(k) == 1 else column for k, column in zip(keys, columns, strict=True))
    names = [_UNSAFE_CHARACTERS.sub("_", path).strip("_ ") for path in paths]
    validate_concept_names(names)
    return dict(zip(names, columns, strict=True))


def validate_concept_names(names: Iterable[str]) -> None:
    """Raise InputError unless there are names, and each can be its own directory on any system."""
    folded_names = set()
    for name in names:
        if (
            not isinstance(name, str)
            or not 0 < len(name.encode(errors="replace")) <= _MAX_NAME_BYTES
            or _UNSAFE_CHARACTERS.search(name)
            or ntpath.isreserved(name)
            or fold_case(name) in RESERVED_NAMES
        ):
            raise InputError(
                f"{name!r} cannot name a concept and its directory. Use up to {_MAX_NAME_BYTES} "
                f"bytes of letters, digits, spaces, '-' and '_', other than "
                f"{format_values(RESERVED_NAMES)} and Windows device names."
            )
        if fold_case(name) in folded_names:
            raise InputError(f"Two concepts have the name {name!r}; give each label column once.")
        folded_names.add(fold_case(name))
    if not folded_names:
        raise InputError("There is no concept; name each one's labels in label_columns.")
