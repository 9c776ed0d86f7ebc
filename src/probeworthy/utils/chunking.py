"""Splitting a long job into chunks of bounded size."""

from collections.abc import Iterable, Iterator


def split_by_budget(costs: Iterable[float], budget: float) -> Iterator[slice]:
    """Yield chunks of items. A chunk ends once the `costs` after its first item reach `budget`.

    So no boundary depends on another chunk: if whole chunks are removed, the rest split as before.
    """
    start, stop, total_cost = 0, 0, 0.0
    for stop, cost in enumerate(costs, 1):
        total_cost += cost if stop > start + 1 else 0
        if total_cost >= budget:
            yield slice(start, stop)
            start, total_cost = stop, 0
    if start < stop:
        yield slice(start, stop)
