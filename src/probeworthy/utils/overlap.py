"""Overlapping work on the host with work on an accelerator."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch_one[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Yield each item once the next one has been produced."""
    buffered: list[Item] = []
    for item in items:
        buffered.append(item)
        if len(buffered) == 2:
            yield buffered.pop(0)
    yield from buffered


def map_in_background[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Run `map` on another thread, while this one produces an item or consumes a result."""
    with ThreadPoolExecutor(1) as pool:
        for future in prefetch_one(pool.submit(function, item) for item in items):
            yield future.result()
