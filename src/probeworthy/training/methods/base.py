"""The interface of a way to train a probe."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from probeworthy.model import ActivationSpec
from probeworthy.probes import Classifier
from probeworthy.stats import Integers
from probeworthy.training.dataset import ActivationDataset
from probeworthy.training.extraction import Requirement
from probeworthy.training.variants import CLEAN


@runtime_checkable
class Method(Protocol):
    """States what must be read, and fits classifiers to it."""

    @property
    def name(self) -> str:
        """Its name in reports and in a saved probe."""

    @property
    def description(self) -> str:
        """A phrase for the report."""

    def list_requirements(self) -> list[Requirement]:
        """Return pairs of a variant and a spec. Every spec that a fit reads comes with `CLEAN`."""

    def fit(
        self, dataset: ActivationDataset, subsets: Sequence[Integers], *, quick: bool = False
    ) -> list[Classifier]:
        """Return a classifier for each subset, on which no sample outside it has any effect.

        Args:
            dataset: The activations of all requirements.
            subsets: Sample indices. A method may add `dataset.get_variant_samples` of a subset.
            quick: The classifiers are only compared and never saved, so a cheaper fit will do.
        """


def list_specs(method: Method) -> list[ActivationSpec]:
    """Return the specs that a classifier from `method` may read."""
    return list(dict.fromkeys(s for variant, s in method.list_requirements() if variant == CLEAN))


def fit_grouped(
    dataset: ActivationDataset,
    methods: Sequence[Method],
    subsets: Sequence[Integers],
    *,
    quick: bool = False,
) -> list[Classifier]:
    """Fit `methods[i]` on `subsets[i]`, with one call for all the subsets of a method."""
    classifiers: dict[int, Classifier] = {}
    for method in {id(method): method for method in methods}.values():
        indices = [index for index, other in enumerate(methods) if other is method]
        fitted = method.fit(dataset, [subsets[index] for index in indices], quick=quick)
        classifiers.update(zip(indices, fitted, strict=True))
    return [classifiers[index] for index in range(len(subsets))]
