"""Sending each call to the device that finishes it sooner."""

import os
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mipl_runtime._internal.backends.native import on_gpu
from mipl_runtime._internal.base import BagError, first_line
from mipl_runtime._internal.model import Backend, ModelFile, Prediction

_BAG_SIZE = 4
_REPEATS = 5
_LONG_CALL = 0.02  # seconds; a GPU that has not caught up by then never will
_MAX_INSTANCES = 1 << 18


class Router:
    """Calls of fewer than `threshold` instances run on the CPU, where nothing has to be launched or copied.

    So do those of a forked child, which cannot use CUDA once its parent has. A call that fails on the GPU
    is repeated on the CPU, which alone decides whether the input is at fault.
    """

    def __init__(self, cpu: Backend, gpu: Backend, threshold: float) -> None:
        self._cpu, self._gpu, self._threshold = cpu.predict, gpu.predict, threshold
        self._process = os.getpid()

    def predict(
        self, instances: Any, offsets: ArrayLike, candidates: ArrayLike | None, attention: bool
    ) -> Prediction:
        if type(instances) is not np.ndarray and on_gpu(instances):
            return self._gpu(instances, offsets, candidates, attention)
        try:
            large = len(instances) >= self._threshold and os.getpid() == self._process
        except TypeError:
            large = False  # not an array, as the backend will explain
        if not large:
            return self._cpu(instances, offsets, candidates, attention)
        try:
            return self._gpu(instances, offsets, candidates, attention)
        except BagError:  # a working GPU may still overflow on one bag, in fp16
            failure = "the GPU's result for a bag was not finite, so the CPU took that call"
            threshold = self._threshold
        except Exception as error:
            failure = f"the GPU failed ({first_line(error)}), so the CPU takes every call from now on"
            threshold = float("inf")
        prediction = self._cpu(instances, offsets, candidates, attention)
        self._threshold = threshold
        warnings.warn(failure, stacklevel=1)
        return prediction


def measure_threshold(
    model: ModelFile, cpu: Backend, gpu: Backend, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The fewest instances, doubling from one small bag, at which the GPU is faster on this machine."""

    def seconds(backend: Backend) -> float:
        start = clock()
        backend.predict(instances, offsets, None, False)
        return clock() - start

    count = _BAG_SIZE
    while count <= _MAX_INSTANCES:
        instances = np.resize(model.probes.instances, (count, model.architecture.width))
        offsets = np.arange(0, count + 1, _BAG_SIZE)
        on_cpu, on_cuda = (min(seconds(backend) for _ in range(_REPEATS)) for backend in (cpu, gpu))
        if on_cuda < on_cpu:
            return count
        if on_cpu > _LONG_CALL:
            break
        count *= 2
    return float("inf")
