"""Classifying pieces with Ray Data: an actor for each GPU, or else each CPU, with a warm `Classifier`."""

import os
import pickle
import socket
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mipl_runtime._internal.backends import Classifier
from mipl_runtime._internal.base import InputError, UnavailableError, file_sha256, first_line, say
from mipl_runtime._internal.inference.connecting import connected
from mipl_runtime._internal.inference.ensemble import Ensemble
from mipl_runtime._internal.inference.job import Done, InferenceJob
from mipl_runtime._internal.inference.pieces import Piece

_MOST_ATTEMPTS = 3


@dataclass(frozen=True)
class Opening:
    """How a worker opens the models that the driver has seen."""

    directory: Path  # relative paths start here
    models: Sequence[Path]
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
        members = []
        for model, sha256 in zip(self.models, self.hashes, strict=True):
            if file_sha256(model) != sha256:
                raise InputError(f"{model}: is another model on {host}, or has changed since the start")
            members.append(
                Classifier.load(
                    model, backend=self.backend, device=self.device, max_instances=self.max_instances
                )
            )
        return Ensemble(members, self.models)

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
    """Errors and warnings travel back as values, so that the driver reports them as a lone process would."""

    def __init__(self, opening: Opening, job: InferenceJob, attempts: Any) -> None:
        self._attempts = attempts
        self._opening = opening
        self._job = job

    @cached_property
    def _ensemble(self) -> Ensemble:
        return self._opening.open()

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        import ray

        position, piece = pickle.loads(row["piece"])
        outcome: Done | InputError | MemoryError
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            try:
                if ray.get(self._attempts.add.remote(position)) > _MOST_ATTEMPTS:
                    raise UnavailableError(
                        f"{piece.source}: {_MOST_ATTEMPTS} workers died on the same bags: check their memory"
                    )
                outcome = self._job.run(self._ensemble, self._opening.device, piece)
            except (InputError, MemoryError) as error:
                outcome = error
        return {"outcome": pickle.dumps((outcome, [str(warning.message) for warning in caught]))}


def classify_on_cluster(
    address: str, workers: int | None, opening: Opening, job: InferenceJob, pieces: Sequence[Piece]
) -> list[Done]:
    # Ray reports a dead worker on standard output, which is for results.
    with redirect_stdout(sys.stderr), connected(address) as ray:
        opening = _without_unusable_gpus(ray, opening)
        device, count = plan_workers(ray.cluster_resources(), opening, workers)
        count = min(count, len(pieces))
        say(f"classifying {len(pieces):,} pieces with {count:,} Ray workers on {device}")
        if device == "cpu":  # a worker on a GPU keeps "auto", and with it the CPU, should its own GPU fail
            opening = replace(opening, device="cpu")
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = False
        attempts = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_Attempts).remote()
        rows = ray.data.from_items(
            [{"piece": pickle.dumps(entry)} for entry in enumerate(pieces)], override_num_blocks=len(pieces)
        ).map(
            _Worker,
            fn_constructor_args=(opening, job, attempts),
            compute=ray.data.ActorPoolStrategy(size=count),
            num_cpus=int(device == "cpu"),
            num_gpus=int(device == "cuda"),
        )
        done = []
        try:
            for row in rows.iter_rows():
                outcome, messages = pickle.loads(row["outcome"])
                for message in messages:
                    warnings.warn(message, stacklevel=1)
                if isinstance(outcome, Exception):
                    raise outcome
                done.append(outcome)
        except ray.exceptions.RayError as error:
            raise UnavailableError(
                f"Ray's workers failed ({first_line(getattr(error, 'cause', None) or error)}): "
                "check that each node has this promipl, and enough memory"
            ) from None
        return done


def _without_unusable_gpus(ray: Any, opening: Opening) -> Opening:
    """Ray counts GPUs that may not work. Under "auto" one is tried, before the workers are sized by them."""
    if opening.device != "auto" or opening.needs_gpu or ray.cluster_resources().get("GPU", 0) < 1:
        return opening
    try:
        obstacle = ray.get(ray.remote(num_cpus=0, num_gpus=1, max_retries=0)(_gpu_obstacle).remote(opening))
    except ray.exceptions.RayError as error:
        obstacle = f"the worker that tried one failed ({first_line(getattr(error, 'cause', None) or error)})"
    if obstacle is None:
        return opening
    warnings.warn(f"the cluster's GPUs are not used: {obstacle}", stacklevel=1)
    return replace(opening, device="cpu")


def _gpu_obstacle(opening: Opening) -> str | None:
    try:
        replace(opening, device="cuda").open()
    except InputError as error:  # what is not the GPU's fault, the workers will meet and report
        return str(error) if isinstance(error, UnavailableError) else None
    return None


def plan_workers(resources: dict[str, float], opening: Opening, workers: int | None) -> tuple[str, int]:
    """The workers' device, and their number."""
    on_gpus = opening.device != "cpu" and (opening.needs_gpu or resources.get("GPU", 0) >= 1)
    kind = "GPU" if on_gpus else "CPU"
    present = int(resources.get(kind, 0))
    if present < (workers or 1):  # Ray would wait for ever
        raise UnavailableError(
            f"the Ray cluster has {present} {kind}s, and each of {workers or 1} workers needs one: "
            "add nodes, or change --workers or --device"
        )
    return "cuda" if on_gpus else "cpu", workers or present
