"""Training several models at once: on streams of one GPU, or in a process for each CPU core."""

import os
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from warnings import catch_warnings, filterwarnings

import joblib
import torch

from mipl_runtime._internal.bags import Bags, naming_bags
from mipl_runtime._internal.base import Floats, InputError
from mipl_training._internal.evaluation.plan import Division
from mipl_training._internal.evaluation.trace import Generative, Trace
from mipl_training._internal.fitting import Checkpoint, Trainer, finished_checkpoint, keep_freed_memory
from mipl_training._internal.methods import Settings

_GPU_MEMORY_SHARE = 0.25  # for the bags of the runs in flight; the rest is for their activations
_GPU_STREAMS = 10


class Job(NamedTuple):
    """Jobs share their bags. Each copies out its own only while it runs."""

    bags: Bags
    division: Division
    settings: Settings
    traced: bool = False
    model: Path | None = None  # where to keep it


class JobResult(NamedTuple):
    position: int  # among the jobs
    probabilities: Floats  # of the test bags, after the last epoch
    seconds: float  # of training, while sharing the device with other jobs
    trace: dict[str, Any] | None
    remarks: tuple[str, ...] = ()  # as `Model.remarks`
    learned_nothing: bool = False


class Failure(NamedTuple):
    position: int
    cause: str


def run_jobs(
    jobs: Sequence[Job], device: torch.device, *, capture: bool = True
) -> Generator[JobResult | Failure, None, None]:
    """Outcomes as they finish. No job's result depends on the others. Closing it stops the workers."""
    numbered = list(enumerate(jobs))
    if device.type == "cuda":
        room = _GPU_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]
        largest = max((job.bags.instances.nbytes for job in jobs), default=1)
        together = min(max(1, int(room // largest)), _GPU_STREAMS)
        for start in range(0, len(jobs), together):
            yield from interleave(numbered[start : start + together], device, capture=capture)
        return
    # A step is mostly Python and small operations, which a second thread barely helps and a second process does.
    workers = max(1, min(len(jobs), torch.get_num_threads()))
    command = os.getpid()
    # joblib writes each large array to a temporary file once, which all the workers then map.
    parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
    tasks = (joblib.delayed(_on_one_thread)(job, command) for job in numbered)
    try:
        with catch_warnings():
            filterwarnings("ignore", module="joblib")  # about the jobs that a stop cancels
            with closing(parallel(tasks)) as finished:
                for outcomes in finished:
                    yield from outcomes
    except BrokenExecutor:
        raise InputError(
            f"one of {workers} workers was killed, perhaps for lack of memory: "
            "run the command again, with OMP_NUM_THREADS=1 for one worker"
        ) from None


def _on_one_thread(job: tuple[int, Job], command: int) -> list[JobResult | Failure]:
    """One thread however many jobs are left, so that a resumed evaluation sums in the same order."""
    if os.getpid() != command:
        _end_with(command)
    keep_freed_memory()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return interleave([job], torch.device("cpu"))
    finally:
        torch.set_num_threads(threads)


@cache
def _end_with(parent: int) -> None:
    """A command that is killed outright, as for lack of memory, cannot stop its workers."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Running:
    def __init__(self, job: Job, device: torch.device, capture: bool) -> None:
        self._job = job
        self._training, self._test = map(job.bags.select, job.division)
        self.trainer = Trainer(self._training, job.settings, device, capture=capture)
        traced = job.traced and isinstance(self.trainer.model, Generative)
        self._trace = Trace(self.trainer, self._training, self._test) if traced else None

    def finish_epoch(self, position: int) -> JobResult | None:
        """The outcome, if that was the last epoch."""
        trainer, test, trace = self.trainer, self._test, self._trace
        with naming_bags(test.ids):
            trainer.finish_epoch()
            if trace:
                trace.observe()
            if not trainer.finished:
                return None
            prediction = Checkpoint(trainer.model, ()).predict(test.instances, test.offsets)
        if self._job.model is not None:
            finished_checkpoint(trainer.model, self._training).save(self._job.model)
        found = tuple(trainer.model.remarks()), trainer.model.learned_nothing
        return JobResult(
            position, prediction.probabilities, trainer.seconds, trace.content if trace else None, *found
        )


def interleave(
    jobs: list[tuple[int, Job]], device: torch.device, *, capture: bool = True
) -> list[JobResult | Failure]:
    """Queue an epoch of every job before waiting for any. A job that fails does not stop the others."""
    running: dict[int, _Running] = {}
    ended: dict[int, JobResult | Failure] = {}

    @contextmanager
    def alone(position: int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            ended[position] = Failure(position, str(error))

    for position, job in jobs:
        with alone(position):
            running[position] = _Running(job, device, capture)
    while active := [position for position in running if position not in ended]:
        for position in active:
            running[position].trainer.start_epoch()
        for position in active:
            with alone(position):
                if outcome := running[position].finish_epoch(position):
                    ended[position] = outcome
    return [ended[position] for position, _ in jobs]
