"""Two-class sets of plain texts, from which latents are built, and text to scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from probeworthy.data.column_names import get_prompt_names
from probeworthy.data.duplicates import clusters, find_first_duplicates
from probeworthy.data.example import Example
from probeworthy.data.hub import parse_hub_address, read_hub_table
from probeworthy.data.inputs import Data
from probeworthy.data.load import load_data, read_together
from probeworthy.data.splits import cross_validation
from probeworthy.utils.errors import InputError

_PACKAGED_DIRECTORY = Path(__file__).with_name("contrast_sets")
_MIN_CLASS_SIZE = 12  # with three of each held out, no permutation test can get below 0.05
_MAX_CLASS_SIZE = 128
_MAX_HUB_DOCUMENTS = 10_000


@dataclass(frozen=True)
class ContrastSplit:
    """Texts and their labels."""

    texts: list[str]
    labels: NDArray[np.int64]

    def select_texts(self, label: int) -> list[str]:
        return [self.texts[row] for row in np.flatnonzero(self.labels == label)]


@dataclass(frozen=True)
class Contrast:
    """Disjoint thirds: one builds the target, one trains fresh probes, and one only tests."""

    build: ContrastSplit
    fresh: ContrastSplit
    held_out: ContrastSplit
    rows: int
    """The row count of the data. A split takes distinct rows only, at most 128 per class."""

    @classmethod
    def split(cls, examples: Sequence[Example], seed: int) -> Self:
        """Split labelled rows into thirds that share no cluster.

        Args:
            examples: Rows of both classes.
            seed: Seeds the split.
        """
        distinct = [examples[row] for row in sorted(set(find_first_duplicates(examples)))]
        labels, cluster = np.array([example.label for example in distinct]), clusters(distinct)
        counts = [len(set(np.asarray(cluster)[labels == label])) for label in (1, 0)]
        if min(counts) < _MIN_CLASS_SIZE:
            raise InputError(
                f"A contrast set needs at least {_MIN_CLASS_SIZE} prompts of each class, and has "
                f"{counts[0]} positive and {counts[1]} negative (a group counts once)."
            )
        splits = []
        for fold in cross_validation(labels, cluster, folds=3, seed=seed):
            order = np.random.default_rng(seed).permutation(fold.test)
            rows = np.concatenate(
                [order[labels[order] == label][:_MAX_CLASS_SIZE] for label in (1, 0)]
            )
            splits.append(
                ContrastSplit([_concatenate_turns(distinct[row]) for row in rows], labels[rows])
            )
        return cls(splits[0], splits[1], splits[2], len(examples))


def load_contrast(data: Data | None = None, **columns: Any) -> list[Example]:
    """Return the labelled rows of a contrast set.

    Args:
        data: As for `load_data`, or the packaged set "balanced" (the default) or "plain".
        **columns: Keyword arguments of `load_data`.
    """
    data, columns = _resolve_contrast(data, columns)
    return load_data(data, labels="required", **columns)


def load_with_corpus(
    contrast: Data | None, corpus: Data | None, **columns: Any
) -> tuple[list[Example], list[Example]]:
    """Return a contrast set and a corpus. A column option applies to whichever has the column."""
    contrast, columns = _resolve_contrast(contrast, columns)
    corpus = _resolve_corpus(corpus, columns.get("text_column"))
    labelled, unlabelled = read_together([(contrast, "required"), (corpus, "ignored")], **columns)
    return labelled.examples, unlabelled.examples


def load_register_texts() -> dict[str, list[str]]:
    """Return the same everyday remarks in a "formal" and in a "casual" register."""
    rows = load_data(_PACKAGED_DIRECTORY / "register.jsonl")
    return {
        register: [row.text for row in rows if row.source == register]
        for register in ("formal", "casual")
    }


def load_corpus(source: Data | None = None) -> list[str]:
    """Return the texts of a corpus.

    Args:
        source: As for `load_data`; of "hf://NAME", only the first 10,000 rows are read. None is
            the packaged prose.
    """
    return [_concatenate_turns(row) for row in load_data(_resolve_corpus(source), labels="ignored")]


def _resolve_contrast(data: Data | None, columns: dict[str, Any]) -> tuple[Data, dict[str, Any]]:
    data = "balanced" if data is None else data
    if isinstance(data, str) and data in ("balanced", "plain") and not Path(data).exists():
        positive = columns.get("positive") or "evaluation"
        return _PACKAGED_DIRECTORY / f"{data}.jsonl", columns | {"positive": positive}
    return data, columns


def _resolve_corpus(source: Data | None, text_column: str | None = None) -> Data:
    if address := parse_hub_address(source):
        return read_hub_table(
            address, get_prompt_names(text_column), _MAX_HUB_DOCUMENTS
        ).rows.values()
    return _PACKAGED_DIRECTORY / "corpus.txt" if source is None else source


def _concatenate_turns(example: Example) -> str:
    return "\n\n".join(turn["content"] for turn in example.messages)
