"""Training several models at once: on streams of one GPU, or in a process for each CPU core."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import joblib
import torch

from mipl_runtime._internal.bags import Bags, naming_bags
from mipl_runtime._internal.base import Floats, InputError
from mipl_training._internal.evaluation.trace import Generative, Trace
from mipl_training._internal.fitting import Checkpoint, Trainer, keep_freed_memory
from mipl_training._internal.methods import Settings

_GPU_MEMORY_SHARE = 0.25  # for the bags of the runs in flight; the rest is for their activations
_GPU_STREAMS = 10


class Job(NamedTuple):
    training: Bags
    test: Bags
    settings: Settings
    traced: bool = False


class Outcome(NamedTuple):
    position: int  # among the jobs
    probabilities: Floats  # of the test bags, after the last epoch
    seconds: float  # of training, while sharing the device with other jobs
    trace: dict[str, Any] | None


class Failure(NamedTuple):
    position: int
    cause: str


def run_jobs(
    jobs: Sequence[Job], device: torch.device, *, capture: bool = True
) -> Iterator[Outcome | Failure]:
    """Outcomes as they finish. No job's result depends on the others."""
    numbered = list(enumerate(jobs))
    if device.type == "cuda":
        room = _GPU_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]
        largest = max((job.training.instances.nbytes for job in jobs), default=1)
        together = min(max(1, int(room // largest)), _GPU_STREAMS)
        for start in range(0, len(jobs), together):
            yield from interleave(numbered[start : start + together], device, capture=capture)
        return
    # A step is mostly Python and small operations, which a second thread barely helps and a second process does.
    workers = max(1, min(len(jobs), torch.get_num_threads()))
    parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1, max_nbytes=None)
    for outcomes in parallel(joblib.delayed(_on_one_thread)(job) for job in numbered):
        yield from outcomes


def _on_one_thread(job: tuple[int, Job]) -> list[Outcome | Failure]:
    """One thread however many jobs are left, so that a resumed evaluation sums in the same order."""
    keep_freed_memory()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return interleave([job], torch.device("cpu"))
    finally:
        torch.set_num_threads(threads)


def interleave(
    jobs: list[tuple[int, Job]], device: torch.device, *, capture: bool = True
) -> list[Outcome | Failure]:
    """Queue an epoch of every job before waiting for any. A job that fails does not stop the others."""
    trainers: dict[int, Trainer] = {}
    traces: dict[int, Trace] = {}
    ended: dict[int, Outcome | Failure] = {}

    @contextmanager
    def alone(position: int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            ended[position] = Failure(position, str(error))

    for position, job in jobs:
        with alone(position):
            trainer = trainers[position] = Trainer(job.training, job.settings, device, capture=capture)
            if job.traced and isinstance(trainer.model, Generative):
                traces[position] = Trace(trainer, job.training, job.test)
    while active := [(position, job) for position, job in jobs if position not in ended]:
        for position, _ in active:
            trainers[position].start_epoch()
        for position, job in active:
            trainer, trace = trainers[position], traces.get(position)
            with alone(position), naming_bags(job.test.ids):
                trainer.finish_epoch()
                if trace:
                    trace.observe()
                if trainer.finished:
                    prediction = Checkpoint(trainer.model, ()).predict(job.test.instances, job.test.offsets)
                    content = trace.content if trace else None
                    ended[position] = Outcome(position, prediction.probabilities, trainer.seconds, content)
    return [ended[position] for position, _ in jobs]
