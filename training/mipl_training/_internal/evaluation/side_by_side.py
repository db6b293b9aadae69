"""Training several models at once: on streams of one GPU, or in a process for each CPU core."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import joblib
import torch

from mipl_runtime._internal.arrays import Floats
from mipl_runtime._internal.bags import Bags, naming_bags
from mipl_training._internal.checkpoint import Checkpoint
from mipl_training._internal.devices import keep_freed_memory
from mipl_training._internal.evaluation.trace import Generative, Trace
from mipl_training._internal.settings import Settings
from mipl_training._internal.trainer import Trainer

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


def run_jobs(jobs: Sequence[Job], device: torch.device) -> Iterator[Outcome]:
    """Outcomes as they finish. No job's result depends on the others."""
    numbered = list(enumerate(jobs))
    if device.type == "cuda":
        room = _GPU_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]
        largest = max((job.training.instances.nbytes for job in jobs), default=1)
        together = min(max(1, int(room // largest)), _GPU_STREAMS)
        for start in range(0, len(jobs), together):
            yield from interleave(numbered[start : start + together], device)
        return
    # A step is mostly Python and small operations, which a second thread barely helps and a second process does.
    workers = max(1, min(len(jobs), torch.get_num_threads()))
    parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1, max_nbytes=None)
    for outcomes in parallel(joblib.delayed(_on_one_thread)(job) for job in numbered):
        yield from outcomes


def _on_one_thread(job: tuple[int, Job]) -> list[Outcome]:
    """One thread however many jobs are left, so that a resumed evaluation sums in the same order."""
    keep_freed_memory()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return interleave([job], torch.device("cpu"))
    finally:
        torch.set_num_threads(threads)


def interleave(jobs: list[tuple[int, Job]], device: torch.device) -> list[Outcome]:
    """Queue an epoch of every job before waiting for any."""
    trainers = [Trainer(job.training, job.settings, device) for _, job in jobs]
    traces = {
        trainer: Trace(trainer, job.training, job.test)
        for (_, job), trainer in zip(jobs, trainers, strict=True)
        if job.traced and isinstance(trainer.model, Generative)
    }
    while active := [trainer for trainer in trainers if not trainer.finished]:
        for trainer in active:
            trainer.start_epoch()
        for trainer in active:
            trainer.finish_epoch()
        for trainer in traces.keys() & active:
            traces[trainer].observe()

    outcomes = []
    for (position, job), trainer in zip(jobs, trainers, strict=True):
        with naming_bags(job.test.ids):
            prediction = Checkpoint(trainer.model, ()).predict(job.test.instances, job.test.offsets)
        trace = traces[trainer].content if trainer in traces else None
        outcomes.append(Outcome(position, prediction.probabilities, trainer.seconds, trace))
    return outcomes
