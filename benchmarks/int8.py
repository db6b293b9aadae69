"""A narrow model and a wide one in int8, beside our own fp32 and the general runtimes' int8."""

import os
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks import peers, workloads
from benchmarks.timing import markdown, time_contenders
from mipl_ext import _cpu
from mipl_runtime import Classifier
from mipl_runtime._internal.model import ModelFile, Precision

_BAGS = {"cohort": 40, "slide": 4}
_PRECISIONS: tuple[Precision, ...] = ("fp32", "int8")
_PEERS = ("ONNX Runtime", "OpenVINO")
# In the logarithm of a probability, since the model is sure of these bags.
_ALLOWED = 0.05
_ALLOWED_A_PEER = 0.2  # they round by up to 0.07


def _ours(path: Path, work: peers.Work, instructions: str, threads: int) -> peers.Peer:
    """A classifier keeps the instruction set and the threads that it was loaded with."""
    _cpu.use_instruction_set(instructions)
    with patch.dict(os.environ, OMP_NUM_THREADS=str(threads)):
        classifier = Classifier.load(path, backend="native", device="cpu")
    _cpu.use_instruction_set(_cpu.instruction_sets()[0])
    return lambda: [classifier.predict(work.bags.instances, work.bags.offsets).probabilities]


def _measure(model: str, folder: Path) -> list[dict[str, Any]]:
    """The first row has the best instruction set and every thread, and it alone has the peers."""
    bags = workloads.make_bags(workloads.SHAPES[model], _BAGS[model])
    paths = {precision: workloads.model_path(model, precision, folder) for precision in _PRECISIONS}
    work = peers.Work(ModelFile.read(paths["fp32"]), bags)
    expected = workloads.trained(model).predict(bags.instances, bags.offsets).probabilities
    forms = peers.int8_forms(work)
    others = peers.fastest(peers.onnxruntime_peers(forms) | peers.openvino_peers({"static": forms["static"]}))

    sets = [name for name in _cpu.instruction_sets() if name in (_cpu.instruction_sets()[0], "avx2")]
    rows: list[dict[str, Any]] = []
    for instructions, threads in product(sets, sorted({1, _cpu.available_threads()}, reverse=True)):
        calls: dict[str, peers.Peer] = {} if rows else dict(others)
        calls |= {precision: _ours(path, work, instructions, threads) for precision, path in paths.items()}
        errors = {
            name: float(np.abs(np.log(np.concatenate(call()) / expected)).max())
            for name, call in calls.items()
        }
        if not all(errors[name] < (_ALLOWED_A_PEER if name in others else _ALLOWED) for name in calls):
            raise AssertionError(f"some differ from PyTorch: {errors}")
        about = {"model": model, "bags": len(bags), "instructions": instructions, "threads": threads}
        rows.append(about | {"timings": time_contenders(calls), "largest_log_differences": errors})
    return rows


def run(device: str) -> list[dict[str, Any]]:
    if device != "cpu":
        return []
    with TemporaryDirectory() as folder:
        return [row for model in _BAGS for row in _measure(model, Path(folder))]


def _milliseconds(row: dict[str, Any], runtime: str) -> float:
    """Of its fastest form."""
    own = (timing for name, timing in row["timings"].items() if peers.runtime_of(name) == runtime)
    return float(min(timing["median_us"] for timing in own)) / 1e3


def format_table(rows: list[dict[str, Any]]) -> str:
    beside_fp32 = [["Model", "Bags", "Instruction set", "Threads", "fp32, ms", "int8, ms", "Times faster"]]
    beside_peers = [["Model in int8", "Bags", "promipl, ms", *(f"{peer}, ms" for peer in _PEERS)]]
    for row in rows:
        about = [row["model"], str(row["bags"])]
        full, narrow = (_milliseconds(row, precision) for precision in _PRECISIONS)
        times = [f"{full:.1f}", f"{narrow:.1f}", f"{full / narrow:.2f}"]
        beside_fp32.append([*about, row["instructions"], str(row["threads"]), *times])
        if len(row["timings"]) > len(_PRECISIONS):
            beside_peers.append([*about, *(f"{_milliseconds(row, name):.1f}" for name in ("int8", *_PEERS))])
    return f"{markdown(beside_fp32)}\n\n{markdown(beside_peers)}"
