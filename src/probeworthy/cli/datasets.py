"""The files that `train` and `audit` are given, read under one set of column options."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from probeworthy.cli.data_options import ColumnOptions
from probeworthy.data.concepts import read_concepts
from probeworthy.data.inputs import name_datasets
from probeworthy.data.load import read_together
from probeworthy.data.options import LabelUse
from probeworthy.data.segments import LabelScope


def load_datasets(
    columns: ColumnOptions,
    concepts: Mapping[str, str],
    paths: list[Path] | None,
    benign_paths: list[Path] | None,
    test_paths: list[Path] | None = None,
    label_scope: LabelScope | None = None,
) -> dict[str, Any]:
    """Return the `data`, and any `benign_data` and `test_data`, for `pw.train` or `pw.audit`.

    If `concepts` has label columns, each data set is a mapping from concept to rows. A column that
    an option names need be in only one of the files.
    """
    test_sets = name_datasets(test_paths)
    inputs: list[tuple[Any, LabelUse]] = [(paths or None, "required")]
    inputs += [(benign_paths, "benign")] if benign_paths else []
    inputs += [(path, "optional") for path in test_sets.values()]
    datasets: Sequence[Any]
    if concepts:
        by_concept = read_concepts(inputs, concepts, label_scope=label_scope, **columns.shared)
        datasets = [
            {name: by_concept[name][index].examples for name in concepts}
            for index in range(len(inputs))
        ]
    else:
        loaded = read_together(inputs, label_scope=label_scope, **columns.provided)
        datasets = [dataset.examples for dataset in loaded]
    keywords = {"data": datasets[0]}
    if benign_paths:
        keywords["benign_data"] = datasets[1]
    if test_sets:
        keywords["test_data"] = dict(zip(test_sets, datasets[-len(test_sets) :], strict=True))
    return keywords
