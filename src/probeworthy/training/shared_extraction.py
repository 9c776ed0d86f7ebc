"""One extraction for the plans of several concepts, whose rows overlap but whose labels differ.

The merged plan has a row for each distinct pair of a prompt and a label. The store computes equal
requests once, and every concept's dataset is a view that shares the cached token means.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import numpy as np
from xxhash import xxh3_128_intdigest

from probeworthy.data import Example
from probeworthy.stats import Integers
from probeworthy.training.dataset import ActivationDataset, SampleRanges
from probeworthy.training.extraction import ExtractionPlan, extract_activations
from probeworthy.training.variants import CLEAN, ExtraRows, Variant

type _RowIndices = dict[Variant, Integers]
"""For each variant of a plan, the index of each of its source rows in the merged plan."""


def extract_together(
    plans: Sequence[ExtractionPlan], scratch_bytes: int = 0
) -> list[ActivationDataset]:
    """Return each plan's dataset, from one read unless the plans read a row in different ways.

    Args:
        plans: What each concept reads.
        scratch_bytes: Further disk space that the caller will need, for the cost estimate.
    """
    if len(plans) < 2 or not (merged := _merge_plans(plans)):
        return [extract_activations(plan, scratch_bytes) for plan in plans]
    dataset = extract_activations(merged[0], scratch_bytes)
    return [_select_view(dataset, *pair) for pair in zip(plans, merged[1], strict=True)]


def _merge_plans(
    plans: Sequence[ExtractionPlan],
) -> tuple[ExtractionPlan, list[_RowIndices]] | None:
    tasks = [plan.task for plan in plans]
    settings = [(task.model, task.rendering, task.segmentation, task.seed) for task in tasks]
    if settings.count(settings[0]) < len(settings):
        return None
    examples, task_indices = _merge_examples([task.examples for task in tasks])
    task, indices = replace(tasks[0], examples=examples), [{CLEAN: i} for i in task_indices]
    rows, specs = {}, {}
    for variant in merge_sequences([plan.specs for plan in plans]):
        members = [index for index, plan in enumerate(plans) if variant in plan.specs]
        variant_indices = [task_indices[index] for index in members]
        if variant.is_independent:
            # Variants compare by name, so each plan's own instance holds that plan's examples.
            instances = (next(v for v in plans[i].specs if v == variant) for i in members)
            examples, variant_indices = _merge_examples(
                [v.get_source_examples(tasks[i]) for v, i in zip(instances, members, strict=True)]
            )
            if isinstance(variant, ExtraRows):
                variant = replace(variant, examples=examples)
            if list(variant.get_source_examples(task)) != examples:
                return None
        for index, row_indices in zip(members, variant_indices, strict=True):
            indices[index][variant] = row_indices
        rows[variant] = np.unique(
            np.concatenate([indices[i][variant][plans[i].rows[variant]] for i in members])
        )
        specs[variant] = merge_sequences([plans[index].specs[variant] for index in members])
    resolved = {key: spec for plan in plans for key, spec in plan.resolved_specs.items()}
    return ExtractionPlan(task, rows, specs, resolved), indices


def _merge_examples(sequences: Sequence[Sequence[Example]]) -> tuple[list[Example], list[Integers]]:
    """Return the distinct examples, and the index among them of each example of each sequence."""
    keys = [
        [xxh3_128_intdigest(ascii((row.id, row.label, row.messages)).encode()) for row in rows]
        for rows in sequences
    ]
    examples: dict[int, Example] = {}
    for row_keys, rows in zip(keys, sequences, strict=True):
        examples.update(zip(row_keys, rows, strict=True))
    indices = {key: index for index, key in enumerate(merge_sequences(keys))}
    return [examples[key] for key in indices], [
        np.array([indices[key] for key in row_keys], np.int64) for row_keys in keys
    ]


def merge_sequences[Item: Hashable](sequences: Sequence[Iterable[Item]]) -> list[Item]:
    """Return the distinct items, in an order that agrees with every sequence if there is one.

    Random draws depend on the order of samples, so that gives a concept the probe it has alone.
    """
    items = dict.fromkeys((item for sequence in sequences for item in sequence), ())
    sorter = TopologicalSorter[Item](items)
    for sequence in sequences:
        for earlier, later in pairwise(sequence):
            sorter.add(later, earlier)
    try:
        return list(sorter.static_order())
    except CycleError:
        return list(items)


def _select_view(
    dataset: ActivationDataset, plan: ExtractionPlan, indices: _RowIndices
) -> ActivationDataset:
    """Return `dataset` with the row indices of `plan`, and no range for another plan's samples."""
    task, ranges = plan.task, {}
    for variant in plan.specs:
        starts, counts = (values[indices[variant]] for values in dataset.ranges[variant])
        is_planned = np.isin(np.arange(len(counts)), plan.rows[variant])
        ranges[variant] = SampleRanges(starts, counts * is_planned)
    task_rows = np.full(len(dataset.row_clusters) + 1, -1)  # the last entry maps -1 to itself
    task_rows[indices[CLEAN]] = np.arange(len(task.examples))
    return replace(
        dataset,
        rows=task_rows[dataset.rows],
        row_clusters=task.clusters,
        row_sources=np.unique([row.source for row in task.examples], return_inverse=True)[1],
        ranges=ranges,
    )
