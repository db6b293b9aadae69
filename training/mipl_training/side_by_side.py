"""Training several models at once: on streams of one GPU, or in a process for each CPU core."""

import multiprocessing
import signal
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from mipl_runtime.arrays import Floats
from mipl_runtime.bags import Bags, naming_bags
from mipl_training.checkpoint import Checkpoint
from mipl_training.settings import Settings
from mipl_training.trainer import Trainer

_GPU_MEMORY_SHARE = 0.5  # for the bags of the runs in flight; the rest is for their activations


class Job(NamedTuple):
    training: Bags
    test: Bags
    settings: Settings


class Outcome(NamedTuple):
    probabilities: Floats  # of the test bags, after the last epoch
    seconds: float  # of training, while sharing the device with other jobs


def run_jobs(jobs: Sequence[Job], device: torch.device) -> Iterator[tuple[int, Outcome]]:
    """Each job's position and outcome, as it finishes. No job's result depends on the others."""
    numbered = list(enumerate(jobs))
    if device.type == "cuda":
        room = _GPU_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]
        together = max(1, int(room // max(job.training.instances.nbytes for job in jobs)))
        for start in range(0, len(jobs), together):
            yield from _interleave(numbered[start : start + together], device)
        return
    # A step is mostly Python and small operations, which a second thread barely helps and a second process does.
    workers = min(len(jobs), torch.get_num_threads())
    if workers == 1:
        yield from map(_run_on_cpu, numbered)
        return
    with multiprocessing.get_context("spawn").Pool(workers, _start_worker) as pool:
        yield from pool.imap_unordered(_run_on_cpu, numbered)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, and ends its workers
    torch.set_num_threads(1)


def _run_on_cpu(job: tuple[int, Job]) -> tuple[int, Outcome]:
    return next(_interleave([job], torch.device("cpu")))


def _interleave(jobs: list[tuple[int, Job]], device: torch.device) -> Iterator[tuple[int, Outcome]]:
    trainers = [Trainer(job.training, job.settings, device) for _, job in jobs]
    while active := [trainer for trainer in trainers if not trainer.finished]:
        for trainer in active:
            trainer.start_epoch()
        for trainer in active:
            trainer.finish_epoch()
    for (position, job), trainer in zip(jobs, trainers, strict=True):
        with naming_bags(job.test.ids):
            prediction = Checkpoint(trainer.model, (), {}).predict(job.test.instances, job.test.offsets)
        yield position, Outcome(prediction.probabilities, trainer.seconds)
