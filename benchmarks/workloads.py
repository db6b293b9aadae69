"""The models and bags that the benchmarks time."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mipl_export._internal.export import convert
from mipl_runtime import Bags
from mipl_runtime._internal.base import offsets_from_sizes
from mipl_runtime._internal.model import Precision
from mipl_training import Checkpoint
from mipl_training._internal.datasets import simulate_candidates
from mipl_training._internal.fitting import Trainer
from mipl_training._internal.methods import resolve_settings


@dataclass(frozen=True)
class Shape:
    width: int
    classes: int
    sizes: tuple[int, int]
    settings: dict[str, Any] = field(default_factory=dict)


# Each network is named in full, so that a change of the defaults does not change what is timed.
_SHALLOW = {"layers": 1, "heads": "shared", "standardize": True}
_DEEP = {"layers": 2, "heads": "class", "standardize": False}
SHAPES = {
    "six-feature": Shape(6, 7, (3, 6), _SHALLOW),
    "two-layer": Shape(6, 7, (3, 6), _DEEP),
    "birdsong": Shape(38, 13, (25, 76), _DEEP),
    "cohort": Shape(512, 5, (100, 400), _SHALLOW),
    "slide": Shape(1024, 7, (2_000, 14_000), _SHALLOW | {"embedding_width": 512, "attention_width": 128}),
}


def make_bags(shape: Shape, count: int, seed: int = 0, sizes: tuple[int, int] | None = None) -> Bags:
    """Gaussian instances, of which each bag's first is shifted towards its class."""
    random = np.random.default_rng(seed)
    low, high = sizes or shape.sizes
    offsets = offsets_from_sizes(random.integers(low, high + 1, count))
    labels = random.integers(shape.classes, size=count)
    instances = random.standard_normal((offsets[-1], shape.width), np.float32)
    instances[offsets[:-1]] += (
        2 * np.random.default_rng(0).standard_normal((shape.classes, shape.width))[labels]
    )
    bags = Bags.from_arrays(instances, offsets, labels=labels, classes=range(shape.classes))
    return simulate_candidates(bags, "uniform", 1, seed)


@cache
def trained(name: str) -> Checkpoint:
    """Briefly trained, since the share of zero activations, and so our speed, depends on the weights."""
    return briefly_trained(
        make_bags(SHAPES[name], 512, seed=1, sizes=(3, 6)), epochs=20, **SHAPES[name].settings
    )


def briefly_trained(bags: Bags, **settings: Any) -> Checkpoint:
    trainer = Trainer(bags, resolve_settings(bags, **settings), torch.device("cpu"))
    return Checkpoint(trainer.run(), bags.class_names())


def model_path(name: str, precision: Precision, folder: Path) -> Path:
    path = folder / f"{name}-{precision}.onnx"
    if not path.exists():
        path.write_bytes(convert(trained(name), precision).to_bytes())
    return path
