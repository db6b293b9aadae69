"""Classifying pieces with Ray Data: an actor for each GPU, or else each CPU, with a warm `Classifier`."""

import os
import pickle
import socket
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mipl_runtime._internal.backends import Classifier
from mipl_runtime._internal.base import InputError, UnavailableError, counted, file_sha256, say
from mipl_runtime._internal.inference.ensemble import Ensemble
from mipl_runtime._internal.inference.job import InferenceJob, JobOutput
from mipl_runtime._internal.inference.pieces import Piece
from mipl_runtime._internal.inference.ray_cluster import Reply, check_capacity, connected, ray_cause

_MOST_ATTEMPTS = 3


@dataclass(frozen=True)
class WorkerModels:
    """How a worker opens the models that the driver has seen."""

    directory: Path  # relative paths start here
    paths: Sequence[Path]
    hashes: Sequence[str]
    backend: str
    device: str
    max_instances: int | None
    release: str = field(default_factory=lambda: version("promipl"))

    def open(self) -> Ensemble:
        host = socket.gethostname()
        if (own := version("promipl")) != self.release:  # another release may refuse other bags
            raise InputError(
                f"{host} has promipl {own}, and the driver {self.release}: install the same on both"
            )
        if not self.directory.is_dir():
            raise InputError(
                f"{self.directory}: is missing on {host}: run from a folder that all nodes share"
            )
        os.chdir(self.directory)
        for path, sha256 in zip(self.paths, self.hashes, strict=True):
            if file_sha256(path) != sha256:
                raise InputError(f"{path}: is another model on {host}, or has changed since the start")
        load = partial(
            Classifier.load, backend=self.backend, device=self.device, max_instances=self.max_instances
        )
        return Ensemble(list(map(load, self.paths)), self.paths)

    @property
    def needs_gpu(self) -> bool:
        return self.device == "cuda" or self.backend == "tensorrt"


class _Attempts:
    """Ray starts a dead worker again and resends its piece, for ever, even if the piece is what kills it."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def add(self, position: int) -> int:
        self._counts[position] += 1
        return self._counts[position]


class _Worker:
    def __init__(self, models: WorkerModels, job: InferenceJob, attempts: Any) -> None:
        self._attempts = attempts
        self._models = models
        self._job = job

    @cached_property
    def _ensemble(self) -> Ensemble:
        return self._models.open()

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        return {"reply": pickle.dumps(Reply.of(self._classify, *pickle.loads(row["piece"])))}

    def _classify(self, position: int, piece: Piece) -> JobOutput:
        import ray

        if ray.get(self._attempts.add.remote(position)) > _MOST_ATTEMPTS:
            raise UnavailableError(
                f"{piece.source}: {_MOST_ATTEMPTS} workers died on the same bags: check their memory"
            )
        return self._job.run(self._ensemble, self._models.device, piece)


def classify_on_cluster(
    address: str, workers: int | None, models: WorkerModels, job: InferenceJob, pieces: Sequence[Piece]
) -> list[JobOutput]:
    with connected(address) as ray:
        models = _without_unusable_gpus(ray, models)
        device, count = plan_workers(ray.cluster_resources(), models, workers)
        count = min(count, len(pieces))
        say(f"classifying {counted(len(pieces), 'piece')} with {counted(count, 'Ray worker')} on {device}")
        if device == "cpu":  # a worker on a GPU keeps "auto", and with it the CPU, should its own GPU fail
            models = replace(models, device="cpu")
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = False
        attempts = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_Attempts).remote()
        rows = ray.data.from_items(
            [{"piece": pickle.dumps(entry)} for entry in enumerate(pieces)], override_num_blocks=len(pieces)
        ).map(
            _Worker,
            fn_constructor_args=(models, job, attempts),
            compute=ray.data.ActorPoolStrategy(size=count),
            num_cpus=int(device == "cpu"),
            num_gpus=int(device == "cuda"),
        )
        try:
            return [pickle.loads(row["reply"]).get() for row in rows.iter_rows()]
        except ray.exceptions.RayError as error:
            raise UnavailableError(
                f"Ray's workers failed ({ray_cause(error)}): "
                "check that each node has this promipl, and enough memory"
            ) from None


def _without_unusable_gpus(ray: Any, models: WorkerModels) -> WorkerModels:
    """Ray counts GPUs that may not work. Under "auto" one is tried, before the workers are sized by them."""
    if models.device != "auto" or models.needs_gpu or ray.cluster_resources().get("GPU", 0) < 1:
        return models
    try:
        obstacle = ray.get(ray.remote(num_cpus=0, num_gpus=1, max_retries=0)(_gpu_obstacle).remote(models))
    except ray.exceptions.RayError as error:
        obstacle = f"the worker that tried one failed ({ray_cause(error)})"
    if obstacle is None:
        return models
    warnings.warn(f"the cluster's GPUs are not used: {obstacle}", stacklevel=1)
    return replace(models, device="cpu")


def _gpu_obstacle(models: WorkerModels) -> str | None:
    try:
        replace(models, device="cuda").open()
    except InputError as error:  # what is not the GPU's fault, the workers will meet and report
        return str(error) if isinstance(error, UnavailableError) else None
    return None


def plan_workers(resources: dict[str, float], models: WorkerModels, workers: int | None) -> tuple[str, int]:
    """The workers' device, and their number."""
    on_gpus = models.device != "cpu" and (models.needs_gpu or resources.get("GPU", 0) >= 1)
    kind = "GPU" if on_gpus else "CPU"
    present = int(resources.get(kind, 0))
    check_capacity(present, kind, workers)
    return "cuda" if on_gpus else "cpu", workers or present
