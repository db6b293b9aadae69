"""A narrow model and a wide one in int8, beside our own fp32 and the general runtimes' int8."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks import peers, workloads
from benchmarks.timing import markdown, time_contenders
from mipl_ext import _cpu
from mipl_runtime import Classifier
from mipl_runtime._internal.model import ModelFile

_BAGS = {"cohort": 40, "slide": 4}
_ALLOWED = 0.05  # in the logarithm of a probability, since the model is sure of these bags


def _ours(path: Path, work: peers.Work, instruction_set: str) -> peers.Peer:
    _cpu.use_instruction_set(instruction_set)
    classifier = Classifier.load(path, backend="native", device="cpu")
    _cpu.use_instruction_set(_cpu.instruction_sets()[0])
    return lambda: [classifier.predict(work.bags.instances, work.bags.offsets).probabilities]


def _measure(model: str) -> list[dict[str, Any]]:
    bags = workloads.make_bags(workloads.SHAPES[model], _BAGS[model])
    with TemporaryDirectory() as folder:
        narrow, full = (workloads.model_path(model, name, Path(folder)) for name in ("int8", "fp32"))
        work = peers.Work(ModelFile.read(full), bags)
        best, *lesser = _cpu.instruction_sets()
        ours = {"Ours": _ours(narrow, work, best), "Ours in fp32": _ours(full, work, best)}
        if "avx2" in lesser:
            ours |= {
                "Ours on AVX2": _ours(narrow, work, "avx2"),
                "Ours in fp32 on AVX2": _ours(full, work, "avx2"),
            }
    forms = peers.int8_forms(work)
    others = peers.onnxruntime_peers(forms) | peers.openvino_peers({"static": forms["static"]})

    expected = workloads.trained(model).predict(work.bags.instances, work.bags.offsets).probabilities
    errors = {
        name: float(np.abs(np.log(np.concatenate(call()) / expected)).max())
        for name, call in (ours | others).items()
    }
    if not all(error < _ALLOWED for error in errors.values()):
        raise AssertionError(f"some differ from PyTorch: {errors}")
    timings = time_contenders(ours | peers.fastest(others), seconds=2)
    layers = (bags.width, *workloads.trained(model).model.architecture.layers)
    about = {"model": f"{model}, {' to '.join(f'{width:,}' for width in layers)}", "bags": len(bags)}
    return [
        about | {"contender": name, "largest_log_difference": errors[name], **timing}
        for name, timing in timings.items()
    ]


def run(device: str) -> list[dict[str, Any]]:
    return [row for model in _BAGS for row in _measure(model)] if device == "cpu" else []


def format_table(rows: list[dict[str, Any]]) -> str:
    best: dict[tuple[str, int, str], float] = {}
    for row in rows:
        key = row["model"], row["bags"], peers.runtime_of(row["contender"])
        best[key] = min(row["median_us"], best.get(key, np.inf))
    lines = [["Model", "Bags", "Runtime, in int8 unless named", "ms", "Its time over ours"]]
    for (model, bags, runtime), time in best.items():
        lines.append(
            [model, str(bags), runtime, f"{time / 1e3:.1f}", f"{time / best[model, bags, 'Ours']:.2f}"]
        )
    return markdown(lines)
