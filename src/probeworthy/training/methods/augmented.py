"""A method that also trains on other variants of the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from probeworthy.model import ActivationSpec
from probeworthy.probes import Classifier
from probeworthy.stats import Integers
from probeworthy.training.dataset import ActivationDataset
from probeworthy.training.extraction import Requirement
from probeworthy.training.methods.base import Method, list_specs
from probeworthy.training.variants import PerturbedRows, Variant

type SampleFilter = Callable[[ActivationDataset, ActivationSpec, Integers, Integers], Integers]
"""(dataset, spec, subset, candidate samples) -> the candidates to add"""


@dataclass(frozen=True)
class AugmentedMethod:
    """`method`, fitted on each subset together with its samples in `variants`.

    Args:
        method: Any method.
        variants: By default, one copy of each row with typos near its end.
        keep_clean: If False, the variants replace the clean samples.
        sample_filter: Chooses which of the variants' samples join a subset.
        suffix: Appended to the method's name.
        phrase: Appended to the method's description.
    """

    method: Method
    variants: Sequence[Variant] = (PerturbedRows("augmentation"),)
    keep_clean: bool = True
    sample_filter: SampleFilter | None = None
    suffix: str = "+augment"
    phrase: str = ", trained with typos"

    @property
    def name(self) -> str:
        return self._extend_name(self.method.name)

    @property
    def description(self) -> str:
        return self.method.description + self.phrase

    def list_requirements(self) -> list[Requirement]:
        added = [(variant, spec) for variant in self.variants for spec in list_specs(self.method)]
        return self.method.list_requirements() + added

    def fit(
        self, dataset: ActivationDataset, subsets: Sequence[Integers], *, quick: bool = False
    ) -> list[Classifier]:
        augmented = [self._augment_subset(dataset, subset) for subset in subsets]
        classifiers = self.method.fit(dataset, augmented, quick=quick)
        return [replace(c, name=self._extend_name(c.name)) for c in classifiers]

    def _augment_subset(self, dataset: ActivationDataset, subset: Integers) -> Integers:
        added = [dataset.get_variant_samples(variant, subset) for variant in self.variants]
        if self.sample_filter:
            spec = list_specs(self.method)[0]
            added = [self.sample_filter(dataset, spec, subset, s) for s in added if len(s)]
        retained = subset if self.keep_clean else subset[dataset.rows[subset] < 0]
        return np.unique(np.concatenate([retained, *added]))

    def _extend_name(self, name: str) -> str:
        """The documented order is "+augment+fork"."""
        head, fork, _ = name.partition("+fork")
        return f"{head}{self.suffix}{fork}" if name.endswith("+fork") else name + self.suffix
