"""Running the ONNX graph over a call's bags, whichever library executes it."""

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mipl_runtime._internal.backends import streaming
from mipl_runtime._internal.bags import Batch, Instances, is_on_disk, plan_batches, store_of
from mipl_runtime._internal.base import (
    Floats,
    Indices,
    Mask,
    Tensors,
    check_candidates,
    check_instances,
    check_offsets,
    check_width,
)
from mipl_runtime._internal.model import OUTPUTS, Limits, ModelFile, Prediction, Weights, check_finite


class Executor(Protocol):
    backend: str
    device: str

    def run(self, outputs: tuple[str, ...], batches: Iterable[Tensors]) -> Iterator[Tensors]:
        """The `outputs` of each batch of inputs, in order. It may read ahead, and reuse what it has yielded."""


class GraphBackend:
    def __init__(self, model: ModelFile, executor: Executor, budget: int) -> None:
        self._model = model
        self._executor = executor
        self._budget = budget
        scaling = model.weights[Weights.MEAN], model.weights[Weights.SCALE]
        self._limits = Limits(model.arrays, model.architecture.width, *scaling)
        self._streamer = streaming.Streamer(model, budget)
        # Executors reuse their buffers, and the budget is for all callers. A forked child gets a lock of its own.
        self._locks: dict[int, threading.Lock] = {}

    def predict(
        self, instances: ArrayLike, offsets: ArrayLike, candidates: ArrayLike | None, attention: bool
    ) -> Prediction:
        architecture = self._model.architecture
        rows = store_of(instances).rows()
        check_width(rows.shape[1], architecture.width)
        bounds = check_offsets(offsets, len(rows))
        shape = (len(bounds) - 1, architecture.class_count)
        mask = None if candidates is None else check_candidates(candidates, *shape)
        result = Prediction(
            np.empty(shape, np.float32),
            np.empty(shape[0], np.int64),
            None if mask is None else np.empty(shape, np.float32),
            np.empty((len(rows), architecture.head_count), np.float32) if attention else None,
            self._executor.backend,
            self._executor.device,
        )

        def checked(batches: Iterable[Tensors]) -> Iterator[Tensors]:
            for batch in batches:
                yield batch  # first, so that a GPU works on it during the check
                if not self._limits.hold(batch["instances"]):
                    if not is_on_disk(rows):
                        check_instances(instances, offsets)  # which knows what was beyond float32
                    self._limits.check(rows, bounds)

        def run(outputs: tuple[str, ...], batches: Iterable[Tensors]) -> Iterator[Tensors]:
            return self._executor.run(outputs, checked(batches))

        with self._locks.setdefault(os.getpid(), threading.Lock()):
            self._run_batches(run, rows, bounds, mask, result)
            for bag in np.flatnonzero(np.diff(bounds) > self._budget).tolist():
                span = slice(bounds[bag], bounds[bag + 1])
                flags = None if mask is None else mask[bag]
                streamed = self._streamer.predict(run, rows[span], flags)
                result.probabilities[bag] = streamed["probabilities"]
                if result.posterior is not None:
                    result.posterior[bag] = streamed["posterior"]
                if result.attention is not None:
                    result.attention[span] = streamed["attention"]
        check_finite(result.probabilities, result.posterior)
        result.probabilities.argmax(axis=1, out=result.labels)
        return result

    def _run_batches(
        self,
        run: streaming.Execute,
        instances: Instances,
        offsets: Indices,
        candidates: Mask | None,
        result: Prediction,
    ) -> None:
        in_flight: deque[tuple[Batch, NDArray[np.int32]]] = deque()

        def inputs() -> Iterator[Tensors]:
            for batch in plan_batches(offsets, self._budget):
                rows = batch.rows()
                in_flight.append((batch, rows))
                tensors: Tensors = {"instances": _take(instances, batch.instances), "rows": rows}
                yield tensors if candidates is None else tensors | {"candidates": candidates[batch.bags]}

        outputs = tuple(name for name in OUTPUTS if getattr(result, name) is not None)
        for results in run(outputs, inputs()):
            batch, rows = in_flight.popleft()
            result.probabilities[batch.bags] = results["probabilities"]
            if result.posterior is not None:
                result.posterior[batch.bags] = results["posterior"]
            if result.attention is not None:
                result.attention[batch.instances] = results["attention"][rows >= 0]


def _take(instances: Instances, rows: slice | Indices) -> Floats:
    if isinstance(rows, slice):
        return np.asarray(instances[rows])
    first = rows.min()  # a batch's rows lie within one budget's span, which is all that is read from files
    taken: Floats = np.asarray(instances[first : rows.max() + 1])[rows - first]
    return taken
