"""A long read as jobs. One process runs a job and writes one shard per site.

A state's last bits depend on the other tokens in its pass. So jobs are split by size and never by
time: a read that is resumed or distributed runs the same passes.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from probeworthy.model.engine.request import Indices, Request
from probeworthy.model.engine.sites import Site, States
from probeworthy.model.engine.tree import sort_depth_first
from probeworthy.model.model import Model
from probeworthy.model.store.entries import compute_entries
from probeworthy.model.store.shards import write_shard
from probeworthy.utils.chunking import split_by_budget
from probeworthy.utils.overlap import map_in_background

# The limits of one job. The operations take about ten seconds, which an interruption loses.
_MAX_CPU_OPERATIONS, _MAX_GPU_OPERATIONS = 2e12, 2e15
_MAX_STATE_BYTES = 64 * 2**20
_MAX_COMPUTED_TOKENS = 2**17
_MAX_REQUEST_TOKENS = 2**21

type Destinations = dict[Site, tuple[Path, Tensor]]
"""Each site's directory and reference activations."""


@dataclass(frozen=True)
class Job:
    requests: list[Request]
    missing: dict[Site, NDArray[np.bool_]]
    """For each site, which of `requests` to store."""


def count_computed_tokens(model: Model, requests: Sequence[Request]) -> tuple[list[int], Indices]:
    """Return the indices of `requests` in depth-first order, and the tokens computed for each."""
    order, new_counts = sort_depth_first(requests)
    lengths = np.array([requests[index].length for index in order])
    return order, new_counts if model.engine.shares_prefixes else lengths


def split_into_jobs(
    model: Model, requests: Sequence[Request], strides: dict[Site, int]
) -> Iterator[tuple[list[int], int]]:
    """Yield each job's indices and computed token count. Neighbours in the tree share a job.

    `strides` holds the bytes per position at each site.
    """
    order, token_counts = count_computed_tokens(model, requests)
    lengths, state_bytes = np.array(
        [(r.length, len(r.requested) * sum(strides[s] for s in r.sites or ())) for r in requests]
    )[order].T
    is_cpu = model.module.device.type == "cpu"
    max_operations = _MAX_CPU_OPERATIONS if is_cpu else _MAX_GPU_OPERATIONS
    token_operations = 2 * model.engine.block_parameters * (max(s.layer for s in strides) + 1)
    fractions = [
        token_counts / min(max_operations / token_operations, _MAX_COMPUTED_TOKENS),
        state_bytes / _MAX_STATE_BYTES,
        lengths / _MAX_REQUEST_TOKENS,
    ]
    for chunk in split_by_budget(np.max(fractions, axis=0), 1):
        yield order[chunk], int(lengths[chunk.start] + token_counts[chunk][1:].sum())


def stream_states(
    model: Model, requests: Sequence[Request], sites: Sequence[Site] = ()
) -> Iterator[tuple[int, States]]:
    """Yield each request's index and its finite states on the CPU."""
    for index, states in model.engine.stream(requests, sites, host=True):
        yield index, model.validate_states(requests[index], states)


def run_job(model: Model, destinations: Destinations, job: Job) -> dict[Site, Path]:
    """Compute the states of `job`, and return the shard written for each site."""
    return _write_shards(destinations, job, dict(stream_states(model, job.requests)))


def run_jobs(
    model: Model, destinations: Destinations, jobs: Iterable[Job]
) -> Iterator[dict[Site, Path]]:
    """Run `jobs` in this process, writing each one while the next is computed."""
    results = ((job, dict(stream_states(model, job.requests))) for job in jobs)
    return map_in_background(lambda result: _write_shards(destinations, *result), results)


def _write_shards(
    destinations: Destinations, job: Job, states: dict[int, States]
) -> dict[Site, Path]:
    entries, paths = compute_entries(job.requests), {}
    for site, (directory, reference) in destinations.items():
        if rows := np.flatnonzero(job.missing[site]).tolist():
            site_states = [states[row].pop(site) for row in rows]
            paths[site] = write_shard(directory, entries[rows], site_states, reference)
    return paths
