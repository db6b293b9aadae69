"""A real Triton on loopback, for the benchmark and the tests. `make triton-server` fetches it."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

BUILD = Path(__file__).parents[1] / "build" / "triton"
PROGRAM = BUILD / "server" / "pytriton" / "tritonserver" / "bin" / "tritonserver"

# By default it listens on every address, and asks a cloud's metadata service where it runs.
_ON_LOOPBACK = [
    "--http-address=127.0.0.1",
    "--grpc-address=127.0.0.1",
    "--allow-metrics=false",
    "--allow-sagemaker=false",
    "--allow-vertex-ai=false",
]
_NO_CLOUD = {"AWS_EC2_METADATA_DISABLED": "true"}
_PATIENCE_SECONDS = 60


class Triton(NamedTuple):
    process: subprocess.Popen[bytes]
    http_port: int
    grpc_port: int
    log: Path


@contextmanager
def running_triton(repository: Path, backends: Path, *options: str, **variables: str) -> Iterator[Triton]:
    """With its models loaded and its ports open. Its log is beside the repository."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        http_port, grpc_port = first.getsockname()[1], second.getsockname()[1]
    command = [str(PROGRAM), f"--model-repository={repository}", f"--backend-directory={backends}"]
    command += [*_ON_LOOPBACK, f"--http-port={http_port}", f"--grpc-port={grpc_port}", *options]
    log = repository.with_suffix(".log")
    with log.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | variables | _NO_CLOUD)
    try:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not _is_open(http_port):  # the last that it opens
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Triton did not start:\n{log.read_text()}")
            time.sleep(0.02)
        yield Triton(process, http_port, grpc_port, log)
    finally:
        process.kill()  # asked politely, it takes seconds
        process.wait()


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
