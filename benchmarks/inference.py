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
from benchmarks.timing import Call, markdown, microseconds, time_contenders
from mipl_runtime import Bags, Classifier, Prediction
from mipl_runtime._internal.model import ModelFile, Precision
from mipl_training._internal.fitting import keep_freed_memory


class Case(NamedTuple):
    model: str
    bags: int
    memory: Literal["host", "pinned", "device"] = "host"  # where the input starts
    precision: Precision = "fp32"  # ours; peers always run in fp32
    candidates: bool = False  # whether the call also gives the posterior


CASES = {
    "cpu": [
        *(Case("six-feature", bags) for bags in (1, 256, 7_000)),
        Case("six-feature", 7_000, candidates=True),
        *(Case("two-layer", bags) for bags in (1, 7_000)),
        Case("birdsong", 390),
        Case("cohort", 40),
        Case("slide", 4),
    ],
    "cuda": [
        *(Case("six-feature", bags) for bags in (1, 256, 7_000, 1_000_000)),
        *(Case("six-feature", 1_000_000, "device", precision) for precision in ("fp32", "fp16")),
        *(Case("six-feature", bags, candidates=True) for bags in (1, 7_000)),
        Case("six-feature", 1_000_000, "device", candidates=True),
        Case("two-layer", 7_000),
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
    calls: dict[str, Call] = {
        "product": partial(torch.mm, matrix, matrix, out=product),
        "copy": partial(product.copy_, pinned, True),
    }
    if device == "cpu":  # PyTorch's BLAS leaves AVX-512 unused on AMD's processors
        calls["numpy"] = partial(np.matmul, matrix.numpy(), matrix.numpy(), out=product.numpy())
    times = {name: timing["median_us"] for name, timing in time_contenders(calls, device=device).items()}
    copy_time = times.pop("copy")
    return size**3 / min(times.values()), pinned.nbytes / copy_time


def _floor_us(case: Case, model: ModelFile, bags: Bags, device: str) -> float | None:
    """The dense fp32 products, or the upload if that takes longer. fp16 products are not counted."""
    posteriors = len(bags) if case.candidates else 0
    products = sum(
        array.size * (posteriors if "posterior" in name else len(bags.instances))
        for name, array in model.weights.items()
        if array.ndim == 2
    )
    compute_rate, upload_rate = _rates(device)
    compute = products / compute_rate if case.precision == "fp32" else 0
    upload = bags.instances.nbytes / upload_rate if device == "cuda" and case.memory != "device" else 0
    return max(compute, upload) or None


def _on_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else from_dlpack(array).cpu().numpy()


def _peers(case: Case, work: peers.Work) -> dict[str, peers.Peer]:
    found = peers.torch_peers(work, resident=case.memory == "device")
    if case.memory != "device":
        forms = peers.plain_forms(work)
        found |= peers.onnxruntime_peers(forms, work.device)
        if work.device == "cpu":
            found |= peers.openvino_peers(forms)
    return found


def _ours(case: Case, work: peers.Work, folder: Path) -> Callable[[], Prediction]:
    classifier = Classifier.load(workloads.model_path(case.model, case.precision, folder), device=work.device)
    inputs: dict[str, Any] = {"instances": work.bags.instances, "offsets": work.bags.offsets}
    if case.candidates:
        inputs["candidates"] = work.bags.candidates
    if case.memory == "device":
        inputs = {name: torch.tensor(array, device="cuda") for name, array in inputs.items()}
    elif case.memory == "pinned":
        inputs["instances"] = torch.tensor(inputs["instances"]).pin_memory().numpy()
    return partial(classifier.predict, inputs.pop("instances"), inputs.pop("offsets"), **inputs)


def _measure(case: Case, device: str, folder: Path) -> dict[str, Any]:
    bags = workloads.make_bags(workloads.SHAPES[case.model], case.bags)
    model = ModelFile.read(workloads.model_path(case.model, "fp32", folder))
    work = peers.Work(model, bags, device, case.candidates)
    ours, others = _ours(case, work, folder), _peers(case, work)

    output = "posterior" if case.candidates else "probabilities"
    reference = workloads.trained(case.model).predict(
        bags.instances, bags.offsets, candidates=bags.candidates
    )
    expected, result = getattr(reference, output), _on_host(getattr(ours(), output))
    error = float(np.abs(result - expected).max())
    agreement = float((result.argmax(axis=1) == expected.argmax(axis=1)).mean())
    if not (error < 1e-4 if case.precision == "fp32" else agreement >= 0.999):
        raise AssertionError(
            f"{case}: ours differs from PyTorch by {error:.1e}, and agrees on {agreement:.2%}"
        )
    for name, peer in others.items():
        peer_result = np.concatenate([_on_host(part) for part in peer()])
        if not np.abs(peer_result - expected).max() < 1e-3:
            raise AssertionError(f"{case}: {name} differs from PyTorch")

    others = peers.fastest(others)
    calls: dict[str, Callable[[], object]] = {"ours": ours, **others}
    timings = time_contenders(calls, seconds=0.5)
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


def _describe(row: dict[str, Any]) -> str:
    words = [row["model"]]
    if row["candidates"]:
        words.append("with candidates")
    if row["device"] == "cuda":
        words.append(f"{row['memory']}, {row['backend']} {row['precision']}")
    return ", ".join(words)


def format_table(rows: list[dict[str, Any]]) -> str:
    lines = [["Model", "Bags", "promipl, µs", "Floor, µs", "Fastest peer", "That peer, µs", "Times faster"]]
    for row in rows:
        lines.append(
            [
                _describe(row),
                f"{row['bags']:,}",
                microseconds(row["timings"]["ours"]["median_us"]),
                microseconds(row["floor_us"]) if row["floor_us"] else "",
                peers.runtime_of(row["best_peer"]),
                microseconds(row["timings"][row["best_peer"]]["median_us"]),
                f"{row['speedup']:.1f}",
            ]
        )
    return markdown(lines)
