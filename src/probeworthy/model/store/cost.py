"""Estimating a read's time and disk space before it starts."""

import shutil
import sys
import time
from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from rich.filesize import decimal

from probeworthy.model.engine.request import Request
from probeworthy.model.engine.sites import Site, as_site
from probeworthy.model.model import Model
from probeworthy.model.store.jobs import count_computed_tokens, stream_states
from probeworthy.model.store.planning import ReadPlan
from probeworthy.utils.chunking import split_by_budget
from probeworthy.utils.errors import InputError

_MIN_REPORTED_JOBS = 3
_SAMPLING_MARGIN = 1.25  # an estimate from a sample must exceed the free space by this factor


def report_cost(
    model: Model, plan: ReadPlan, directory: Path, fraction: float = 1, extra_bytes: int = 0
) -> None:
    """Reject a read that does not fit on disk, and print the cost of a long one.

    `plan` covers `fraction` of the read, and the caller needs `extra_bytes` more.
    """
    token_count = round(sum(plan.token_counts) / fraction)
    size = round(plan.byte_count / fraction) + extra_bytes
    free_bytes = shutil.disk_usage(directory).free
    subject = f"Reading {'about ' * (fraction < 1)}{token_count:,} tokens"
    if size > free_bytes * (_SAMPLING_MARGIN if fraction < 1 else 1):
        raise InputError(
            f"{subject} would store {decimal(size)}, and {directory} has {decimal(free_bytes)} "
            "free. Free some space (see `probeworthy cache`), point XDG_CACHE_HOME at a larger "
            "disk, or choose fewer layers, or heads that read fewer tokens."
        )
    if len(plan.token_counts) >= _MIN_REPORTED_JOBS * fraction:
        job = plan.load_job(len(plan.token_counts) // 2)
        seconds = token_count * measure_seconds_per_token(model, job.requests, ())
        print(
            f"{subject} will store {decimal(size)} ({decimal(free_bytes)} free) "
            f"and take one process about {timedelta(seconds=round(seconds))}.",
            file=sys.stderr,
        )


def measure_seconds_per_token(
    model: Model, requests: Sequence[Request], layers: Sequence[int | Site]
) -> float:
    """Time about one pass over `requests`, at `layers` for those that name no sites."""
    order, token_counts = count_computed_tokens(model, requests)
    chunk = next(split_by_budget(token_counts, model.engine.pack_tokens))
    sample, sites = [requests[index] for index in order[chunk]], list(map(as_site, layers))
    start_time = time.perf_counter()
    deque(stream_states(model, sample, sites), maxlen=0)
    return (time.perf_counter() - start_time) / int(token_counts[chunk].sum())
