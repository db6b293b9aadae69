"""`mipl-serve` and Triton under load on loopback, beside `mipl-serve` with batching off and on ONNX Runtime.

Every answer is checked, so a request that is lost or mixed up with another ends the run.
"""

import asyncio
import gc
import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import uvloop

from benchmarks import serving_triton, workloads
from benchmarks.timing import markdown
from mipl_export._internal.export import convert
from mipl_export._internal.triton import add_version

_OURS, _TRITON = "mipl-serve", "Triton"
_VARIANTS = {
    "mipl-serve, batching off": ["--max-batch", "1"],
    "mipl-serve on ONNX Runtime": ["--backend", "onnxruntime"],
    "mipl-serve on ONNX Runtime, batching off": ["--backend", "onnxruntime", "--max-batch", "1"],
}
_CLIENTS = 64
_ROUNDS = 10  # the servers take turns, so that a drift in the machine's speed falls on all alike
_VARIANT_ROUNDS = (1, 4, 8)  # the only ones in which the variants take part
_REQUESTS = 10_000  # in a round; each has a bag of its own
_LONE_REQUESTS = 300  # in a round
_MALFORMED_EVERY = 100
_TRITONS_BAD_JSON = b"failed to parse the request JSON"  # which it answers with 500
_BODY_LENGTH = re.compile(rb"\ncontent-length: *(\d+)", re.IGNORECASE)
_JSON_LENGTH = re.compile(rb"\ninference-header-content-length: *(\d+)", re.IGNORECASE)


@dataclass
class _Load:
    """Requests ready to send, with what PyTorch says of their bags."""

    messages: list[bytes]
    probabilities: np.ndarray


@dataclass
class _Server:
    pid: int
    port: int
    seconds: float = 0
    processor_seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    lone_latencies: list[float] = field(default_factory=list)
    resident_mib: list[float] = field(default_factory=list)  # after each round


def _message(number: int, instances: np.ndarray) -> bytes:
    tensor: dict[str, Any] = {"name": "instances", "datatype": "FP32", "shape": instances.shape}
    tensor["parameters"] = {"binary_data_size": instances.nbytes}
    # The outputs are named, since the servers' defaults differ.
    outputs = [{"name": name, "parameters": {"binary_data": True}} for name in ("probabilities", "labels")]
    request = {"id": str(number), "inputs": [tensor], "outputs": outputs}
    text, block = json.dumps(request).encode(), instances.tobytes()
    if number % _MALFORMED_EVERY == 0:
        text, block = [
            (text[:-5], block),
            (text, block[:-4]),
            (text.replace(b"FP32", b"FP33"), block),
            (text, np.full_like(instances, np.nan).tobytes()),
        ][number // _MALFORMED_EVERY % 4]
    head = (
        "POST /v2/models/six-feature-fp32/infer HTTP/1.1\r\nHost: localhost\r\n"
        f"Inference-Header-Content-Length: {len(text)}\r\nContent-Length: {len(text) + len(block)}\r\n\r\n"
    )
    return head.encode() + text + block


def _make_load() -> _Load:
    bags = workloads.make_bags(workloads.SHAPES["six-feature"], _REQUESTS)
    parts = np.split(np.asarray(bags.instances), bags.offsets[1:-1])
    expected = workloads.trained("six-feature").predict(bags.instances, bags.offsets)
    return _Load([_message(*entry) for entry in enumerate(parts)], expected.probabilities)


async def _send(
    port: int, messages: list[bytes], clients: int
) -> tuple[dict[int, bytes], list[float], float]:
    """Each client keeps a connection, and sends its next request when its last is answered."""
    replies: dict[int, bytes] = {}
    latencies: list[float] = []
    pending = enumerate(messages)

    async def client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for number, message in pending:
            start = time.perf_counter()
            writer.write(message)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(_BODY_LENGTH.findall(head)[0]))
            latencies.append(time.perf_counter() - start)
            replies[number] = head + body
        writer.close()

    connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(clients)]
    start = time.perf_counter()
    await asyncio.wait_for(asyncio.gather(*(client(*connection) for connection in connections)), 300)
    return replies, latencies, time.perf_counter() - start


def _check(replies: dict[int, bytes], load: _Load, count: int) -> None:
    """Every request has an answer: a refusal if it is malformed, and otherwise its own id and probabilities."""
    for number in range(count):
        head, _, body = replies[number].partition(b"\r\n\r\n")
        if number % _MALFORMED_EVERY == 0:
            right = head.startswith(b"HTTP/1.1 400") or _TRITONS_BAD_JSON in body
        elif right := head.startswith(b"HTTP/1.1 200"):
            length = int(_JSON_LENGTH.findall(head)[0])
            answer, expected = json.loads(body[:length]), load.probabilities[number]
            found = np.frombuffer(body, np.float32, len(expected), length)
            right = answer["id"] == str(number) and np.abs(found - expected).max() < 1e-4
        if not right:
            raise AssertionError(f"request {number} was answered with {replies[number]!r}")


@contextmanager
def _serving(model: Path, device: str, options: list[str]) -> Iterator[_Server]:
    command = [shutil.which("mipl-serve") or "mipl-serve", "--model", str(model), "--port", "0"]
    # One thread for the model: the load generator needs a core too, and spinning workers would take it.
    environment = {name: value for name, value in os.environ.items() if name != "MIPL_TOKEN"}
    with subprocess.Popen(
        [*command, "--device", device, *options],
        stderr=subprocess.PIPE,
        text=True,
        env=environment | {"OMP_NUM_THREADS": "1"},
    ) as process:
        try:
            assert process.stderr is not None
            if not (found := re.search(r"http://127.0.0.1:(\d+)", line := process.stderr.readline())):
                raise RuntimeError(f"mipl-serve did not start: {line}")
            yield _Server(process.pid, int(found[1]))
        finally:
            process.terminate()


@contextmanager
def _serving_in_triton(repository: Path, device: str) -> Iterator[_Server]:
    build = f"MIPL_CUDA={'ON' if device == 'cuda' else 'OFF'}"
    subprocess.run(
        ["make", "-C", Path(__file__).parents[1], "triton", build], check=True, stdout=subprocess.DEVNULL
    )
    add_version(repository / "six-feature-fp32", convert(workloads.trained("six-feature")).without_graph())
    if device == "cuda":
        config = repository / "six-feature-fp32" / "config.pbtxt"
        config.write_text(config.read_text().replace("kind: KIND_CPU", "kind: KIND_GPU, gpus: [0]"))
    threads = f"--http-thread-count={min(8, len(os.sched_getaffinity(0)))}"  # by default 8, on any machine
    backends = serving_triton.BUILD / "backends"
    with serving_triton.running_triton(repository, backends, threads, OMP_NUM_THREADS="1") as triton:
        yield _Server(triton.process.pid, triton.http_port)


def _processor_seconds(pid: int) -> float:
    """Of all its threads, in user and kernel mode."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _run_round(server: _Server, load: _Load) -> None:
    before = _processor_seconds(server.pid)
    replies, latencies, seconds = uvloop.run(_send(server.port, load.messages, _CLIENTS))
    server.processor_seconds += _processor_seconds(server.pid) - before
    _check(replies, load, _REQUESTS)
    server.latencies += latencies
    server.seconds += seconds
    replies, latencies, _ = uvloop.run(_send(server.port, load.messages[:_LONE_REQUESTS], 1))
    _check(replies, load, _LONE_REQUESTS)
    server.lone_latencies += latencies
    pages = int(Path(f"/proc/{server.pid}/statm").read_text().split()[1])
    server.resident_mib.append(pages * os.sysconf("SC_PAGE_SIZE") / 2**20)


def run(device: str) -> list[dict[str, Any]]:
    load = _make_load()
    with TemporaryDirectory() as folder, ExitStack() as stack:
        model = workloads.model_path("six-feature", "fp32", Path(folder))
        servers = {_OURS: stack.enter_context(_serving(model, device, []))}
        if serving_triton.PROGRAM.exists():
            servers[_TRITON] = stack.enter_context(_serving_in_triton(Path(folder) / "models", device))
        for name, options in _VARIANTS.items():
            servers[name] = stack.enter_context(_serving(model, device, options))
        gc.disable()  # the client's pauses would count as the server's latency
        stack.callback(gc.enable)
        for turn in range(_ROUNDS):
            for name, server in servers.items():
                if name not in _VARIANTS or turn in _VARIANT_ROUNDS:
                    _run_round(server, load)
    return [
        {
            "device": device,
            "server": name,
            "requests": len(server.latencies),
            "per_second": len(server.latencies) / server.seconds,
            "processor_us": 1e6 * server.processor_seconds / len(server.latencies),
            "median_ms": 1e3 * float(np.median(server.latencies)),
            "p99_ms": 1e3 * float(np.percentile(server.latencies, 99)),
            "lone_median_ms": 1e3 * float(np.median(server.lone_latencies)),
            "resident_mib": server.resident_mib,
        }
        for name, server in servers.items()
    ]


def format_table(rows: list[dict[str, Any]]) -> str:
    columns = {
        "Requests": ("requests", ",.0f"),
        "Requests a second": ("per_second", ",.0f"),
        "Processor time for each, µs": ("processor_us", ".0f"),
        "Median, ms": ("median_ms", ".1f"),
        "99th percentile, ms": ("p99_ms", ".1f"),
    }
    lines = [["Server", *columns]]
    lines += [[row["server"], *(format(row[key], form) for key, form in columns.values())] for row in rows]
    if all(row["server"] != _TRITON for row in rows):
        lines.append([_TRITON, "not measured: run make triton-server", *[""] * (len(columns) - 1)])
    return markdown(lines)
