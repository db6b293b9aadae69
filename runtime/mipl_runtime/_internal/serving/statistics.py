"""Triton's statistics, from which NVIDIA's perf_analyzer tells where a request's time went."""

import time
from typing import Any

from mipl_runtime._internal.serving.protocol import MODEL_VERSION


class Statistics:
    """Totals since the server started. Moments are those of `time.perf_counter_ns`."""

    def __init__(self) -> None:
        self.calls = 0
        self._successes = self._failures = 0
        self._success_ns = self._failure_ns = 0
        self._input_ns = self._queue_ns = self._model_ns = self._output_ns = 0
        self._last_success = 0.0  # seconds since 1970

    def add_success(
        self, arrived: int, received: int, queued: int, began: int, ended: int, done: int
    ) -> None:
        """The moments of its headers, its last byte, its decoding, the model's call, and its answer."""
        self._successes += 1
        self._success_ns += done - arrived
        self._input_ns += queued - received
        self._queue_ns += began - queued
        self._model_ns += ended - began
        self._output_ns += done - ended
        self._last_success = time.time()

    def add_failure(self, arrived: int, done: int) -> None:
        self._failures += 1
        self._failure_ns += done - arrived

    def report(self, name: str) -> dict[str, Any]:
        durations = {
            "success": (self._successes, self._success_ns),
            "fail": (self._failures, self._failure_ns),
            "queue": (self._successes, self._queue_ns),
            "compute_input": (self._successes, self._input_ns),
            "compute_infer": (self._successes, self._model_ns),
            "compute_output": (self._successes, self._output_ns),
            "cache_hit": (0, 0),
            "cache_miss": (0, 0),
        }
        model = {
            "name": name,
            "version": MODEL_VERSION,
            "last_inference": round(1000 * self._last_success),
            "inference_count": self._successes,
            "execution_count": self.calls,
            "inference_stats": {
                stage: {"count": count, "ns": ns} for stage, (count, ns) in durations.items()
            },
            "batch_stats": [],
            "memory_usage": [],
        }
        return {"model_stats": [model]}
