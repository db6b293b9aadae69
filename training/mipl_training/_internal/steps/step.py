"""The tensors of one training step, and bags in pieces that fit a device."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mipl_runtime._internal.bags import Instances, chunk_bags
from mipl_runtime._internal.base import Floats, Indices
from mipl_runtime._internal.model import Architecture, default_budget


class Step(NamedTuple):
    instances: Tensor  # [rows, d]; rows after offsets[-1] are padding
    offsets: Tensor  # [B + 1]; a bag that another rank encodes is empty
    candidates: Tensor  # [B, k]
    label_weights: Tensor  # [B, k]; even over the candidates at first, then as the method leaves them
    bags: Tensor  # [B], positions among the training bags
    # [rows], where the instances are an uneven sample: the log of how many each stands for, up to a bag's constant
    log_weights: Tensor | None = None
    # Where the model will drop instances: `instances` then has only their positions, and this reads those it keeps.
    read: Callable[[Tensor], Tensor] | None = None


class HostStep(NamedTuple):
    """A `Step` for our C++ code, whose instances are not copied."""

    rows: Indices  # positions among the training instances
    offsets: Indices
    candidates: NDArray[np.bool_]
    bags: Indices
    log_weights: Floats | None
    # Gives an array that holds the instances at some of `rows`, and their positions in it.
    locate: Callable[[Indices], tuple[Floats, Indices]]


def bags_per_step(bag_count: int, batch_size: int) -> int:
    """The size, up to `batch_size`, that divides the bags most evenly."""
    steps = math.ceil(bag_count / batch_size)
    return math.ceil(bag_count / steps)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.require(array, requirements="W")).to(device)


def in_chunks(
    instances: Instances, offsets: Indices, architecture: Architecture, device: torch.device
) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
    """Whole bags in bounded pieces: their positions and rows, and their instances and offsets on `device`."""
    for bags, rows in chunk_bags(offsets, default_budget(architecture, device.type)):
        local = offsets[bags.start : bags.stop + 1] - rows.start
        yield bags, rows, to_device(np.asarray(instances[rows]), device), to_device(local, device)
