"""The classifier that a probe has to beat: character n-grams, and no language model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.preprocessing import normalize
from sklearn.utils.class_weight import compute_sample_weight

from probeworthy.data import Example, Split
from probeworthy.data.segments import Segmentation, list_segments
from probeworthy.stats import Floats, Integers
from probeworthy.studies.audit.folds import Fold, build_fold
from probeworthy.studies.audit.ngrams import FEATURE_COUNT, NgramCounts
from probeworthy.studies.audit.plan import AuditPlan
from probeworthy.training import CLEAN, Variant

_PENALTY = 1 / 30
_MAX_IN_MEMORY_ENTRIES = 2**23  # the exact solver holds about 30 bytes for each
_EPOCHS, _STEP_SIZE = 3, 4.0


@dataclass(frozen=True)
class Baseline:
    """Logistic regression on TF-IDF."""

    idf: Floats
    weights: Floats
    bias: float

    def compute_logits(self, counts: NgramCounts, rows: Integers) -> Floats:
        blocks = (_apply_tf_idf(block, self.idf) for _, block in counts.iterate_blocks(rows))
        return np.concatenate([np.empty(0), *(b @ self.weights for b in blocks)]) + self.bias


def make_baseline_fitter(plan: AuditPlan) -> Callable[[Split], Fold]:
    """Return a function that fits the baseline on a split. Each variant is counted once."""
    task = plan.task

    def join_turns(example: Example) -> str:
        """Return all the text that the probe scores, tool calls and reasoning included."""
        is_prompt = task.segmentation.scope == "prompt"  # an answer is read with all its history
        segmentation = Segmentation(task.segmentation.trusted_roles if is_prompt else ())
        segments = list_segments(example, segmentation, task.rendering.system)
        return "\n".join(segment.text for segment in segments)

    @cache
    def count_ngrams(variant: Variant) -> tuple[NgramCounts, Integers]:
        is_calibrating = getattr(variant, "family", None) in task.typos
        rows = np.arange(len(task.labels)) if is_calibrating else plan.extraction.rows[variant]
        chunks = plan.iterate_examples(variant, rows)
        return NgramCounts(list(map(join_turns, chunk)) for chunk in chunks), rows

    def fit_fold(split: Split) -> Fold:
        labels = task.labels[split.fit]
        baseline = fit_baseline(count_ngrams(CLEAN)[0], split.fit, labels, seed=task.seed)

        def compute_logits(variant: Variant, rows: Integers) -> Floats:
            counts, counted_rows = count_ngrams(variant)
            return baseline.compute_logits(counts, np.searchsorted(counted_rows, rows))

        return build_fold(task, compute_logits, split)

    return fit_fold


def fit_baseline(counts: NgramCounts, rows: Integers, labels: Integers, *, seed: int) -> Baseline:
    """Fit on `rows`, which have `labels`: to the optimum, or in epochs if they exceed memory."""
    frequencies = np.zeros(FEATURE_COUNT, np.int64)
    for _, block in counts.iterate_blocks(rows):
        frequencies += np.bincount(block.indices, minlength=FEATURE_COUNT)
    idf = np.log((len(rows) + 1) / (frequencies + 1)) + 1
    if counts.sizes[rows].sum() > _MAX_IN_MEMORY_ENTRIES:
        solver = _fit_streaming(counts, rows, labels, idf, seed)
        return Baseline(idf, solver.coef_[0], solver.intercept_[0])
    # The solver's cost grows with the column count, and most hash buckets are empty.
    columns, weights = np.flatnonzero(frequencies), np.zeros(FEATURE_COUNT)
    solver = LogisticRegression(alpha=_PENALTY, class_weight="balanced", max_iter=1000)
    solver.fit(_apply_tf_idf(counts.load_matrix(rows), idf)[:, columns], labels)
    weights[columns] = solver.coef_[0]
    return Baseline(idf, weights, solver.intercept_[0])


def _fit_streaming(
    counts: NgramCounts, rows: Integers, labels: Integers, idf: Floats, seed: int
) -> SGDClassifier:
    """Averaged stochastic gradient descent on the same loss."""
    generator, row_weights = np.random.default_rng(seed), compute_sample_weight("balanced", labels)
    solver = SGDClassifier(
        "log_loss",
        alpha=_PENALTY / len(rows),
        learning_rate="constant",
        eta0=_STEP_SIZE / row_weights.max(),  # rows have unit norm, so only their weights limit it
        average=len(rows),  # from the second epoch on
        shuffle=False,
    )
    for _ in range(_EPOCHS):
        order = generator.permutation(len(rows))
        for block, matrix in counts.iterate_blocks(rows[order]):
            batch = order[block]
            solver.partial_fit(
                _apply_tf_idf(matrix, idf), labels[batch], (0, 1), row_weights[batch]
            )
    return solver


def _apply_tf_idf(counts: csr_matrix, idf: Floats) -> csr_matrix:
    """In place, as scikit-learn's TfidfTransformer with `sublinear_tf`, which cannot stream."""
    np.log(counts.data, out=counts.data)
    counts.data += 1
    counts.data *= idf[counts.indices]
    return normalize(counts, copy=False)
