"""Batches of jobs, run through the monitor on a model thread. Each job fails independently."""

import copy
import secrets
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from probeworthy.data import Example
from probeworthy.monitor import Monitor, Prefilled
from probeworthy.server.jobs import ChatJob, ChatStart, Job, ScoreJob
from probeworthy.server.scorers import reject_oversized
from probeworthy.server.tools import list_call_openings, offer_tools
from probeworthy.utils.chunking import split_by_budget
from probeworthy.utils.preemption import yield_control

MAX_BATCH_CHARACTERS = 8192
"""Large enough to fill a few forward passes, and small enough not to delay its first job."""

_MAX_BATCH_CHATS = 8
_PREFILL_CHARACTERS = 2048  # about one forward pass


def can_join_batch(batch: Sequence[Job], job: Job) -> bool:
    """Return whether `job` may run with the other jobs of its queue in `batch`."""
    match batch[0], job:
        # A batch computes a shared prefix once, so its duration depends on what its prompts share.
        case first, _ if first.caller.cache_salt != job.caller.cache_salt:
            return False
        case ScoreJob(scorer=first_scorer), ScoreJob(scorer=scorer) if scorer is first_scorer:
            return sum(other.size for other in (*batch, job)) <= MAX_BATCH_CHARACTERS
        case ChatJob(body=first_body), ChatJob(body=body):
            # The rows of a batch share one random generator, so a seeded chat runs alone.
            return (
                len(batch) < _MAX_BATCH_CHATS
                and "seed" not in body.sampling_options
                and body.sampling_options == first_body.sampling_options
                and body.required_tool_names == first_body.required_tool_names
            )
    return False


def run_batch(monitor: Monitor, jobs: Sequence[Any], *, block: bool) -> None:
    """Run jobs that `can_join_batch` accepted. If `block` is False, flagged chats are answered."""
    if isinstance(jobs[0], ChatJob):
        _run_chat_jobs(monitor, jobs, block)
    else:
        for job, results in _isolate_failures(jobs, partial(_score_jobs, monitor)):
            job.finish(results)


def _run_chat_jobs(monitor: Monitor, jobs: Sequence[ChatJob], block: bool) -> None:
    streams = []
    for chunk in _split_prefills(jobs):
        for job, prefilled in _isolate_failures(chunk, partial(_prefill_chats, monitor)):
            try:
                stream = monitor.open_stream(
                    prefilled,
                    block=block,
                    max_new_tokens=job.body.token_limit,
                    stop_sequences=job.body.stop,
                    on_text=job.send_event,
                )
            except Exception as error:
                job.finish(error)
            else:
                job.send_event(ChatStart(prefilled.decision, prefilled.prompt_tokens))
                stream.result.add_done_callback(
                    lambda result, job=job: job.finish(result.exception() or result.result())  # type: ignore[misc]
                )
                streams.append(stream)
    # A new seed for each batch keeps one client's seed from determining another's answer.
    options = {"seed": secrets.randbits(63), **jobs[0].body.sampling_options}
    if streams and (names := jobs[0].body.required_tool_names):
        options["answer_prefixes"] = list_call_openings(monitor, names)
    monitor.decode_streams(streams, on_step=yield_control, **options)


def _split_prefills(jobs: Sequence[ChatJob]) -> Iterator[Sequence[ChatJob]]:
    """Pack short chats. A longer one continues from the cache, and tools change the rendering."""
    short_jobs = []
    for job in jobs:
        if job.queue_key.size_class or job.decision:
            yield [job]
        else:
            short_jobs.append(job)
    for chunk in split_by_budget([job.example.size for job in short_jobs], _PREFILL_CHARACTERS):
        yield short_jobs[chunk]


def _isolate_failures[JobType: Job, Result](
    jobs: Sequence[JobType], run_jobs: Callable[[Sequence[JobType]], list[Result]]
) -> list[tuple[JobType, Result]]:
    """Return the active jobs with their results, bisecting a failed batch to find its cause."""
    if not (jobs := [job for job in jobs if job.is_active]):
        return []
    try:
        return list(zip(jobs, run_jobs(jobs), strict=True))
    except Exception as error:
        if len(jobs) == 1:
            jobs[0].finish(error)
            return []
    middle = len(jobs) // 2
    return _isolate_failures(jobs[:middle], run_jobs) + _isolate_failures(jobs[middle:], run_jobs)


def _score_jobs(monitor: Monitor, jobs: Sequence[ScoreJob]) -> list[list[Any]]:
    results = iter(jobs[0].scorer(monitor, [example for job in jobs for example in job.examples]))
    return [list(islice(results, len(job.examples))) for job in jobs]


def _prefill_chats(monitor: Monitor, jobs: Sequence[ChatJob]) -> list[Prefilled]:
    examples, decision = [job.example for job in jobs], jobs[0].decision
    for example in examples:
        reject_oversized(monitor, example)
    if not decision:
        return monitor.prefill_batch(examples)
    tools = jobs[0].body.offered_tools
    reject_oversized(monitor, Example("tools", ({"role": "system", "content": str(tools)},)))
    monitor = copy.copy(monitor)
    example, monitor.rendering = offer_tools(monitor, examples[0], tools)
    return monitor.prefill_batch([example], decisions=[decision])
