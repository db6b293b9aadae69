"""One backend's row of `mipl-compare`. A child process imports this, so it needs no torch."""

import statistics
import time
from collections.abc import Callable
from math import isfinite
from typing import NamedTuple

from mipl_runtime._internal.backends import Setup
from mipl_runtime._internal.base import Floats, Indices
from mipl_runtime._internal.model import Difference, Prediction, Probes

_SECONDS = 0.3  # for each timing
_FEWEST_CALLS = 3


class Measured(NamedTuple):
    difference: Difference
    same_labels: int
    microseconds: list[float]  # none for a backend that gives NaN


def measure_backend(setup: Setup, probes: Probes, counts: list[int]) -> Measured:
    backend = setup.open()
    difference = setup.measure(backend, probes)
    if not isfinite(difference.largest):
        return Measured(difference, 0, [])

    def predict(instances: Floats, offsets: Indices) -> Prediction:
        return backend.predict(instances, offsets, None, False)

    same = predict(probes.instances, probes.offsets).labels == probes.probabilities.argmax(axis=1)
    return Measured(difference, int(same.sum()), time_calls(predict, probes, counts))


def time_calls(
    predict: Callable[[Floats, Indices], object], probes: Probes, counts: list[int]
) -> list[float]:
    """The median microseconds of a call with the first bags, for each count of them."""
    medians = []
    for count in counts:
        instances, offsets = probes.instances[: probes.offsets[count]], probes.offsets[: count + 1]
        predict(instances, offsets)  # a backend may prepare itself for each new shape
        samples: list[float] = []
        deadline = time.perf_counter() + _SECONDS
        while (start := time.perf_counter()) < deadline or len(samples) < _FEWEST_CALLS:
            predict(instances, offsets)
            samples.append(time.perf_counter() - start)
        medians.append(1e6 * statistics.median(samples))
    return medians
