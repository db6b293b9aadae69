"""Attention pooling beside what PyTorch offers.

Peers get each row's bag number for free, while ours works from the offsets alone. The memory floor is the
bytes that a pass must move, at the best rate of a copy and a sum over the same values. Unlike the
contenders, those two allocate nothing, so on a CPU the floor leaves out the cost of fresh pages.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from benchmarks.timing import markdown, time_contenders
from mipl_ext.ops import attention_pool

Pool = Callable[[Tensor, Tensor], Tensor]

TEMPERATURE = 0.5
# Bags on a GPU, bags on a CPU, width, and how the bags' sizes are drawn.
WORKLOADS: dict[str, tuple[int, int, int, Callable[[np.random.Generator, int], Any]]] = {
    "tiny": (200_000, 40_000, 128, lambda rng, bags: rng.integers(3, 7, bags)),
    "medium": (20_000, 4_000, 128, lambda rng, bags: rng.integers(25, 77, bags)),
    "slide": (64, 6, 512, lambda rng, bags: np.ceil(rng.lognormal(np.log(8_000), 0.8, bags))),
    "one wide bag": (1, 1, 1024, lambda _, bags: np.full(bags, 10_000)),
}


@dataclass(frozen=True)
class Layout:
    offsets: Tensor  # [B + 1]
    sizes: Tensor  # [B]
    bag: Tensor  # [N], the bag of each row
    rows: Tensor  # [N], from 0 to N - 1


def _scatter(x: Tensor, reduction: str, layout: Layout) -> Tensor:
    zeros = x.new_zeros((len(layout.sizes), *x.shape[1:]))
    if reduction == "sum":
        return zeros.index_add_(0, layout.bag, x)
    return zeros.scatter_reduce_(0, layout.bag, x, "amax", include_self=False)


def _segment(x: Tensor, reduction: str, layout: Layout) -> Tensor:
    return torch.segment_reduce(x, reduction, offsets=layout.offsets, unsafe=True)


def _weights(scores: Tensor, layout: Layout, reduce: Callable[[Tensor, str, Layout], Tensor]) -> Tensor:
    def to_rows(by_bag: Tensor) -> Tensor:
        return by_bag.index_select(0, layout.bag)

    centred = scores - to_rows(reduce(scores, "sum", layout) / layout.sizes)
    variance = reduce(centred * centred, "sum", layout) / (layout.sizes - 1).clamp(min=1)
    t = centred * to_rows(torch.rsqrt(variance + 1e-4) / TEMPERATURE)
    exponentials = torch.exp(t - to_rows(reduce(t.detach(), "max", layout)))
    return exponentials / to_rows(reduce(exponentials, "sum", layout))


def pool_eagerly(values: Tensor, scores: Tensor, layout: Layout) -> Tensor:
    return _scatter(_weights(scores, layout, _scatter)[:, None] * values, "sum", layout)


def pool_by_segment_reduce(values: Tensor, scores: Tensor, layout: Layout) -> Tensor:
    return _segment(_weights(scores, layout, _segment)[:, None] * values, "sum", layout)


def pool_by_embedding_bag(values: Tensor, scores: Tensor, layout: Layout) -> Tensor:
    """PyTorch's one fused weighted sum over ragged rows."""
    weights = _weights(scores, layout, _scatter)
    return embedding_bag(layout.rows, values, layout.offsets[:-1], mode="sum", per_sample_weights=weights)


def _contenders(layout: Layout) -> dict[str, Pool]:
    return {
        "ours": partial(attention_pool, offsets=layout.offsets, temperature=TEMPERATURE),
        "eager": partial(pool_eagerly, layout=layout),
        "segment_reduce": partial(pool_by_segment_reduce, layout=layout),
        "embedding_bag": partial(pool_by_embedding_bag, layout=layout),
        "torch.compile": partial(torch.compile(pool_eagerly, fullgraph=True, dynamic=False), layout=layout),
    }


def _step(pool: Pool, values: Tensor, scores: Tensor, grad_pooled: Tensor | None) -> tuple[Tensor, ...]:
    """The pooled values and, given their gradient, those of the values and scores."""
    if grad_pooled is None:
        return (pool(values, scores),)
    inputs = values.detach().requires_grad_(), scores.detach().requires_grad_()
    pooled = pool(*inputs)
    return pooled.detach(), *torch.autograd.grad(pooled, inputs, grad_pooled)


def _check(name: str, results: tuple[Tensor, ...], exact: tuple[Tensor, ...]) -> None:
    for result, expected in zip(results, exact, strict=True):
        error = float((result - expected).abs().max() / expected.abs().max())
        if not error < 1e-3:
            raise AssertionError(f"{name} differs from float64 by {error:.1e} of the largest value")


def _measure(workload: str, device: str) -> list[dict[str, Any]]:
    gpu_bags, cpu_bags, width, draw_sizes = WORKLOADS[workload]
    bags = cpu_bags if device == "cpu" else gpu_bags
    sizes = torch.tensor(draw_sizes(np.random.default_rng(0), bags), dtype=torch.int64, device=device)
    offsets = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
    instances = int(offsets[-1])
    layout = Layout(offsets, sizes, torch.repeat_interleave(sizes), torch.arange(instances, device=device))
    normal = partial(torch.randn, generator=torch.Generator(device).manual_seed(0), device=device)
    values, scores, upstream = normal(instances, width), normal(instances), normal(bags, width)
    spare = torch.empty_like(values)
    exact = _step(partial(pool_eagerly, layout=layout), values.double(), scores.double(), upstream.double())

    forward_bytes = values.nbytes + scores.nbytes + upstream.nbytes
    backward_bytes = 2 * values.nbytes + 2 * scores.nbytes + upstream.nbytes
    rows = []
    for name, grad_pooled, moved in [
        ("forward", None, forward_bytes),
        ("with backward", upstream, forward_bytes + backward_bytes),
    ]:
        calls = {
            who: partial(_step, pool, values, scores, grad_pooled)
            for who, pool in _contenders(layout).items()
        }
        for who, call in calls.items():
            _check(who, call(), exact[: 1 if grad_pooled is None else 3])
        timings = time_contenders(
            {**calls, "copy": partial(spare.copy_, values), "sum": values.sum}, device=device, seconds=0.4
        )

        us_per_byte = (
            min(timings.pop("copy")["median_us"] / 2, timings.pop("sum")["median_us"]) / values.nbytes
        )
        medians = {who: timing["median_us"] for who, timing in timings.items()}
        ours = medians.pop("ours")
        best_peer = min(medians, key=medians.__getitem__)
        rows.append(
            {
                "workload": workload,
                "pass": name,
                "device": device,
                "bags": bags,
                "instances": instances,
                "width": width,
                "timings": timings,
                "floor_us": moved * us_per_byte,
                "times_floor": ours / (moved * us_per_byte),
                "best_peer": best_peer,
                "speedup": medians[best_peer] / ours,
            }
        )
    return rows


def run(device: str) -> list[dict[str, Any]]:
    """One JSON-ready row for each workload and pass, on "cpu" or "cuda"."""
    return [row for workload in WORKLOADS for row in _measure(workload, device)]


def format_table(rows: list[dict[str, Any]]) -> str:
    lines = [
        ["Bags", "Instances", "Width", "Pass", "promipl, ms", "Floor, ms", "Fastest peer", "Times faster"]
    ]
    for row in rows:
        sizes = (f"{row[size]:,}" for size in ("bags", "instances", "width"))
        times = (f"{time / 1e3:.3g}" for time in (row["timings"]["ours"]["median_us"], row["floor_us"]))
        lines.append([*sizes, row["pass"], *times, row["best_peer"], f"{row['speedup']:.1f}"])
    return markdown(lines)
