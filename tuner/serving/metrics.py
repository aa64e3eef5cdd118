"""The server's figures, for Prometheus. No label holds anything that a client wrote."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from routetune.serving.limits import Room

_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    """One server's, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "routetune_requests",
            "Requests that have ended. The status 499 is a client that went away.",
            ["route", "model", "status"],
            registry=registry,
        )
        self._durations = Histogram(
            "routetune_request_seconds",
            "From a request's headers to the end of its answer, for those that were answered.",
            ["route", "model"],
            buckets=_BUCKETS_S,
            registry=registry,
        )
        self._tokens = Counter(
            "routetune_tokens",
            "Tokens of prompts and of answers.",
            ["model", "kind"],
            registry=registry,
        )
        self._queued = Gauge(
            "routetune_queue_requests", "Requests that wait or run.", ["model"], registry=registry
        )
        self._capacity = Gauge(
            "routetune_queue_capacity", "How many may wait or run.", ["model"], registry=registry
        )
        self._series = cache(lambda metric, *labels: metric.labels(*labels))

    def watch(self, model: str, queue: Room) -> None:
        """Report this model's queue."""
        self._queued.labels(model).set_function(lambda: queue.taken)
        self._capacity.labels(model).set(queue.size)

    def count_request(self, route: str, model: str, status: int, duration_s: float) -> None:
        """`route` is a pattern, and not the path that was asked for."""
        self._series(self._requests, route, model, status).inc()
        if status == 200:
            self._series(self._durations, route, model).observe(duration_s)

    def count_tokens(self, model: str, prompt: int, new: int) -> None:
        """Add those of one request."""
        self._series(self._tokens, model, "prompt").inc(prompt)
        self._series(self._tokens, model, "new").inc(new)
