"""Sharing slides out on a Ray cluster: a task for each slide, on a GPU or on all the cores of a node."""

import os
import socket
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from mipl_runtime._internal.base import InputError, UnavailableError, counted, first_line, say
from mipl_runtime._internal.imaging import Encoder, OpenEncoder, SlideError, SlideJob, Tiling
from mipl_runtime._internal.inference.extracting import Extractor, SlideResult, extract_here
from mipl_runtime._internal.inference.ray_cluster import Reply, check_capacity, connected, ray_cause

_RETRIES = 2


def extract_on_cluster(
    jobs: Sequence[SlideJob], tiling: Tiling, extractor: Extractor
) -> Generator[SlideResult, None, None]:
    assert extractor.ray is not None
    with connected(extractor.ray) as ray:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        count, cpus, gpus = plan_tasks(nodes, extractor.device, extractor.workers)
        workers = counted(min(count, len(jobs)), "Ray worker")
        say(f"extracting {counted(len(jobs), 'slide')} with {workers} on {'cuda' if gpus else 'cpu'}")
        # With no limit on its calls, a worker lives on and keeps its encoder.
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES, max_calls=0)(_reply)
        device = extractor.device if gpus else "cpu"
        waiting, running = list(reversed(jobs)), dict[Any, SlideJob]()
        while waiting or running:
            while waiting and len(running) < count:
                job = waiting.pop()
                running[task.remote(Path.cwd(), job, tiling, extractor.open_encoder, device)] = job
            (finished,), _ = ray.wait(list(running))
            job = running.pop(finished)
            try:
                result = ray.get(finished).get()
            except SlideError as error:
                result = error
            except ray.exceptions.RayTaskError as error:
                raise UnavailableError(
                    f"Ray's workers failed ({ray_cause(error)}): check that each node has this promipl"
                ) from None
            except ray.exceptions.RayError as error:
                result = SlideError(f"{job.path} killed each worker that tried it ({first_line(error)})")
            yield job, result


def plan_tasks(nodes: Sequence[dict[str, float]], device: str, workers: int | None) -> tuple[int, int, int]:
    """How many slides are at work at once, and the CPUs and GPUs of each. Threads share one copy of the encoder."""
    gpus = int(device == "cuda" or (device == "auto" and any(node.get("GPU", 0) >= 1 for node in nodes)))
    kind = "GPU" if gpus else "CPU"
    able = [node for node in nodes if node.get(kind, 0) >= 1]
    present = sum(int(node[kind]) for node in able)
    check_capacity(present, kind, workers)
    if gpus:
        return workers or present, min(int(node.get("CPU", 0) // node["GPU"]) for node in able), 1
    cpus = min(present // (workers or 1), *(int(node["CPU"]) for node in able))
    return workers or sum(int(node["CPU"]) // cpus for node in able), cpus, 0


_opened: dict[tuple[Tiling, str], Encoder] = {}


def _reply(*arguments: object) -> Reply:
    return Reply.of(_extract, *arguments)


def _extract(
    directory: Path, job: SlideJob, tiling: Tiling, open_encoder: OpenEncoder, device: str
) -> int | SlideError:
    host = socket.gethostname()
    if not (directory / job.folder).is_dir():
        raise InputError(f"{job.folder}: is missing on {host}: use a folder that all nodes share")
    os.chdir(directory)
    if (tiling, device) not in _opened:
        encoder = open_encoder(device)
        if Tiling(tile_microns=tiling.tile_microns, **encoder.identity._asdict()) != tiling:
            raise InputError(f"{tiling.encoder} has other weights on {host}")
        _opened[tiling, device] = encoder
    ((_, result),) = extract_here([job], tiling, _opened[tiling, device], quiet=True)
    return result
