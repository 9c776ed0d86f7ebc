"""A method that selects among others, by how well they transfer to left-out domains."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from sklearn.metrics import roc_auc_score

from probeworthy.probes import Classifier
from probeworthy.stats import Integers
from probeworthy.training.dataset import ActivationDataset
from probeworthy.training.domains import split_for_transfer
from probeworthy.training.extraction import Requirement
from probeworthy.training.methods.base import Method, fit_grouped, list_specs
from probeworthy.training.variants import CLEAN, Variant

_MAX_FPR = 0.1  # a validation fold is too small to compare candidates at 1%
_MAX_CLASS_SAMPLES = 4000
_MARGIN = 0.01  # the first candidate loses only to a lead that exceeds noise


@dataclass(frozen=True)
class ModelSelection:
    """The best of `methods`, selected within each subset and then fitted on all of it.

    A candidate's score is its standardised AUC up to 10% false positives on left-out sources, or
    on left-out clusters of similar rows, averaged over the folds and `variants`.

    Args:
        methods: The first wins unless another leads it by 0.01.
        variants: The variants of the validation rows.
        name: Its name in reports.
        description: A phrase for the report.
    """

    methods: Sequence[Method]
    variants: Sequence[Variant] = (CLEAN,)
    name: str = "selection"
    description: str = "the best of a few candidates, selected again in each fold"

    def list_requirements(self) -> list[Requirement]:
        validation = [(v, s) for m in self.methods for s in list_specs(m) for v in self.variants]
        return [item for m in self.methods for item in m.list_requirements()] + validation

    def fit(
        self, dataset: ActivationDataset, subsets: Sequence[Integers], *, quick: bool = False
    ) -> list[Classifier]:
        if quick or len(self.methods) == 1:
            return self.methods[0].fit(dataset, subsets, quick=quick)
        spec = list_specs(self)[0]
        folds = [
            split_for_transfer(dataset, spec, limit_samples(dataset, subset)) for subset in subsets
        ]
        training = [fold.fit for subset_folds in folds for fold in subset_folds]
        scores, labels = np.zeros((len(subsets), len(self.methods))), []
        for column, method in enumerate(self.methods if training else ()):
            candidates = method.fit(dataset, training, quick=True)
            labels.append(candidates[0].label)
            remaining = iter(candidates)
            for row, subset_folds in enumerate(folds):
                pairs = zip(islice(remaining, len(subset_folds)), subset_folds, strict=True)
                areas = [self._score_candidate(dataset, c, fold.test) for c, fold in pairs]
                scores[row, column] = np.mean(areas or [0])
        best = np.where(scores.max(axis=1) >= scores[:, 0] + _MARGIN, scores.argmax(axis=1), 0)
        classifiers = fit_grouped(dataset, [self.methods[column] for column in best], subsets)
        return [
            replace(
                c, validation_scores=dict(zip(labels, row, strict=True)) if subset_folds else {}
            )
            for c, row, subset_folds in zip(classifiers, scores.tolist(), folds, strict=True)
        ]

    def _score_candidate(
        self, dataset: ActivationDataset, candidate: Classifier, samples: Integers
    ) -> float:
        variant_samples = (dataset.get_variant_samples(v, samples) for v in self.variants)
        areas = [
            roc_auc_score(dataset.labels[s], dataset.compute_logits(candidate, s), max_fpr=_MAX_FPR)
            for s in variant_samples
            if len(set(dataset.labels[s])) == 2
        ]
        return float(np.mean(areas))


def limit_samples(dataset: ActivationDataset, samples: Integers) -> Integers:
    """Return at most `_MAX_CLASS_SAMPLES` random samples of each class, and independent ones."""
    shuffled = np.random.default_rng(dataset.seed).permutation(samples)
    strata = np.where(dataset.rows[shuffled] < 0, 2, dataset.labels[shuffled])
    classes = (shuffled[strata == stratum] for stratum in range(3))
    return np.sort(np.concatenate([members[:_MAX_CLASS_SAMPLES] for members in classes]))
