"""All that an audit reads, as one extraction."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from probeworthy.data import Example, Split
from probeworthy.model import chunk_examples
from probeworthy.probes import Probe
from probeworthy.stats import Integers
from probeworthy.studies.audit.config import AuditConfig
from probeworthy.studies.audit.long_answers import AnswersInLongText
from probeworthy.studies.audit.long_context import plan_long_context
from probeworthy.studies.audit.results import CLEAN_TEXT
from probeworthy.training import (
    CLEAN,
    ExtractionPlan,
    ExtraRows,
    PerturbedRows,
    TrainingTask,
    Variant,
    get_traffic_rows,
    list_fit_requirements,
    plan_extraction,
)
from probeworthy.training.methods import Method, ModelSelection, list_specs
from probeworthy.typos import FAMILIES

_TRAINING_FAMILIES = ("augmentation", "noise")
_SUITE_ROWS_PER_LONG_ROW = 8  # a row in long text costs about as much as all families of these


@dataclass(frozen=True, eq=False)
class SampledVariants:
    """Variants, by name, that are tested on some rows only."""

    rows: Integers
    variants: Mapping[str, Variant]


@dataclass(frozen=True, eq=False)
class AuditPlan:
    """What is fitted and tested, on which rows."""

    task: TrainingTask
    config: AuditConfig
    methods: Mapping[str, Method]
    """Empty if the audit was given a probe."""
    subject: Method | Probe
    """The method of the probe to save, or the given probe."""
    splits: Sequence[Split]
    variants: Mapping[str, Variant]
    """The conditions in which every row is tested, starting with clean text."""
    robustness_suite: SampledVariants
    long_context: SampledVariants
    test_sets: Mapping[str, ExtraRows]
    repeated_test_rows: Mapping[str, list[str]]
    """For each test set, the ids of rows that were dropped because they repeat training rows."""
    extraction: ExtractionPlan
    prompt_probe: Probe | None = None
    """The probe that is searched beside a probe on answers, if it was given."""

    def iterate_examples(self, variant: Variant, rows: Integers) -> Iterator[Sequence[Example]]:
        """Yield `rows` in `variant` as the model reads them, in chunks of bounded size."""
        specs = {replace(s, layer=0, span=1) for s in self.extraction.resolved_specs.values()}
        source = variant.get_source_examples(self.task)
        examples = [source[row] for row in rows.tolist()]
        for chunk in chunk_examples(examples, self.task.rendering):
            yield variant.transform(self.task, examples[chunk], list(specs))


def plan_audit(
    task: TrainingTask,
    subject: Mapping[str, Method] | Probe,
    splits: Sequence[Split],
    test_examples: Mapping[str, Sequence[Example]],
    config: AuditConfig,
) -> AuditPlan:
    """Plan the audit of a probe, or of methods by name, the first of which is saved."""
    saved: Method | Probe
    training_hashes: Integers
    if isinstance(subject, Probe):
        methods, saved, requirements = {}, subject, []
        specs = saved_specs = suite_specs = list(subject.specs)
        training_hashes = np.append(subject.training.row_hashes, subject.calibration_hashes)
    else:
        methods, saved = dict(subject), _select_saved_method(subject)
        compared = [saved, *list(methods.values())[1:]]
        requirements = [item for m in compared for item in list_fit_requirements(task, m)]
        specs, suite_specs, saved_specs = (
            [spec for method in compared[:count] for spec in list_specs(method)]
            for count in (None, 2, 1)
        )
        extra = {variant for variant, _ in saved.list_requirements() if variant.is_independent}
        training_hashes = task.hash_rows(
            row for v in (CLEAN, *extra) if test_examples for row in v.get_source_examples(task)
        )

    test_sets, repeated = {}, {}
    for name, examples in test_examples.items():
        is_repeated = np.isin(task.hash_rows(examples), training_hashes)
        test_sets[name] = ExtraRows(f"test data {name}", list(compress(examples, ~is_repeated)))
        repeated[name] = [row.id for row in compress(examples, is_repeated)]

    variants = {CLEAN_TEXT: CLEAN} | {family: PerturbedRows(family) for family in config.typos}
    requirements += [(variant, spec) for variant in variants.values() for spec in specs]
    requirements += [(v, spec) for v in test_sets.values() if v.examples for spec in saved_specs]

    order = np.random.default_rng(task.seed).permutation(len(task.labels))
    suite = _sample_robustness_suite(task, order, config)
    class_size = -(-config.robustness_rows // (2 * _SUITE_ROWS_PER_LONG_ROW))
    long_rows, long_variants = plan_long_context(task, suite_specs, order, class_size)
    if task.segmentation.scope == "response":
        long_variants = {name: AnswersInLongText(**vars(v)) for name, v in long_variants.items()}
    long_context = SampledVariants(long_rows, long_variants)
    sampled = {v: sample.rows for sample in (suite, long_context) for v in sample.variants.values()}
    complete = {variant for variant, _ in requirements}
    requirements += [(variant, spec) for variant in sampled for spec in suite_specs]
    rows = get_traffic_rows(task) | {v: sampled[v] for v in sampled if v not in complete}
    extraction = plan_extraction(task, requirements, rows)
    return AuditPlan(
        task,
        config,
        methods,
        saved,
        splits,
        variants,
        suite,
        long_context,
        test_sets,
        repeated,
        extraction,
    )


def _select_saved_method(methods: Mapping[str, Method]) -> Method:
    """Return the first method or, in a layer sweep, a selection among its layers."""
    first = next(iter(methods.values()))
    layers = [m for name, m in methods.items() if m.name == first.name != name]
    if len(layers) < 2:
        return first
    description = f"{first.description}, at the layer that each fold selects"
    return ModelSelection(layers, name=first.name, description=description)


def _sample_robustness_suite(
    task: TrainingTask, order: Integers, config: AuditConfig
) -> SampledVariants:
    """A rare class still gets a quarter of the sample, or all the rows that it has."""
    size = config.robustness_rows
    reserved = np.concatenate([order[task.labels[order] == c][: -(-size // 4)] for c in (0, 1)])
    rows = np.sort(np.append(reserved, order[~np.isin(order, reserved)])[: max(size, 2)])
    excluded = (*config.typos, *_TRAINING_FAMILIES)
    families = [name for name in FAMILIES if size and config.typos and name not in excluded]
    return SampledVariants(rows, {family: PerturbedRows(family) for family in families})
