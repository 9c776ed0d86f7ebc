"""What was read, for the terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from probeworthy.data import Dataset, Example, find_first_duplicates
from probeworthy.utils.text import sanitize_text

_CLASSES = {0: "benign", 1: "positive", None: "unlabelled"}
_MAX_ROWS = 40
_MAX_NAMES = 12
_PREVIEW_CHARACTERS = 100


def render_dataset_summary(dataset: Dataset) -> Group:
    examples = dataset.examples
    notes = [*_describe_labels(dataset), *_describe_duplicates(examples)]
    return Group(
        Text(f"Read {len(examples):,} row(s) from {len(dataset.files):,} file(s).", "bold"),
        _build_file_table(dataset),
        _build_source_table(examples),
        *(Text(sanitize_text(note)) for note in notes),
        _build_preview_table(examples),
    )


def _build_file_table(dataset: Dataset) -> Table:
    rows = []
    for file in dataset.files:
        columns = ", ".join(
            role if role == path else f"{path} (as {role})"
            for role, paths in asdict(file.columns).items()
            for path in ([paths] if isinstance(paths, str) else paths or ())
        )
        skipped = f" (+{file.skipped:,} empty or title)" if file.skipped else ""
        skipped += f" (+{len(file.invalid_rows):,} invalid)" if file.invalid_rows else ""
        rows.append((file.name, f"{file.rows:,}{skipped}", columns, _format_names(file.unused)))
    return _build_table(("File", "Rows", "Columns read", "Not read"), rows, numeric={1})


def _build_source_table(examples: Sequence[Example]) -> Table:
    counts: defaultdict[str, Counter[int | None]] = defaultdict(Counter)
    for example in examples:
        counts[example.source][example.label] += 1
    rows = [
        (source, f"{count.total():,}", *(f"{count[label]:,}" for label in _CLASSES))
        for source, count in counts.items()
    ]
    headers = ("Source", "Rows", *(name.capitalize() for name in _CLASSES.values()))
    return _build_table(headers, rows, numeric={1, 2, 3, 4})


def _describe_labels(dataset: Dataset) -> Iterable[str]:
    if not dataset.label_mapping:
        yield f"No labels, which training needs. {dataset.files[0].label_advice}"
        return
    for label in (0, 1):
        label_names = [
            repr(name) for name, value in dataset.label_mapping.items() if value == label
        ]
        count = sum(example.label == label for example in dataset.examples)
        origin = f", labelled {_format_names(label_names)}" if label_names else ""
        yield f"Class {label} ({_CLASSES[label]}): {count:,} row(s){origin}."


def _describe_duplicates(examples: Sequence[Example]) -> Iterable[str]:
    duplicates = [
        (examples[j], examples[i]) for i, j in enumerate(find_first_duplicates(examples)) if i != j
    ]
    conflicts = [(a, b) for a, b in duplicates if {a.label, b.label} == {0, 1}]
    groups = [example.group for example in examples if example.group is not None]
    yield f"Groups: {len(set(groups)):,}, of {len(groups):,} row(s)." if groups else "Groups: none."
    yield f"Duplicates: {_format_pairs(duplicates)}."
    if conflicts:
        yield f"Conflicting labels, which training refuses: {_format_pairs(conflicts)}."


def _format_pairs(pairs: Sequence[tuple[Example, Example]]) -> str:
    return f"{len(pairs):,} ({pairs[0][1].id} repeats {pairs[0][0].id})" if pairs else "none"


def _build_preview_table(examples: Sequence[Example]) -> Table:
    """Show five rows from first to last, because files are often sorted by class."""
    rows = []
    for index in sorted({step * (len(examples) - 1) // 4 for step in range(5)}):
        row = examples[index]
        text = row.text[:_PREVIEW_CHARACTERS] + "…" * (len(row.text) > _PREVIEW_CHARACTERS)
        rows.append((row.id, _CLASSES[row.label], str(len(row.messages)), text))
    return _build_table(("Row", "Class", "Turns", "Text"), rows, numeric={2})


def _format_names(names: Sequence[str]) -> str:
    remainder = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + remainder


def _build_table(
    headers: Sequence[str], rows: Sequence[Sequence[str]], *, numeric: set[int]
) -> Table:
    columns = (
        Column(header, justify="right" if index in numeric else "left", overflow="fold")
        for index, header in enumerate(headers)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows[:_MAX_ROWS]:
        table.add_row(*(Text(sanitize_text(cell)) for cell in row))
    if len(rows) > _MAX_ROWS:
        table.add_row(f"and {len(rows) - _MAX_ROWS:,} more")
    return table
