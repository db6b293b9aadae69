"""`Classifier.predict` on a CPU, beside that of another install, on the same files.

It runs only with MIPL_BENCH_OTHER set to that install's virtual environment.
"""

import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.inference import CASES, Case
from benchmarks.timing import markdown, microseconds

_CASES = [*CASES["cpu"], Case("cohort", 40, precision="int8"), Case("slide", 4, precision="int8")]
_ROUNDS = 7
_PROGRAM = Path(__file__).with_name("programs") / "predict_calls.py"


def _measure(case: Case, pythons: dict[str, Path], folder: Path) -> dict[str, Any]:
    bags = workloads.make_bags(workloads.SHAPES[case.model], case.bags)
    inputs: dict[str, Any] = {"instances": bags.instances, "offsets": bags.offsets}
    if case.candidates:
        inputs["candidates"] = bags.candidates
    np.savez(folder / "bags.npz", **inputs)
    files = [workloads.model_path(case.model, case.precision, folder), folder / "bags.npz"]
    times: dict[str, list[float]] = {name: [] for name in pythons}
    with ExitStack() as stack:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        workers = {
            name: stack.enter_context(
                subprocess.Popen([python, _PROGRAM, *files, folder / f"{name}.npy"], **pipes)
            )
            for name, python in pythons.items()
        }
        for _ in range(1 + _ROUNDS):
            for name, worker in workers.items():
                assert worker.stdin is not None
                assert worker.stdout is not None
                worker.stdin.write(b"\n")
                worker.stdin.flush()
                times[name].append(float(worker.stdout.readline()))
    difference = float(np.abs(np.load(folder / "ours.npy") - np.load(folder / "other.npy")).max())
    if not difference < 1e-3:
        raise AssertionError(f"{case}: the installs' probabilities differ by {difference:.1e}")
    medians = {f"{name}_us": statistics.median(own[1:]) for name, own in times.items()}  # the first warms up
    return case._asdict() | medians | {"largest_difference": difference}


def run(device: str) -> list[dict[str, Any]]:
    other = os.environ.get("MIPL_BENCH_OTHER")
    if device != "cpu" or not other:
        return []
    pythons = {"ours": Path(sys.executable), "other": Path(other, "bin", "python")}
    with TemporaryDirectory() as folder:
        return [_measure(case, pythons, Path(folder)) for case in _CASES]


def format_table(rows: list[dict[str, Any]]) -> str:
    lines = [["Model", "Precision", "Bags", "This install, µs", "The other, µs", "Times faster"]]
    for row in rows:
        model = row["model"] + ", with candidates" * row["candidates"]
        ours, other = row["ours_us"], row["other_us"]
        times = [microseconds(ours), microseconds(other), f"{other / ours:.2f}"]
        lines.append([model, row["precision"], f"{row['bags']:,}", *times])
    return markdown(lines)
