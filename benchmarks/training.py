"""The default method's training: on a CPU its step and the whole command, and on a GPU its throughput.

With MIPL_BENCH_OTHER set to another install's virtual environment, a last table compares the two.
"""

import json
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarks import cohorts, workloads
from benchmarks.timing import markdown, time_contenders
from mipl_runtime import Bags, read_bags
from mipl_training._internal.evaluation import Division, Job, JobResult, run_jobs
from mipl_training._internal.fitting import Trainer, keep_freed_memory
from mipl_training._internal.methods import Promipl, resolve_settings

_BAGS = 3_066  # a training split of Kather-KMeansSeg
_EPOCHS = 100
_KATHER = cohorts.DATA / "benchmarks" / "Kather-KMeansSeg" / "Kather-KMeansSeg.mat"
_WIDE, _WIDE_SHAPE = "wide slides", workloads.Shape(1024, 4, (1_000, 2_000))


def _sets() -> dict[str, Bags]:
    """Without the real data, generated bags stand in for the first set, and the second is left out."""
    if _KATHER.exists():
        kather = read_bags(_KATHER)
        sets = {
            _KATHER.stem: kather.select(np.random.default_rng(0).permutation(len(kather))[:_BAGS]),
            "cohort A": cohorts.make_cohort("A", 0)[0],
        }
    else:
        sets = {"six-feature bags": workloads.make_bags(workloads.SHAPES["six-feature"], _BAGS)}
    return sets | {_WIDE: workloads.make_bags(_WIDE_SHAPE, 32)}


def _step_times(programs: Path, thread_counts: list[int], files: list[Path]) -> Any:
    script = Path(__file__).with_name("programs") / "training_steps.py"
    line = [programs / "python", script, ",".join(map(str, thread_counts)), *files]
    return json.loads(subprocess.check_output(list(map(str, line))))


def _command_seconds(programs: Path, threads: int, data: Path) -> float:
    with TemporaryDirectory() as folder:
        line = [programs / "mipl-train", data, "--device", "cpu", "--out", Path(folder, "run")]
        start = time.perf_counter()
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        subprocess.run(list(map(str, line)), check=True, capture_output=True, env=environment)
        return time.perf_counter() - start


def _cpu_rows() -> list[dict[str, Any]]:
    """Each row has a "step" or a "command", which holds each install's times."""
    installs = {"ours": Path(sys.executable).parent}
    if other := os.environ.get("MIPL_BENCH_OTHER"):
        installs["other"] = Path(other, "bin")
    thread_counts = sorted({1, torch.get_num_threads()})
    rows: list[dict[str, Any]] = []
    with TemporaryDirectory() as folder:
        files: dict[str, Path] = {}
        for name, bags in _sets().items():
            assert bags.candidates is not None
            files[name] = Path(folder, f"{len(files)}.npz")  # of only the arrays that every release reads
            np.savez(files[name], instances=bags.instances, offsets=bags.offsets, candidates=bags.candidates)
        steps = {who: _step_times(place, thread_counts, [*files.values()]) for who, place in installs.items()}
        for (position, name), threads in product(enumerate(files), thread_counts):
            times = {who: found[position][str(threads)] for who, found in steps.items()}
            rows.append({"device": "cpu", "set": name, "threads": threads, "step": times})
        del files[_WIDE]
        if _KATHER.exists():  # with its published split and its true labels, so that there is a report
            files[_KATHER.stem] = _KATHER
        for (name, data), threads in product(files.items(), thread_counts):
            seconds = {who: _command_seconds(place, threads, data) for who, place in installs.items()}
            rows.append({"device": "cpu", "set": name, "threads": threads, "command": seconds})
    return rows


def _epoch_rate(bags: Bags, device: str, **chosen: Any) -> float:
    trainer = Trainer(bags, resolve_settings(bags, epochs=1000, **chosen), torch.device(device))

    def epoch() -> None:
        trainer.start_epoch()
        trainer.finish_epoch()

    epoch()
    return len(bags) / time_contenders({"epoch": epoch}, seconds=1.5)["epoch"]["median_us"] * 1e6


def _splits_rate(bags: Bags, device: str, splits: int) -> float:
    """As `mipl-eval` trains them, with the start of its workers and the capture of its graphs."""
    division = Division(np.arange(len(bags)), np.arange(1))
    jobs = [Job(bags, division, resolve_settings(bags, epochs=_EPOCHS, seed=seed)) for seed in range(splits)]
    start = time.perf_counter()
    finished = sum(isinstance(outcome, JobResult) for outcome in run_jobs(jobs, torch.device(device)))
    return finished * _EPOCHS * len(bags) / (time.perf_counter() - start)


def run(device: str) -> list[dict[str, Any]]:
    if device == "cpu":
        return _cpu_rows()
    keep_freed_memory()
    bags = workloads.make_bags(workloads.SHAPES["six-feature"], _BAGS)
    few = bags.select(range(200))
    with patch.object(Promipl, "capturable", False):
        rates = {"one bag a step": _epoch_rate(few, device, batch_size=1)}
    rates["one bag a step, in a CUDA graph"] = _epoch_rate(few, device, batch_size=1)
    rates["the default step"] = _epoch_rate(bags, device)
    rates["mipl-eval, one split"] = _splits_rate(bags, device, 1)
    rates["mipl-eval, ten splits"] = _splits_rate(bags, device, 10)
    baseline = rates["one bag a step"]
    return [
        {"device": device, "work": work, "bags_per_second": rate, "speedup": rate / baseline}
        for work, rate in rates.items()
    ]


def _cpu_tables(rows: list[dict[str, Any]]) -> list[list[list[str]]]:
    steps = [["A step on", "Bags", "Threads", "Fused, ms", "PyTorch, ms", "Its matrix products alone, ms"]]
    commands = [["`mipl-train` on", "Threads", "Seconds"]]
    compared = [["Training", "Threads", "This install", "The other", "Times faster"]]
    for row in rows:
        name, threads = row["set"], str(row["threads"])
        if found := row.get("step"):
            times = (f"{found['ours'][part]:.1f}" for part in ("step", "pytorch", "products"))
            steps.append([name, str(found["ours"]["bags"]), threads, *times])
            # Another version may take another number of bags at a step.
            found = {who: own["step"] / own["bags"] * found["ours"]["bags"] for who, own in found.items()}
            work = f"A step on {name}, ms"
        else:
            found, work = row["command"], f"`mipl-train` on {name}, s"
            commands.append([name, threads, f"{found['ours']:.1f}"])
        if other := found.get("other"):
            ours = found["ours"]
            compared.append([work, threads, f"{ours:.1f}", f"{other:.1f}", f"{other / ours:.1f}"])
    return [table for table in (steps, commands, compared) if table[1:]]


def format_table(rows: list[dict[str, Any]]) -> str:
    if rows[0]["device"] == "cpu":
        return "\n\n".join(map(markdown, _cpu_tables(rows)))
    lines = [[row["work"], f"{row['bags_per_second']:,.0f}"] for row in rows]
    return markdown([["Training", "Bags a second"], *lines])
