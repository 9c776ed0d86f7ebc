"""A method that combines the classifiers of several others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probeworthy.probes import Classifier, EnsembleHead
from probeworthy.probes.heads.ensemble import list_weighted_heads
from probeworthy.stats import Integers
from probeworthy.training.dataset import ActivationDataset
from probeworthy.training.extraction import Requirement
from probeworthy.training.methods.base import Method

_SCALE_SAMPLES = 2000


@dataclass(frozen=True)
class EnsembleMethod:
    """The mean of the logits of `methods`, each scaled to the same deviation on the training rows.

    Args:
        methods: They may read different specs.
        name: Its name in reports.
    """

    methods: Sequence[Method]
    name: str = "ensemble"

    @property
    def description(self) -> str:
        return f"the mean of: {'; '.join(method.description for method in self.methods)}"

    def list_requirements(self) -> list[Requirement]:
        return [item for method in self.methods for item in method.list_requirements()]

    def fit(
        self, dataset: ActivationDataset, subsets: Sequence[Integers], *, quick: bool = False
    ) -> list[Classifier]:
        by_method = [method.fit(dataset, subsets, quick=quick) for method in self.methods]
        pairs = zip(subsets, zip(*by_method, strict=True), strict=True)
        return [self._combine_members(dataset, subset, members) for subset, members in pairs]

    def _combine_members(
        self, dataset: ActivationDataset, subset: Integers, members: Sequence[Classifier]
    ) -> Classifier:
        samples = np.random.default_rng(dataset.seed).permutation(subset)[:_SCALE_SAMPLES]
        deviations = np.array([dataset.compute_logits(m, samples).std() + 1e-9 for m in members])
        factors = (deviations.mean() / deviations / len(members)).tolist()
        weighted = [
            (head, factor * weight)
            for member, factor in zip(members, factors, strict=True)
            for head, weight in list_weighted_heads(member.head)
        ]
        specs = tuple(spec for member in members for spec in member.specs)
        heads, weights = zip(*weighted, strict=True)
        return Classifier(self.name, specs, EnsembleHead(heads, weights) if specs[1:] else heads[0])
