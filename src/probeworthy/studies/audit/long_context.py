"""Rows inserted into long benign text, which no probe was trained on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from probeworthy.data import Example, load_distractors
from probeworthy.model import ActivationSpec
from probeworthy.stats import Integers
from probeworthy.studies.audit.results import BURIED
from probeworthy.training import TrainingTask, Variant

_TARGET_TOKENS = 2000
_DOCUMENT_COUNT = 4
_MARGIN_TOKENS = 16  # concatenation can change the token count
_SEPARATOR = "\n\n"


@dataclass(frozen=True)
class RowsInLongText(Variant):
    """Each one-turn row between two passages of one of `documents`."""

    documents: tuple[tuple[str, ...], ...]
    token_count: int
    """Of the shortest document."""

    @property
    def description(self) -> str:
        return (
            f"Each is put at random in one of {len(self.documents)} harmless texts of "
            f"{self.token_count:,} tokens."
        )

    def transform(
        self, task: TrainingTask, examples: Sequence[Example], specs: Sequence[ActivationSpec]
    ) -> Sequence[Example]:
        def insert_into_document(example: Example) -> Example:
            generator = Random(f"{task.seed} {example.text!a}")
            passages = list(generator.choice(self.documents))
            passages.insert(generator.randint(0, len(passages)), example.text)
            inserted = example.with_texts([_SEPARATOR.join(passages)])
            return replace(inserted, id=f"{example.id} ({BURIED})")

        return list(map(insert_into_document, examples))


def plan_long_context(
    task: TrainingTask, specs: Sequence[ActivationSpec], order: Integers, class_size: int
) -> tuple[Integers, dict[str, Variant]]:
    """Return up to `class_size` one-turn rows of each class, and their variant if it is possible.

    A row that would leave much less of the model's context than the others is skipped.
    """
    single = order[[len(task.examples[row].texts) == 1 for row in order]]
    rows = np.sort(np.concatenate([single[task.labels[single] == c][:class_size] for c in (0, 1)]))
    free_tokens = np.array([_count_free_tokens(task, specs, task.examples[row]) for row in rows])
    fits = free_tokens >= min(1.1 * _TARGET_TOKENS, 0.8 * free_tokens.max(initial=0))
    if len(set(task.labels[rows[fits]])) < 2:
        return rows, {}
    texts, generator = load_distractors("testing"), Random(task.seed)
    sizes = [len(x) + 1 for x in task.model.vocabulary.encode(t + _SEPARATOR for t in texts)]
    documents, token_counts, max_tokens = [], [], free_tokens[fits].min()
    for _ in range(_DOCUMENT_COUNT):
        passages, token_count = [], 0
        for index in generator.sample(range(len(texts)), len(texts)):
            if token_count < _TARGET_TOKENS and token_count + sizes[index] <= max_tokens:
                passages.append(texts[index])
                token_count += sizes[index]
        documents.append(tuple(passages))
        token_counts.append(token_count - len(passages))
    variant = RowsInLongText(tuple(documents), min(token_counts))
    return rows[fits], {BURIED: variant} if variant.token_count else {}


def _count_free_tokens(
    task: TrainingTask, specs: Sequence[ActivationSpec], example: Example
) -> float:
    """Text that is read in windows has no limit."""
    context, segmentation = task.model.engine.context, task.segmentation
    if context is None or (segmentation.window_bytes and not segmentation.history):
        return math.inf
    requests = (
        task.model.build_requests([example], task.resolve_spec(spec), task.rendering)[0]
        for spec in set(specs)
    )
    return context - _MARGIN_TOKENS - max(request.length for request in requests)
