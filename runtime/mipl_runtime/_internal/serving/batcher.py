"""Packing the requests that wait into one ragged call. There is no timer, so none waits for company."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from mipl_runtime._internal.backends import Classifier
from mipl_runtime._internal.model import Prediction
from mipl_runtime._internal.serving.protocol import Request

_BATCH_VALUES = 1 << 22  # packing is a copy, which stops paying once a call has this much work
_BRIEF_CALL = 1e-3  # seconds


def predict_together(classifier: Classifier, requests: Sequence[Request]) -> list[Prediction | Exception]:
    """An outcome for each request. If the packed call fails, each is run alone, so a fault stays its own."""
    try:
        return [*_predict_packed(classifier, requests)]
    except Exception as error:
        if len(requests) == 1:
            # Their frames hold the request, in a cycle that would keep it until the next collection.
            error.__traceback__ = error.__context__ = error.__cause__ = None
            return [error]
    return [predict_together(classifier, [request])[0] for request in requests]


def _predict_packed(classifier: Classifier, requests: Sequence[Request]) -> list[Prediction]:
    attention = any("attention" in request.outputs for request in requests)
    if len(requests) == 1:
        instances, offsets, candidates, _, _ = requests[0]
        return [classifier.predict(instances, offsets, candidates=candidates, attention=attention)]
    spans, bag, row = [], 0, 0
    for request in requests:
        spans.append(
            (
                slice(bag, bag := bag + len(request.offsets) - 1),
                slice(row, row := row + len(request.instances)),
            )
        )
    offsets = np.zeros(bag + 1, np.int64)
    candidates = None
    for request, (bags, rows) in zip(requests, spans, strict=True):
        np.add(request.offsets[1:], rows.start, out=offsets[1:][bags])
        if request.candidates is not None:
            if candidates is None:
                candidates = np.ones((bag, len(classifier.classes)), np.bool_)
            candidates[bags] = request.candidates
    instances = np.concatenate([request.instances for request in requests])
    packed = classifier.predict(instances, offsets, candidates=candidates, attention=attention)
    return [
        Prediction(
            packed.probabilities[bags],
            packed.labels[bags],
            None if packed.posterior is None else packed.posterior[bags],
            None if packed.attention is None else packed.attention[rows],
            packed.backend,
            packed.device,
        )
        for bags, rows in spans
    ]


def blank_request(classifier: Classifier, bag_count: int) -> Request:
    return Request(np.zeros((bag_count, classifier.width), np.float32), np.arange(bag_count + 1), None, {})


def measure_brief(classifier: Classifier) -> int:
    """The most instances, doubling from one, that this machine classifies within a millisecond."""

    def seconds(count: int) -> float:
        request = blank_request(classifier, count)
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
        self._waiting: deque[tuple[Request, asyncio.Future[Prediction | Exception]]] = deque()
        self._running: asyncio.Task[None] | None = None

    def submit(self, request: Request) -> "asyncio.Future[Prediction | Exception]":
        loop = asyncio.get_running_loop()
        outcome = loop.create_future()
        self._waiting.append((request, outcome))
        if self._running is None:
            self._running = loop.create_task(self._run())
        return outcome

    async def _run(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft()]
            values = batch[0][0].instances.size
            while self._waiting and len(batch) < self._max_batch:
                if (more := values + self._waiting[0][0].instances.size) > _BATCH_VALUES:
                    break
                batch.append(self._waiting.popleft())
                values = more
            requests, futures = zip(*batch, strict=True)
            self._on_batch(len(batch))
            if values <= self._brief * self._classifier.width:
                outcomes = predict_together(self._classifier, requests)
            else:
                outcomes = await asyncio.to_thread(predict_together, self._classifier, requests)
            for future, outcome in zip(futures, outcomes, strict=True):
                if not future.cancelled():
                    future.set_result(outcome)
            if self._waiting:
                await asyncio.sleep(0)  # lets these answers go out first
        self._running = None
