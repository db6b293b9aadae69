"""Packing the requests that wait into one ragged call. There is no timer, so none waits for company."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from mipl_runtime._internal.backends import Classifier
from mipl_runtime._internal.model import SERVED_OUTPUTS, Prediction
from mipl_runtime._internal.serving.protocol import Request

_BATCH_VALUES = 1 << 22  # packing is a copy, which stops paying once a call has this much work
_BRIEF_CALL = 1e-3  # seconds


class BatchResult(NamedTuple):
    result: Prediction | Exception
    began: int  # when the model's call did, by `time.perf_counter_ns`
    ended: int


def predict_together(classifier: Classifier, requests: Sequence[Request]) -> list[Prediction | Exception]:
    """A result for each request. If the packed call fails, each is run alone, so a fault stays its own."""
    try:
        return [
            classifier.complete(part, coverage=request.coverage, readings=request.readings)
            for request, part in zip(requests, _predict_packed(classifier, requests), strict=True)
        ]
    except Exception as error:
        if len(requests) == 1:
            # Their frames hold the request, in a cycle that would keep it until the next collection.
            error.__traceback__ = error.__context__ = error.__cause__ = None
            return [error]
    return [predict_together(classifier, [request])[0] for request in requests]


def _predict_packed(classifier: Classifier, requests: Sequence[Request]) -> list[Prediction]:
    keywords = {SERVED_OUTPUTS[name].keyword for request in requests for name in request.outputs}
    predict = partial(classifier.predict, attention="attention" in keywords, novelty="novelty" in keywords)
    if len(requests) == 1:
        instances, offsets, candidates = requests[0][:3]
        return [predict(instances, offsets, candidates=candidates)]
    spans, bag_count, row_count = [], 0, 0
    for request in requests:
        bags = slice(bag_count, bag_count + len(request.offsets) - 1)
        rows = slice(row_count, row_count + len(request.instances))
        spans.append((bags, rows))
        bag_count, row_count = bags.stop, rows.stop
    offsets = np.zeros(bag_count + 1, np.int64)
    bag_ends = offsets[1:]
    candidates = None
    for request, (bags, rows) in zip(requests, spans, strict=True):
        np.add(request.offsets[1:], rows.start, out=bag_ends[bags])
        if request.candidates is not None:
            if candidates is None:
                candidates = np.ones((bag_count, len(classifier.classes)), np.bool_)
            candidates[bags] = request.candidates
    instances = np.concatenate([request.instances for request in requests])
    packed = predict(instances, offsets, candidates=candidates)
    return [packed.part(bags, rows) for bags, rows in spans]


def plain_request(classifier: Classifier, bag_count: int) -> Request:
    """Bags of one instance, which no model refuses."""
    return Request(np.tile(classifier.feature_means, (bag_count, 1)), np.arange(bag_count + 1), None, {})


def measure_brief(classifier: Classifier) -> int:
    """The most instances, doubling from one, that this machine classifies within a millisecond."""

    def seconds(count: int) -> float:
        request = plain_request(classifier, count)
        start = time.perf_counter()
        predict_together(classifier, [request])
        return time.perf_counter() - start

    count = 1
    while count * classifier.width <= _BATCH_VALUES and min(seconds(count) for _ in range(3)) < _BRIEF_CALL:
        count *= 2
    return count // 2


class Batcher:
    """Runs one call at a time, on the requests that arrived during the last call or turn of the event loop.

    A call of up to `brief` instances runs on the loop, since a thread would take longer to wake. A longer
    one runs on a thread, so that the loop can still answer probes and turn requests away.
    """

    def __init__(
        self, classifier: Classifier, max_batch: int, brief: int, on_batch: Callable[[int], None]
    ) -> None:
        self._classifier = classifier
        self._max_batch = max_batch
        self._brief = brief
        self._on_batch = on_batch
        self._waiting: deque[tuple[Request, asyncio.Future[BatchResult]]] = deque()
        self._running: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1)  # its own, so that no other work can hold up a call

    def submit(self, request: Request) -> "asyncio.Future[BatchResult]":
        loop = asyncio.get_running_loop()
        outcome = loop.create_future()
        self._waiting.append((request, outcome))
        if self._running is None:
            self._running = loop.create_task(self._run())
        return outcome

    async def _run(self) -> None:
        while self._waiting:
            await self._run_batch()
            if self._waiting:
                await asyncio.sleep(0)  # lets these responses go out first
        self._running = None

    async def _run_batch(self) -> None:
        requests: list[Request] = []
        futures, values = [], 0
        while self._waiting and len(requests) < self._max_batch:
            request, future = self._waiting[0]
            if requests and values + request.instances.size > _BATCH_VALUES:
                break
            self._waiting.popleft()
            requests.append(request)
            futures.append(future)
            values += request.instances.size
        self._on_batch(len(requests))
        began = time.perf_counter_ns()
        if values <= self._brief * self._classifier.width:
            results = predict_together(self._classifier, requests)
        else:
            loop = asyncio.get_running_loop()
            results = await loop.run_in_executor(self._thread, predict_together, self._classifier, requests)
        ended = time.perf_counter_ns()
        for future, result in zip(futures, results, strict=True):
            if not future.cancelled():
                future.set_result(BatchResult(result, began, ended))
