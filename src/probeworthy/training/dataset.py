"""Stored activations with their labels. It holds no states, so it can be sent to a worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probeworthy.data.segments import Segmentation
from probeworthy.model import Activations, ActivationSpec, StoredStates
from probeworthy.model.activations import expand_ranges, get_lengths, select_rows
from probeworthy.probes.classifier import Classifier, apply_head, split_row_chunks
from probeworthy.probes.heads import Linear
from probeworthy.probes.heads.ensemble import list_weighted_heads
from probeworthy.stats import Floats, Integers
from probeworthy.training.variants import Variant

_MAX_CACHED_MEANS_BYTES = 2**28  # for each spec


class SampleRanges(NamedTuple):
    """For each row of a variant, its first sample and its sample count: 0 if it was not read."""

    starts: Integers
    counts: Integers

    def get_samples(self, rows: Integers | None = None) -> Integers:
        index = slice(None) if rows is None else rows
        return expand_ranges(self.starts[index], self.counts[index])


@dataclass(frozen=True, eq=False)
class ActivationDataset:
    """Samples: one for each segment of each row, in each variant. Arrays are indexed by sample."""

    labels: Integers
    """The label of the sample's row."""
    rows: Integers
    """The sample's row of the task, or -1 in an independent variant."""
    originals: Integers
    """The clean sample that this one is a variant of, or -1."""
    weights: Floats
    """The weight of the sample's variant."""
    row_clusters: Integers
    row_sources: Integers
    ranges: Mapping[Variant, SampleRanges]
    states: Mapping[ActivationSpec, tuple[StoredStates, Integers]]
    """For each spec, stored states and each sample's index in them, or -1."""
    seed: int
    device: torch.device
    _means: dict[ActivationSpec, Tensor] = field(default_factory=dict, repr=False)

    def get_samples(self, variant: Variant, rows: Integers | None = None) -> Integers:
        """Return the samples of `rows`, or of all rows, in `variant`."""
        return self.ranges[variant].get_samples(rows)

    def get_variant_samples(self, variant: Variant, samples: Integers) -> Integers:
        """Return the samples of `variant` that may be trained on together with clean `samples`.

        An independent variant gives all but its positive rows of several segments, in which the
        positive segment is unknown.
        """
        candidates = self.get_samples(variant)
        if not variant.is_independent:
            return candidates.compress(np.isin(self.originals[candidates], samples))
        counts = self.ranges[variant].counts
        return candidates.compress((counts.repeat(counts) == 1) | (self.labels[candidates] == 0))

    def get_states(self, spec: ActivationSpec, samples: Integers) -> StoredStates:
        """Return what `spec` reads of each sample, as a sequence that loads rows on access."""
        stored, indices = self.states[spec]
        if (indices[samples] < 0).any():
            raise LookupError(f"A method uses samples that it did not request under {spec}.")
        return stored[indices[samples]].last(spec.span)

    def get_mean_states(self, spec: ActivationSpec, samples: Integers) -> Sequence[Tensor]:
        """Return rows whose token means are those of `get_states`: the means, if they fit."""
        states, (stored, indices) = self.get_states(spec, samples), self.states[spec]
        if 4 * len(indices) * stored.hidden_size > _MAX_CACHED_MEANS_BYTES:
            return states
        key = replace(spec, segmentation=Segmentation())  # the same for a resolved spec
        if key not in self._means:
            available = np.flatnonzero(indices >= 0)
            means = torch.zeros(len(indices), stored.hidden_size)
            means[torch.tensor(available)] = compute_means(self.get_states(spec, available))
            self._means[key] = means
        return Activations.from_vectors(self._means[key][torch.tensor(samples)])

    def compute_logits(self, classifier: Classifier, samples: Integers) -> Floats:
        """Return each sample's logit."""
        heads = list_weighted_heads(classifier.head)
        inputs = (
            (self.get_mean_states if type(head) is Linear else self.get_states)(spec, samples)
            for spec, (head, _) in zip(classifier.specs, heads, strict=True)
        )
        return apply_head(classifier.head, *inputs)

    def score_rows(
        self, classifier: Classifier, variant: Variant, rows: Integers | None = None
    ) -> Floats:
        """Return the logit of each of `rows`, or of all rows: that of its highest segment."""
        counts = self.ranges[variant].counts if rows is None else self.ranges[variant].counts[rows]
        if not counts.all():
            raise LookupError(f"Some of these rows were not read in {variant}.")
        logits = self.compute_logits(classifier, self.get_samples(variant, rows))
        return np.maximum.reduceat(logits, np.cumsum(counts) - counts) if len(counts) else logits


def compute_means(states: Sequence[Tensor]) -> Tensor:
    """Return the float32 [rows, hidden_size] mean of each row, loading a chunk at a time."""
    chunks = split_row_chunks(get_lengths(states), states[0].shape[1])
    batches = (Activations.from_rows(select_rows(states, rows)) for rows in chunks)
    return torch.cat([batch.compute_means(batch.values.float()) for batch in batches])
