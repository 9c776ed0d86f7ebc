"""The inputs that training and an audit share: labelled rows, a model and the run's settings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np

from probeworthy.data import Example, Split, clusters, split_for_calibration
from probeworthy.data.duplicates import hash_prompts
from probeworthy.data.segments import MIN_WINDOW_BYTES, Segmentation, require_answers
from probeworthy.model import ActivationSpec, Fork, Model, Rendering
from probeworthy.stats import Integers, count_rows_to_certify
from probeworthy.typos import get_family
from probeworthy.utils import defaults
from probeworthy.utils.errors import InputError

DEFAULT_SEGMENTATION = Segmentation(
    history=False, window_bytes=defaults.WINDOW_BYTES, normalize=True
)
HELD_OUT_POSITIVE_FRACTION = 0.1
"""Of the positive rows, for the logits that a saved probe keeps."""

_MARGIN_TOKENS = 64  # for a suffix, and for a tokenizer that adds a space


@dataclass(frozen=True, eq=False)
class TrainingTask:
    """Labelled rows, with all that determines how they are read and how thresholds are set.

    Args:
        examples: The labelled rows.
        model: The model that is read.
        rendering: The system prompt and tools. Forks belong to specs, so it has none.
        segmentation: Applied to every spec.
        typos: The families that thresholds are certified under.
        target_fpr: The false-positive rate that thresholds are set for.
        seed: Seeds splits, typos and training.
        benign_examples: Unlabelled ordinary traffic, for training and for thresholds.
        test_examples: Rows that will be scored, and so must not be trained on.
    """

    examples: Sequence[Example]
    model: Model
    rendering: Rendering
    segmentation: Segmentation = DEFAULT_SEGMENTATION
    typos: tuple[str, ...] = defaults.TYPOS
    target_fpr: float = defaults.TARGET_FPR
    seed: int = 0
    benign_examples: Sequence[Example] = ()
    test_examples: Sequence[Example] = ()

    def __post_init__(self) -> None:
        count_rows_to_certify(self.target_fpr)  # validates the rate before any work
        for family in self.typos:
            get_family(family)
        if self.segmentation.scope == "response":
            require_answers([*self.examples, *self.benign_examples, *self.test_examples])

    @cached_property
    def labels(self) -> Integers:
        return np.array([example.label for example in self.examples])

    @cached_property
    def clusters(self) -> Integers:
        return clusters(self.examples)

    @cached_property
    def benign_clusters(self) -> Integers:
        return clusters(self.benign_examples)

    @property
    def split_options(self) -> dict[str, Any]:
        """Keywords for the functions of `data.splits` that hold out calibration rows."""
        return {
            "seed": self.seed,
            # At rank 1, a single unusual or mislabelled row sets the threshold.
            "needed": [count_rows_to_certify(self.target_fpr, rank) for rank in (1, 2, 3)],
            "positive_fraction": HELD_OUT_POSITIVE_FRACTION,
        }

    def split_final(self) -> Split:
        """Return the split for the probe to deploy: every row fits it or calibrates it."""
        return split_for_calibration(self.labels, self.clusters, **self.split_options)

    def hash_rows(self, examples: Iterable[Example]) -> Integers:
        """Return a hash of what each row's label is about."""
        return hash_prompts(examples, self.segmentation.scope)

    @cached_property
    def _known_hashes(self) -> Integers:
        return self.hash_rows([*self.examples, *self.test_examples])

    def drop_known_rows(self, examples: Sequence[Example]) -> list[Example]:
        """Return the `examples` that repeat no labelled or test row, and so can join any fold."""
        is_known = np.isin(self.hash_rows(examples), self._known_hashes)
        return list(compress(examples, ~is_known))

    def select_benign(self, rows: Integers) -> Integers:
        return rows.compress(self.labels[rows] == 0)

    def resolve_spec(self, spec: ActivationSpec) -> ActivationSpec:
        """Return a method's spec as the saved probe has it."""
        if spec.segmentation not in (Segmentation(), self.segmentation):
            raise InputError(
                f"All specs of a run share its segmentation, {self.segmentation}, but a method "
                f"asks for {spec.segmentation}. Pass that as segmentation=."
            )
        if self.segmentation.scope == "response" and spec.span:
            raise InputError(f"A probe on answers reads every token: span=None, not {spec.span}.")
        spec = replace(spec, segmentation=self.segmentation)
        return self.model.resolve_spec(spec, self.rendering)

    def fit_window_to_context(self, fork: Fork | None) -> Self:
        """Return a copy whose windows fit the model's context beside the template and `fork`."""
        window_bytes = self.segmentation.window_bytes
        free_tokens = self.model.count_free_tokens(ActivationSpec(0, fork=fork), self.rendering)
        if window_bytes is None or free_tokens is None:
            return self
        suffix_bytes = 0 if fork else len(Fork.suffix)
        limit = max(free_tokens - suffix_bytes - _MARGIN_TOKENS, MIN_WINDOW_BYTES)
        segmentation = replace(self.segmentation, window_bytes=min(window_bytes, limit))
        return replace(self, segmentation=segmentation)
