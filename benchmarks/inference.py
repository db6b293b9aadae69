"""The whole model through the public `Classifier.predict`, beside the general runtimes."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from benchmarks import peers, workloads
from benchmarks.timing import markdown, time_contenders
from mipl_runtime import Bags, Classifier
from mipl_runtime._internal.model import ModelFile, Precision
from mipl_training._internal.fitting import keep_freed_memory


class Case(NamedTuple):
    model: str
    bags: int
    memory: Literal["host", "pinned", "device"] = "host"  # where the input starts
    precision: Precision = "fp32"  # ours; peers always run in fp32


CASES = {
    "cpu": [
        *(Case("design", bags) for bags in (1, 256, 7_000)),
        Case("class-wise", 7_000),
        Case("birdsong", 390),
        Case("slide", 4),
    ],
    "cuda": [
        *(Case("design", bags) for bags in (1, 256, 7_000, 1_000_000)),
        *(Case("design", 1_000_000, "device", precision) for precision in ("fp32", "fp16")),
        Case("class-wise", 7_000),
        Case("birdsong", 390),
        Case("slide", 64, "pinned", "fp16"),
    ],
}


@cache
def _rates(device: str) -> tuple[float, float]:
    """Multiply-adds a microsecond in a large fp32 product, and bytes a microsecond from pinned memory."""
    size = 1536 if device == "cpu" else 8192
    matrix, product = torch.randn(2, size, size, device=device)
    pinned = torch.empty(size, size, pin_memory=device == "cuda")
    calls = {
        "product": partial(torch.mm, matrix, matrix, out=product),
        "copy": partial(product.copy_, pinned, True),
    }
    timings = time_contenders(calls, device=device)
    return size**3 / timings["product"]["median_us"], pinned.nbytes / timings["copy"]["median_us"]


def _floor_us(case: Case, model: ModelFile, bags: Bags, device: str) -> float | None:
    """The dense fp32 products, or the upload if that takes longer. fp16 products are not counted."""
    products = sum(
        array.size for name, array in model.weights.items() if array.ndim == 2 and "posterior" not in name
    )
    compute_rate, upload_rate = _rates(device)
    compute = products * len(bags.instances) / compute_rate if case.precision == "fp32" else 0
    upload = bags.instances.nbytes / upload_rate if device == "cuda" and case.memory != "device" else 0
    return max(compute, upload) or None


def _on_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else from_dlpack(array).cpu().numpy()


def _measure(case: Case, device: str, folder: Path) -> dict[str, Any]:
    bags = workloads.make_bags(workloads.SHAPES[case.model], case.bags)
    model = ModelFile.read(workloads.model_path(case.model, "fp32", folder))
    classifier = Classifier.load(workloads.model_path(case.model, case.precision, folder), device=device)
    inputs: list[Any] = [bags.instances, bags.offsets]
    if case.memory == "device":
        inputs = [torch.tensor(array, device="cuda") for array in inputs]
    elif case.memory == "pinned":
        inputs[0] = torch.tensor(bags.instances).pin_memory().numpy()
    ours = partial(classifier.predict, *inputs)
    others = peers.torch_peers(model, bags, device, resident=case.memory == "device")
    if case.memory != "device":
        others |= peers.onnxruntime_peers(model, bags, device)

    expected = workloads.trained(case.model).predict(bags.instances, bags.offsets)
    probabilities = _on_host(ours().probabilities)
    error = float(np.abs(probabilities - expected.probabilities).max())
    agreement = float((probabilities.argmax(axis=1) == expected.labels).mean())
    if not (error < 1e-4 if case.precision == "fp32" else agreement >= 0.999):
        raise AssertionError(
            f"{case}: ours differs from PyTorch by {error:.1e}, and agrees on {agreement:.2%}"
        )
    for name, peer in others.items():
        if (
            not np.abs(np.concatenate([_on_host(part) for part in peer()]) - expected.probabilities).max()
            < 1e-3
        ):
            raise AssertionError(f"{case}: {name} differs from PyTorch")

    calls: dict[str, Callable[[], object]] = {"ours": ours, **others}
    timings = time_contenders(calls)
    best_peer = min(others, key=lambda name: timings[name]["median_us"])
    return case._asdict() | {
        "device": device,
        "instances": len(bags.instances),
        "backend": ours().backend,
        "largest_difference": error,
        "label_agreement": agreement,
        "timings": timings,
        "floor_us": _floor_us(case, model, bags, device),
        "best_peer": best_peer,
        "speedup": timings[best_peer]["median_us"] / timings["ours"]["median_us"],
    }


def run(device: str) -> list[dict[str, Any]]:
    keep_freed_memory()  # spares PyTorch the page faults of its temporaries
    with TemporaryDirectory() as folder:
        return [_measure(case, device, Path(folder)) for case in CASES[device]]


def format_table(rows: list[dict[str, Any]]) -> str:
    """Microseconds: the median, then the 99th percentile in brackets."""
    lines = [["Model", "Bags", "Input", "Ours", "Best peer", "Its time", "Floor", "Best peer / ours"]]
    for row in rows:
        ours, peer = (
            "{median_us:,.1f} ({p99_us:,.1f})".format(**row["timings"][who])
            for who in ("ours", row["best_peer"])
        )
        floor = f"{row['floor_us']:,.1f}" if row["floor_us"] else ""
        source = f"{row['memory']}, {row['backend']} {row['precision']}"
        lines.append(
            [
                row["model"],
                f"{row['bags']:,}",
                source,
                ours,
                row["best_peer"],
                peer,
                floor,
                f"{row['speedup']:.2f}",
            ]
        )
    return markdown(lines)
