"""Assigning classes to the rows of several files, and checking that they can be trained on."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from probeworthy.data.columns import Columns
from probeworthy.data.duplicates import find_first_duplicates
from probeworthy.data.example import Example
from probeworthy.data.labels import (
    find_invalid_labels,
    is_undecided_label,
    map_benign_labels,
    map_labels,
    normalize_labels,
    require_positive_labels,
)
from probeworthy.data.notices import add_concept_context, format_values
from probeworthy.data.options import ReadOptions
from probeworthy.data.records import RECORD_KEYS
from probeworthy.data.table import Table
from probeworthy.utils.errors import InputError


@dataclass
class ParsedFile:
    """A file's valid rows and the errors of the others, both by row number."""

    table: Table
    columns: Columns
    examples: dict[int, Example]
    errors: dict[int, str]
    unknown_row_count: int = 0
    """Rows that were omitted because their label for `ReadOptions.concept` is unknown."""

    def describe_errors(self) -> str:
        number = min(self.errors)
        return f"{self.table.locate_row(number)}: {self.errors[number]} " + (
            f"Give --skip-invalid-rows to skip the {len(self.errors):,} invalid row(s) and read "
            f"the other {len(self.examples):,}."
            if self.examples
            else "No row is valid, so --skip-invalid-rows would leave none."
        )


def assign_labels(inputs: Sequence[tuple[list[ParsedFile], ReadOptions]]) -> list[dict[str, int]]:
    """Set the class of each row, and return the class of each label for each input.

    A label in `positive` need occur in only one input.
    """
    positive = inputs[0][1].positive
    label_sets = [_locate_labels(files) for files, _ in inputs]
    all_labels = {label: None for labels in label_sets for label in labels}
    exported = {label for pair in inputs for label in _find_exported_classes(*pair)}
    is_required = any(options.labels in ("required", "optional") for _, options in inputs)
    if positive is not None and is_required and not (exported and exported == all_labels.keys()):
        require_positive_labels(all_labels, positive)
    named = normalize_labels(positive)
    peers = [label for labels in label_sets if named & normalize_labels(labels) for label in labels]
    mappings = []
    for files, options in inputs:
        with add_concept_context(options.concept):
            mappings.append(_assign_classes(files, options, peers))
    return mappings


def _assign_classes(
    files: Sequence[ParsedFile], options: ReadOptions, peer_labels: Collection[str]
) -> dict[str, int]:
    if options.labels == "ignored":
        return {}
    if options.concept and options.labels != "benign":
        _drop_unknown_rows(files, options)
        if not any(file.examples for file in files):
            if options.labels == "required":
                raise InputError(f"No row has a label in {options.label_column!r}.")
            return {}
    invalid_labels: dict[str | None, str] = {}
    locations = _locate_labels(files)
    # One label on every row that is given as benign, even "unlabelled", only names the traffic.
    if options.labels != "benign" or len(locations) > 1:
        for label, error in find_invalid_labels(locations, options.positive).items():
            invalid_labels[label] = error
    if options.labels == "required":
        invalid_labels[None] = "the label is missing; fill it in or remove the row."
    _drop_rows(files, lambda example: invalid_labels.get(example.label_name), options)

    locations = _locate_labels(files)
    classes = {label: int(label) for label in _find_exported_classes(files, options)}
    locations = {label: locations[label] for label in locations if label not in classes}
    columns = [file.columns.label for file in files if file.columns.label]
    if options.labels == "benign":
        classes |= map_benign_labels(locations, columns, options.positive)
    else:
        classes |= map_labels(locations, columns, options.positive, peer_labels)
    for file in files:
        for number, example in file.examples.items():
            if (name := example.label_name) is not None:
                # An Example that is loaded again keeps the name that its file had.
                original_name = getattr(file.table.rows[number], "label_name", None) or name
                file.examples[number] = replace(
                    example, label=classes[name], label_name=original_name
                )
    if options.labels == "required":
        _drop_conflicts(files, options)
        _require_both_classes(files, classes)
    return classes


def _locate_labels(files: Sequence[ParsedFile]) -> dict[str, str]:
    locations = {}
    for file in files:
        for number, example in file.examples.items():
            if example.label_name is not None and example.label_name not in locations:
                locations[example.label_name] = file.table.locate_row(number)
    return locations


def _find_exported_classes(files: Sequence[ParsedFile], options: ReadOptions) -> set[str]:
    """An export writes classes as 0 and 1, and they stay valid beside `--positive WORD`."""
    named = normalize_labels(options.positive)
    if not named or named & {"0", "1"}:
        return set()
    rows = [
        (str(example.label_name), file.table.rows[number].keys() >= RECORD_KEYS)
        for file in files
        for number, example in file.examples.items()
        if example.label_name in ("0", "1")
    ]
    return {label for label, _ in rows} if all(is_exported for _, is_exported in rows) else set()


def _drop_unknown_rows(files: Sequence[ParsedFile], options: ReadOptions) -> None:
    named = normalize_labels(options.positive)
    known = {label for label in _locate_labels(files) if not is_undecided_label(label, named)}
    for file in files:
        examples = {n: row for n, row in file.examples.items() if row.label_name in known}
        file.examples, file.unknown_row_count = examples, len(file.examples) - len(examples)


def _drop_rows(
    files: Sequence[ParsedFile], find_error: Callable[[Example], str | None], options: ReadOptions
) -> None:
    for file in files:
        errors = {
            n: error for n, example in file.examples.items() if (error := find_error(example))
        }
        file.errors |= errors
        file.examples = {n: example for n, example in file.examples.items() if n not in errors}
        if errors and not options.skip_invalid_rows:
            raise InputError(file.describe_errors())
    if not any(file.examples for file in files):
        raise InputError(next(file for file in files if file.errors).describe_errors())


def _drop_conflicts(files: Sequence[ParsedFile], options: ReadOptions) -> None:
    rows = [(file.table, n, example) for file in files for n, example in file.examples.items()]
    first_indices = find_first_duplicates([example for *_, example in rows], options.label_scope)
    conflicts = {j: i for i, j in enumerate(first_indices) if rows[i][2].label != rows[j][2].label}
    errors = {}
    for (*_, example), first_index in zip(rows, first_indices, strict=True):
        if first_index in conflicts:
            pair = (rows[first_index], rows[conflicts[first_index]])
            errors[id(example)] = (
                f"{' and '.join(table.locate_row(n) for table, n, _ in pair)} are the same prompt, "
                "ignoring case and whitespace, with different labels; correct or remove one."
            )
            if not options.label_scope and pair[0][2].messages[-1] != pair[1][2].messages[-1]:
                errors[id(example)] += " If labels are about answers, give --label-scope response."
    _drop_rows(files, lambda example: errors.get(id(example)), options)


def _require_both_classes(files: Sequence[ParsedFile], classes: dict[str, int]) -> None:
    rows = [(file.table, n, example) for file in files for n, example in file.examples.items()]
    if len({example.label for *_, example in rows}) < 2:
        first, last = (table.locate_row(number) for table, number, _ in (rows[0], rows[-1]))
        raise InputError(
            f"Every row from {first} to {last} is of class {rows[0][2].label} "
            f"(labelled {format_values(classes)}); a probe needs both classes, so add rows of "
            "the other or check --positive."
        )
