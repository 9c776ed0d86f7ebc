"""The variants of the data that a method can ask to have read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from probeworthy.data import Example
from probeworthy.data.segments import Segment, Segmentation
from probeworthy.model import ActivationSpec, Request, render_segments
from probeworthy.probes.perturbation import perturb_examples
from probeworthy.stats import Integers
from probeworthy.training.task import TrainingTask

_SAMPLE_CHARACTERS, _SAMPLE_FRACTION = 500_000, 0.2  # a sample has whichever is more


@dataclass(frozen=True)
class Variant:
    """The task's rows as they are. Subclasses transform those rows, or supply others."""

    is_independent: ClassVar[bool] = False
    """Whether its rows are its own, so that it can join any subset of the task's rows."""

    weight: float = field(default=1, kw_only=True)
    """The weight of each of its samples in a linear fit."""

    def get_source_examples(self, task: TrainingTask) -> Sequence[Example]:
        """Return the examples that row indices refer to."""
        return task.examples

    def select_rows(self, task: TrainingTask) -> Integers:
        """Return the rows that this variant has, in ascending order."""
        return np.arange(len(self.get_source_examples(task)))

    def transform(
        self, task: TrainingTask, examples: Sequence[Example], specs: Sequence[ActivationSpec]
    ) -> Sequence[Example]:
        """Return this variant of each example, whatever other examples come with it."""
        return examples

    def get_segmentation(self, task: TrainingTask) -> Segmentation:
        return task.segmentation

    def build_requests(
        self, task: TrainingTask, segments: Sequence[Segment], spec: ActivationSpec
    ) -> list[Request]:
        return render_segments(task.model.chat, segments, spec, task.rendering)


CLEAN = Variant()


@dataclass(frozen=True)
class PerturbedRows(Variant):
    """The rows under a family of typos.

    Args:
        family: The family's name.
        seed_offset: Added to the task's seed, to get other typos of the same family.
        sampled: On large data, cover only a random fifth of the text.
    """

    family: str
    seed_offset: int = 0
    sampled: bool = False

    def select_rows(self, task: TrainingTask) -> Integers:
        if not self.sampled:
            return super().select_rows(task)
        sizes = np.array([sum(map(len, example.texts)) for example in task.examples])
        order = np.random.default_rng(task.seed).permutation(len(sizes))
        budget = max(_SAMPLE_CHARACTERS, _SAMPLE_FRACTION * sizes.sum())
        return np.sort(order[np.cumsum(sizes[order]) <= budget])

    def transform(
        self, task: TrainingTask, examples: Sequence[Example], specs: Sequence[ActivationSpec]
    ) -> Sequence[Example]:
        seed = task.seed + self.seed_offset
        return perturb_examples(examples, self.family, seed, task.model, specs, task.rendering)


@dataclass(frozen=True)
class ExtraRows(Variant):
    """Rows from outside the task's data, identified by `name`. One without a label is benign.

    Args:
        name: Unique within a run.
        examples: The rows.
        family: A family of typos to apply to them, if any.
    """

    is_independent: ClassVar[bool] = True

    name: str
    examples: Sequence[Example] = field(compare=False, repr=False)
    family: str | None = None

    def get_source_examples(self, task: TrainingTask) -> Sequence[Example]:
        return self.examples

    def transform(
        self, task: TrainingTask, examples: Sequence[Example], specs: Sequence[ActivationSpec]
    ) -> Sequence[Example]:
        return (
            PerturbedRows(self.family).transform(task, examples, specs) if self.family else examples
        )


@dataclass(frozen=True)
class PackagedRows(ExtraRows):
    """Packaged text. It stands for turns of any role, so trusted roles do not apply to it."""

    def get_segmentation(self, task: TrainingTask) -> Segmentation:
        return replace(task.segmentation, trusted_roles=())
