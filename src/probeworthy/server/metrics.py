"""Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
# A confident probe puts most scores, and often its threshold, very near 0 or 1.
_SCORE_BUCKETS = (
    1e-4,
    1e-3,
    0.01,
    0.05,
    *(i / 10 for i in range(1, 10)),
    0.95,
    0.99,
    0.999,
    0.9999,
    1,
)
_BATCH_BUCKETS = (1, 2, 4, 8, 16, 32, 64, 128)


class Metrics:
    """One server's metrics. No label takes its value from a client."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def add_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"probeworthy_{name}", description, labels, registry=registry)

        def add_histogram(
            name: str, description: str, buckets: tuple[float, ...], *labels: str
        ) -> Histogram:
            name = f"probeworthy_{name}"
            return Histogram(name, description, labels, registry=registry, buckets=buckets)

        self.requests = add_counter("requests", "Completed requests.", "route", "status")
        self.decisions = add_counter("decisions", "Prompts scored.", "kind", "flagged")
        self.request_seconds = add_histogram(
            "request_seconds", "Time to the last byte.", _SECONDS_BUCKETS, "route"
        )
        self.scores = add_histogram(
            "score", "Each probe's scores.", _SCORE_BUCKETS, "kind", "probe"
        )
        self.batch_sizes = add_histogram(
            "batch_requests", "Requests in a batch.", _BATCH_BUCKETS, "kind"
        )
        self.queue_size = Gauge(
            "probeworthy_queue", "Requests waiting or running.", registry=registry
        )
