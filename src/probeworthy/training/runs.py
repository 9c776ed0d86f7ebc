"""A run that is planned up to its extraction, so that several runs can share one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from inspect import signature
from typing import get_args

from probeworthy.data.notices import add_concept_context
from probeworthy.training.dataset import ActivationDataset
from probeworthy.training.extraction import ExtractionPlan, extract_activations
from probeworthy.training.shared_extraction import extract_together


@dataclass(frozen=True)
class PlannedRun[Result]:
    """What a run reads, and the function from those activations to its result."""

    extraction: ExtractionPlan
    compute_result: Callable[[ActivationDataset], Result]
    scratch_bytes: int = 0
    """The disk space that `compute_result` needs."""


def make_runner[**Parameters, Result](
    plan_run: Callable[Parameters, PlannedRun[Result]], name: str
) -> Callable[Parameters, Result]:
    """Return a function `name`, with the arguments of `plan_run`, that plans and executes a run."""

    @wraps(plan_run)
    def execute_run(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        run = plan_run(*arguments, **keywords)
        return run.compute_result(extract_activations(run.extraction, run.scratch_bytes))

    (result_type,) = get_args(signature(plan_run).return_annotation)
    vars(execute_run)["__signature__"] = signature(plan_run).replace(return_annotation=result_type)
    execute_run.__name__ = execute_run.__qualname__ = name
    return execute_run


def execute_runs[Result](
    planners: Mapping[str, Callable[[], PlannedRun[Result]]],
) -> dict[str, Result]:
    """Plan every concept's run, extract for all of them at once, and return each one's result."""
    runs, results = {}, {}
    for name, plan_run in planners.items():
        with add_concept_context(name):
            runs[name] = plan_run()
    scratch_bytes = max(run.scratch_bytes for run in runs.values())
    datasets = extract_together([run.extraction for run in runs.values()], scratch_bytes)
    for (name, run), dataset in zip(runs.items(), datasets, strict=True):
        with add_concept_context(name):
            results[name] = run.compute_result(dataset)
    return results
