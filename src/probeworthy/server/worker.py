"""The job queue, and the scheduler of the threads that use the model, one at a time."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import copy_context
from threading import Condition, Thread

from probeworthy.data import Example
from probeworthy.monitor import Monitor
from probeworthy.server.batches import MAX_BATCH_CHARACTERS, can_join_batch, run_batch
from probeworthy.server.errors import create_shutdown_error
from probeworthy.server.jobs import Caller, Job, QueueKey, ScoreJob, Scorer
from probeworthy.server.metrics import Metrics
from probeworthy.server.time_slicing import TimeSlicedLock
from probeworthy.utils.chunking import split_by_budget
from probeworthy.utils.preemption import yield_callback

# A second batch lets a chat start while an earlier batch is still being answered.
_MAX_CHAT_BATCHES = 2
# The wait for a fuller batch: this fraction of the last batch's duration, up to the maximum.
_BATCH_WAIT_FRACTION, _MAX_BATCH_WAIT_SECONDS = 0.2, 0.05


class Worker:
    """Takes jobs from the event loop, and runs them in batches.

    Each kind and size class of job has a queue, so that no job waits for a much larger one to end.
    The queues' threads share the model in time slices, and smaller jobs preempt larger ones.
    """

    def __init__(self, metrics: Metrics, *, block: bool) -> None:
        self._metrics, self._block = metrics, block
        self._condition, self._model_lock = Condition(), TimeSlicedLock()
        self._pending: list[Job] = []
        self._running: list[Job] = []
        self._get_monitor: Callable[[Caller], Monitor] | None = None
        self._thread_counts = Counter[QueueKey]()
        self._main_queue: QueueKey | None = None  # the one that the caller of `run` serves
        self._is_closed = False
        self._deadline = math.inf

    @property
    def is_ready(self) -> bool:
        """Whether the model is loaded, and no shutdown has begun."""
        return self._get_monitor is not None and self._deadline == math.inf

    def submit_job(self, job: Job) -> None:
        with self._condition:
            self._pending.append(job)
            self._prune_jobs()
            self._assign_thread(job.queue_key)
            self._condition.notify_all()

    async def score_examples[Result](
        self, caller: Caller, examples: Sequence[Example], scorer: Scorer[Result]
    ) -> list[Result]:
        """Submit one batch at a time, so that a large request alternates with others."""
        results = []
        for chunk in split_by_budget((example.size for example in examples), MAX_BATCH_CHARACTERS):
            self.submit_job(job := ScoreJob(caller, examples[chunk], scorer))
            results += await job.receive_event()
        return results

    def set_deadline(self, seconds: float) -> None:
        """Fail all jobs that are unfinished after `seconds`. Safe in a signal handler."""
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def close(self) -> None:
        """Fail all remaining jobs, and let `run` return."""
        with self._condition:
            self._is_closed = True
            self.set_deadline(0)
            self._prune_jobs()
            self._condition.notify_all()

    def run(self, get_monitor: Callable[[Caller], Monitor]) -> None:
        """Run jobs until `close` is called, and all threads have ended."""
        with self._condition:
            self._get_monitor = get_monitor
            for job in self._pending:
                self._assign_thread(job.queue_key)
        while True:
            with self._condition:
                if self._is_closed and not self._thread_counts.total():
                    return
                # Python runs a signal's handler only once the main thread wakes.
                if not self._main_queue:
                    self._condition.wait(0.2)
            if key := self._main_queue:
                self._serve_queue(key, get_monitor, is_main=True)

    def _assign_thread(self, key: QueueKey) -> None:
        """Prefer the caller of `run`: each further thread starts a pool of compute threads."""
        max_threads = _MAX_CHAT_BATCHES if key.is_chat else 1
        if self._get_monitor and not self._is_closed and self._thread_counts[key] < max_threads:
            if self._main_queue:
                Thread(target=self._serve_queue, args=(key, self._get_monitor)).start()
            else:
                self._main_queue = key
            self._thread_counts[key] += 1

    def _serve_queue(
        self, key: QueueKey, get_monitor: Callable[[Caller], Monitor], *, is_main: bool = False
    ) -> None:
        while True:
            with self._model_lock.acquire(2 * key.size_class + key.is_chat) as yield_slice:
                start_time = time.monotonic()
                if batch := self._take_batch(key):
                    copy_context().run(self._run_batch, batch, get_monitor, yield_slice)
            with self._condition:
                if not key.is_chat:
                    self._wait_for_batch(key, len(batch), time.monotonic() - start_time)
                self._prune_jobs()
                if not self._list_pending(key):
                    self._thread_counts[key] -= 1
                    self._main_queue = None if is_main else self._main_queue
                    self._condition.notify_all()
                    return

    def _run_batch(
        self,
        batch: list[Job],
        get_monitor: Callable[[Caller], Monitor],
        yield_slice: Callable[[], None],
    ) -> None:
        def yield_or_cancel() -> None:
            yield_slice()
            if not any(job.is_active for job in batch):
                raise InterruptedError

        yield_callback.set(yield_or_cancel)
        kind = "chat" if batch[0].queue_key.is_chat else "moderation"
        self._metrics.batch_sizes.labels(kind).observe(len(batch))
        try:
            run_batch(get_monitor(batch[0].caller), batch, block=self._block)
        except Exception as error:
            for job in batch:
                job.finish(error)

    def _wait_for_batch(self, key: QueueKey, last_job_count: int, last_seconds: float) -> None:
        """Wait briefly for the last batch's clients to send again, so that batches stay full."""
        pending = self._list_pending(key)
        if sum(job.size for job in pending) < MAX_BATCH_CHARACTERS:
            self._condition.wait_for(
                lambda: len(self._list_pending(key)) >= len(pending) + last_job_count,
                min(_BATCH_WAIT_FRACTION * last_seconds, _MAX_BATCH_WAIT_SECONDS),
            )

    def _take_batch(self, key: QueueKey) -> list[Job]:
        """Dequeue the oldest job of a queue, and the later ones that can join it."""
        batch: list[Job] = []
        with self._condition:
            self._prune_jobs()
            for job in self._list_pending(key):
                if not batch or can_join_batch(batch, job):
                    batch.append(job)
                    self._pending.remove(job)
            self._running += batch
        return batch

    def _list_pending(self, key: QueueKey) -> list[Job]:
        return [job for job in self._pending if job.queue_key == key]

    def _prune_jobs(self) -> None:
        if time.monotonic() >= self._deadline:
            for job in (*self._pending, *self._running):
                job.finish(create_shutdown_error())
        self._pending = [job for job in self._pending if job.is_active]
        self._running = [job for job in self._running if job.is_active]
