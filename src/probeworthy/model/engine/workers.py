"""Running two partitions of a job concurrently, each on half of the CPU's threads.

Threads that share one pass all idle while Python runs, and read each other's results from another
core's cache. Two concurrent passes avoid both costs.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from contextvars import copy_context

import numpy as np
import torch

from probeworthy.model.engine.request import Request
from probeworthy.model.engine.tree import sort_depth_first

_MIN_TOKENS = 512
# Use one thread if the larger partition exceeds this fraction of the total token count:
# the load imbalance then cancels the speedup.
_MAX_PARTITION_FRACTION = 0.53


def partition_requests(requests: Sequence[Request]) -> list[Sequence[int]]:
    """Return two balanced partitions of the indices of `requests`, or one if that is faster."""
    if torch.get_num_threads() % 2 or len(requests) < 2:
        return [range(len(requests))]
    order, new_counts = sort_depth_first(requests)
    first_sizes, total = new_counts.cumsum()[:-1], new_counts.sum()
    # The second partition recomputes the prefix that it shares with the first.
    lengths = [len(requests[index].context_tokens) for index in order[1:]]
    max_sizes = np.maximum(first_sizes, total - first_sizes - new_counts[1:] + lengths)
    if total < _MIN_TOKENS or max_sizes.min() > _MAX_PARTITION_FRACTION * total:
        return [range(len(requests))]
    split = int(max_sizes.argmin()) + 1
    return [order[:split], order[split:]]


def run_concurrently[Item](iterators: Sequence[Iterator[Item]]) -> Iterator[Item]:
    """Advance each iterator on its own thread, at most one item ahead, and yield all items."""
    if len(iterators) == 1:
        yield from iterators[0]
        return
    thread_count = torch.get_num_threads()
    with ExitStack() as stack:
        pools = {it: stack.enter_context(ThreadPoolExecutor(1, "worker")) for it in iterators}
        try:
            for pool in pools.values():
                pool.submit(_set_thread_count, thread_count // len(pools)).result()
        finally:
            torch.set_num_threads(thread_count)  # new threads inherit the most recent setting

        def submit_next(iterator: Iterator[Item]) -> Future[Item | None]:
            return pools[iterator].submit(copy_context().run, lambda: next(iterator, None))

        running = {submit_next(iterator): iterator for iterator in iterators}
        while running:
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            iterator = running.pop(future)
            if (item := future.result()) is not None:
                running[submit_next(iterator)] = iterator
                yield item


def _set_thread_count(thread_count: int) -> None:
    torch.get_num_threads()  # a thread's first call initialises its setting, overwriting any other
    torch.set_num_threads(thread_count)
