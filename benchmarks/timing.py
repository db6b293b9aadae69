"""Times several contenders fairly in one process."""

import gc
import itertools
import time
from collections.abc import Callable, Mapping
from typing import TypedDict

import numpy as np

Call = Callable[[], object]

_MOST_QUEUED_CALLS = 200


class Timing(TypedDict):
    """With fewer than a hundred samples, the 99th percentile is little more than the slowest."""

    median_us: float
    p99_us: float
    samples: int


def time_contenders(
    contenders: Mapping[str, Call], *, device: str = "cpu", seconds: float = 1.0, rounds: int = 5
) -> dict[str, Timing]:
    """Time each call for about `seconds`, and at least once a round.

    The contenders take turns over several rounds, so that a drift in the machine's speed falls on all
    alike. Each turn starts once the last one's threads have stopped spinning, and with a warm-up that
    is discarded, unless a single call outlasts the turn.

    On "cpu" the clock is the host's, which also suits a GPU call that waits for its own result. On "cuda"
    calls queue on torch's current stream, and events time them there.
    """
    sample = {"cpu": _sample_on_host, "cuda": _sample_on_stream}[device]
    turn = seconds / rounds
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    gc.disable()
    try:
        for _, (name, call) in itertools.product(range(rounds), contenders.items()):
            _wait_until_idle()
            warm_up = sample(call, turn / 10)
            samples[name] += warm_up if warm_up[0] > turn * 1e6 else sample(call, turn)
    finally:
        gc.enable()
    return {
        name: Timing(median_us=float(np.median(us)), p99_us=float(np.percentile(us, 99)), samples=len(us))
        for name, us in samples.items()
    }


def _wait_until_idle(nap: float = 0.01, patience: float = 1.0) -> None:
    """OpenMP's and ONNX Runtime's workers spin long after a call, and would take cores from the next."""
    for _ in range(round(patience / nap)):
        before = time.process_time()
        time.sleep(nap)
        if time.process_time() - before < nap / 10:
            return


def _sample_on_host(call: Call, seconds: float) -> list[float]:
    samples: list[float] = []
    clock = time.perf_counter_ns
    deadline = clock() + seconds * 1e9
    while True:
        start = clock()
        call()
        end = clock()
        samples.append((end - start) / 1e3)
        if end >= deadline:
            return samples


def _sample_on_stream(call: Call, seconds: float) -> list[float]:
    import torch

    stream = torch.cuda.current_stream()
    stream.synchronize()
    start = time.perf_counter()
    call()
    stream.synchronize()
    count = min(int(seconds / (time.perf_counter() - start)) + 1, _MOST_QUEUED_CALLS)

    events = [torch.Event("cuda", enable_timing=True) for _ in range(count + 1)]
    for event in events:
        call()
        event.record()
    stream.synchronize()
    return [earlier.elapsed_time(later) * 1e3 for earlier, later in itertools.pairwise(events)]


def microseconds(time: float) -> str:
    return f"{time:,.1f}" if time < 100 else f"{time:,.0f}"


def markdown(lines: list[list[str]]) -> str:
    """A table whose first line is its header."""
    header, *body = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([header, "|" + "---|" * len(lines[0]), *body])
