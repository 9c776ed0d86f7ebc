"""Which variants of which rows are read under which specs, and reading them through the store."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from probeworthy.data.segments import list_segments
from probeworthy.model import ActivationSpec, ActivationStore, Request, Site, chunk_examples
from probeworthy.stats import Integers
from probeworthy.training.dataset import ActivationDataset, SampleRanges
from probeworthy.training.task import TrainingTask
from probeworthy.training.variants import CLEAN, Variant
from probeworthy.utils.errors import InputError
from probeworthy.utils.progress import create_progress_bar

type Requirement = tuple[Variant, ActivationSpec]
type _Chunk = dict[Variant, Integers]

_ESTIMATE_FRACTION = 0.25  # of one chunk's rows


@dataclass(frozen=True, eq=False)
class ExtractionPlan:
    """For each variant, the rows and the specs to read."""

    task: TrainingTask
    rows: Mapping[Variant, Integers]
    specs: Mapping[Variant, Sequence[ActivationSpec]]
    resolved_specs: Mapping[ActivationSpec, ActivationSpec]
    """Each requested spec, as the task resolves it."""
    provided: ActivationDataset | None = None
    """The user's own activations, with which nothing is read."""


def plan_extraction(
    task: TrainingTask,
    requirements: Iterable[Requirement],
    rows: Mapping[Variant, Integers] | None = None,
) -> ExtractionPlan:
    """Validate `requirements` and combine them into one read.

    Args:
        task: The rows and the model.
        requirements: Pairs of a variant and a spec, as methods list them.
        rows: For some variants, the only rows to read, in ascending order.
    """
    requirements = list(requirements)
    resolved = {spec: task.resolve_spec(spec) for spec in dict.fromkeys(s for _, s in requirements)}
    specs: dict[Variant, list[ActivationSpec]] = defaultdict(list)
    for variant, spec in dict.fromkeys((variant, resolved[spec]) for variant, spec in requirements):
        specs[variant].append(spec)
    selected = {variant: variant.select_rows(task) for variant in specs} | dict(rows or {})
    return ExtractionPlan(task, selected, dict(specs), resolved)


def extract_activations(plan: ExtractionPlan, scratch_bytes: int = 0) -> ActivationDataset:
    """Read all that the store lacks. A row's variants share a chunk, and so their prefixes.

    Args:
        plan: What to read.
        scratch_bytes: Further disk space that the caller will need, for the cost estimate.
    """
    if plan.provided:
        return plan.provided
    task, store = plan.task, ActivationStore(plan.task.model)
    sites = list(dict.fromkeys(spec.engine_site for spec in plan.resolved_specs.values()))
    chunks, builder = list(_split_chunks(plan)), _RequestBuilder(plan)
    if (chunk_count := len(chunk_examples(task.examples, task.rendering))) > 1:
        generator, fraction = np.random.default_rng(task.seed), _ESTIMATE_FRACTION / chunk_count
        size = max(round(fraction * len(task.examples)), 1)
        rows = generator.choice(len(task.examples), size, replace=False)
        sample = _RequestBuilder(plan).build_chunk(_restrict_rows(plan, rows))
        store.estimate_cost(sample, size / len(task.examples), sites, scratch_bytes)

    def build_chunks() -> Iterator[list[Request]]:
        with create_progress_bar("Rendering", len(chunks), quiet=chunk_count == 1) as bar:
            for chunk in chunks:
                yield builder.build_chunk(chunk)
                bar.update()

    stored = store.read_parts(build_chunks(), sites)
    labels, rows, messages = np.concatenate(builder.columns).T
    weights = np.ones(len(labels))
    for variant, ranges in builder.ranges.items():
        weights[ranges.get_samples()] = variant.weight
    states = {}
    for requested, spec in plan.resolved_specs.items():
        indices = np.full(len(labels), -1)
        for first_sample, first_request, count in builder.locations[spec]:
            indices[first_sample : first_sample + count] = first_request + np.arange(count)
        states[requested] = states[spec] = stored[spec.engine_site], indices
    return ActivationDataset(
        labels,
        rows,
        _match_originals(rows, messages, builder.ranges),
        weights,
        task.clusters,
        np.unique([row.source for row in task.examples], return_inverse=True)[1],
        builder.ranges,
        states,
        task.seed,
        task.model.module.device,
    )


def _restrict_rows(plan: ExtractionPlan, rows: Integers) -> _Chunk:
    return {v: np.intersect1d(rows, plan.rows[v]) for v in plan.specs if not v.is_independent}


def _split_chunks(plan: ExtractionPlan) -> Iterator[_Chunk]:
    """Yield the rows of each variant, with a bounded amount of text at a time."""
    task = plan.task
    for chunk in chunk_examples(task.examples, task.rendering):
        yield _restrict_rows(plan, np.arange(chunk.start, chunk.stop))
    for variant in plan.specs:
        if variant.is_independent:
            examples, rows = variant.get_source_examples(task), plan.rows[variant]
            chunks = chunk_examples([examples[row] for row in rows], task.rendering)
            yield from ({variant: rows[chunk]} for chunk in chunks)


class _RequestBuilder:
    """Builds requests chunk by chunk, and records which sample each one belongs to."""

    def __init__(self, plan: ExtractionPlan) -> None:
        self._plan, self._sample_count, self._request_count = plan, 0, 0
        self._examples = {variant: variant.get_source_examples(plan.task) for variant in plan.specs}
        self.columns: list[Integers] = []
        """[samples, 3] blocks of the label, the task's row and the message index."""
        self.locations: dict[ActivationSpec, list[tuple[int, int, int]]] = defaultdict(list)
        """For each spec, runs as (first sample, first request, count)."""
        self.ranges = {
            variant: SampleRanges(*np.zeros((2, len(examples)), np.int64))
            for variant, examples in self._examples.items()
        }

    def build_chunk(self, chunk: _Chunk) -> list[Request]:
        return [r for v, rows in chunk.items() if len(rows) for r in self._build_variant(v, rows)]

    def _build_variant(self, variant: Variant, rows: Integers) -> Iterator[Request]:
        task, specs = self._plan.task, self._plan.specs[variant]
        # All specs limit the typos, so that every spec reads the same text.
        forks = {replace(spec, layer=0, span=1) for spec in self._plan.resolved_specs.values()}
        examples = [self._examples[variant][row] for row in rows.tolist()]
        examples = list(variant.transform(task, examples, list(forks)))
        segmentation = variant.get_segmentation(task)
        by_row = [list_segments(row, segmentation, task.rendering.system) for row in examples]
        counts = np.array(list(map(len, by_row)))
        if not counts.all():
            raise InputError(
                f"{examples[counts.argmin()].id} has no turn to read: all its roles are trusted."
            )
        self.ranges[variant].counts[rows] = counts
        self.ranges[variant].starts[rows] = self._sample_count + np.cumsum(counts) - counts
        segments = [segment for row in by_row for segment in row]
        labels = np.repeat([example.label or 0 for example in examples], counts)
        task_rows = np.full(len(labels), -1) if variant.is_independent else rows.repeat(counts)
        self.columns.append(np.column_stack([labels, task_rows, [s.message for s in segments]]))
        for merged, sites, group in _merge_specs(specs):
            for spec in group:
                self.locations[spec].append((self._sample_count, self._request_count, len(labels)))
            self._request_count += len(labels)
            yield from (r.with_sites(sites) for r in variant.build_requests(task, segments, merged))
        self._sample_count += len(labels)


def _merge_specs(
    specs: Sequence[ActivationSpec],
) -> Iterator[tuple[ActivationSpec, tuple[Site, ...], list[ActivationSpec]]]:
    """Group specs that one request can serve. A short span never stores all tokens at its site."""
    groups = defaultdict(list)
    for spec in specs:
        groups[spec.fork, spec.chat_template, spec.tokenization, spec.span is None].append(spec)
    for group in groups.values():
        widest = max(group, key=lambda spec: spec.span or 0)
        yield widest, tuple(dict.fromkeys(spec.engine_site for spec in group)), group


def _match_originals(
    rows: Integers, messages: Integers, ranges: Mapping[Variant, SampleRanges]
) -> Integers:
    """Return each sample's clean sample: the window at the same position in its message."""
    originals, keys = np.full(len(rows), -1), rows * (messages.max() + 1) + messages
    if CLEAN not in ranges:
        return originals

    def locate_messages(samples: Integers, queries: Integers) -> tuple[Integers, Integers]:
        first, stop = (np.searchsorted(keys[samples], queries, side) for side in ("left", "right"))
        return first, stop - first

    clean = ranges[CLEAN].get_samples()
    for variant in ranges:
        if not variant.is_independent:
            samples = ranges[variant].get_samples()
            first, count = locate_messages(samples, keys[samples])
            clean_first, clean_count = locate_messages(clean, keys[samples])
            offsets = ((np.arange(len(samples)) - first + 0.5) * clean_count // count).astype(int)
            matched = clean_count > 0
            originals[samples[matched]] = clean[(clean_first + offsets)[matched]]
    return originals
