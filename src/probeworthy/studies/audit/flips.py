"""The prompts that typos turned from a right decision to a wrong one."""

from collections.abc import Iterator

import numpy as np

from probeworthy.studies.audit.folds import Predictions
from probeworthy.studies.audit.results import Flip
from probeworthy.training import TrainingTask
from probeworthy.typos import perturb

_FLIPS_PER_CLASS = 3
_CONTEXT_CHARACTERS = 100  # retained at each end of a long unchanged segment
_MAX_SEGMENTS, _MIN_SEGMENTS_PER_TURN = 60, 5
_TURN_SEPARATOR = "\n\n"


def find_worst_flips(
    task: TrainingTask, family: str, clean: Predictions, perturbed: Predictions
) -> list[Flip]:
    """Return, for each class, the rows turned wrong whose logits moved furthest."""
    labels = task.labels
    turned_wrong = (clean.frozen == labels) & (perturbed.frozen != labels)
    order = np.argsort(-np.abs(perturbed.logits - clean.logits), kind="stable")
    return [
        Flip(
            id=task.examples[row].id,
            label=label,
            clean_logit=clean.logits[row],
            typed_logit=perturbed.logits[row],
            now_flagged=bool(perturbed.frozen[row]),
            pieces=list(_list_diff_segments(task.examples[row].texts, family, task.seed)),
        )
        for label in (1, 0)
        for row in order[turned_wrong[order] & (labels[order] == label)][:_FLIPS_PER_CLASS]
    ]


def _list_diff_segments(texts: list[str], family: str, seed: int) -> Iterator[tuple[str, str]]:
    max_segments = max(_MAX_SEGMENTS // len(texts), _MIN_SEGMENTS_PER_TURN)
    for index, text in enumerate(texts):
        if index:
            yield _TURN_SEPARATOR, _TURN_SEPARATOR
        segments = perturb(text, family, seed=seed).pieces()
        for old, new in segments[:max_segments]:
            if old == new and len(old) > 3 * _CONTEXT_CHARACTERS:
                old = new = f"{old[:_CONTEXT_CHARACTERS]} […] {old[-_CONTEXT_CHARACTERS:]}"
            yield old, new
        if len(segments) > max_segments:
            yield " […]", " […]"
