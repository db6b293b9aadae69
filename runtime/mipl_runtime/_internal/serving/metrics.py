"""What the server tells Prometheus."""

from collections.abc import Callable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = [step * 10.0**power for power in range(-4, 2) for step in (1, 2.5, 5)]
_REQUESTS = [2**power for power in range(9)]


class Metrics:
    """No label takes its value from a request, so clients cannot make the registry grow."""

    def __init__(self, waiting: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        requests = Counter(
            "mipl_requests", "Inference requests, by HTTP status.", ["code"], registry=registry
        )
        self.requests = cache(requests.labels)  # by status; finding a label anew is slow
        self.bags = Counter("mipl_bags", "Bags classified.", registry=registry)
        self.seconds = Histogram(
            "mipl_request_seconds",
            "From a request's headers to its result.",
            buckets=_SECONDS,
            registry=registry,
        )
        self.batch = Histogram(
            "mipl_batch_requests", "Requests in one call of the model.", buckets=_REQUESTS, registry=registry
        )
        queue = Gauge("mipl_queue_requests", "Requests accepted and not yet answered.", registry=registry)
        queue.set_function(waiting)
        reloads = Counter("mipl_reloads", "Reloads of the model, by result.", ["result"], registry=registry)
        self.reloads_done, self.reloads_failed = reloads.labels("done"), reloads.labels("failed")
