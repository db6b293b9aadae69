"""The training bags on their device, and the bags that each step takes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mipl_runtime import batching
from mipl_runtime.architecture import Architecture
from mipl_runtime.arrays import Floats, Indices
from mipl_runtime.bags import Bags
from mipl_training.settings import Settings


class Step(NamedTuple):
    instances: Tensor  # [rows, d]; rows after offsets[-1] are padding
    offsets: Tensor  # [B + 1]
    candidates: Tensor  # [B, k]
    label_weights: Tensor  # [B, k]; even over the candidates at first, then as the method leaves them
    bags: Tensor  # [B], positions among the training bags


def bags_per_step(bag_count: int, batch_size: int) -> int:
    """The size, up to `batch_size`, that divides the bags most evenly."""
    return -(-bag_count // -(-bag_count // batch_size))


def in_chunks(
    instances: Floats, offsets: Indices, architecture: Architecture, device: torch.device
) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
    """Whole bags in bounded pieces: their positions and rows, and their instances and offsets on `device`."""
    for bags, rows in batching.chunks(offsets, batching.default_budget(architecture, device.type)):
        local = offsets[bags.start : bags.stop + 1] - rows.start
        yield bags, rows, torch.tensor(instances[rows], device=device), torch.tensor(local, device=device)


class Steps:
    """Deals the bags into steps of one size, in a seeded order, without reading anything back from the device.

    With `padded`, every step also has the same number of rows, as a CUDA graph needs: the rows after the
    last bag repeat an instance, and pooling gives them no weight and no gradient.
    """

    def __init__(self, bags: Bags, settings: Settings, device: torch.device, *, padded: bool) -> None:
        assert bags.candidates is not None
        self._seed = settings.seed
        self._host_sizes = np.diff(bags.offsets)
        self.size = bags_per_step(len(bags), settings.batch_size)
        self.count = -(-len(bags) // self.size)
        self._instances, self._starts, self._sizes, self._candidates = (
            torch.from_numpy(np.require(array, requirements="W")).to(device)
            for array in (bags.instances, bags.offsets[:-1], self._host_sizes, bags.candidates)
        )
        self.label_weights = self._candidates / self._candidates.sum(dim=1, keepdim=True)
        self._order = torch.zeros(self.count, self.size, dtype=torch.int64, device=device)
        self._cursor = torch.zeros(1, dtype=torch.int64, device=device)
        # The order of every epoch follows from the seed, so the fullest step of the whole run is known now.
        epochs = range(settings.epochs)
        self._capacity = max(max(self._rows(self.order(epoch))) for epoch in epochs) if padded else None

    def order(self, epoch: int) -> Indices:
        """[steps, bags]: every bag once, and the first few again where the last step would fall short."""
        shuffled = np.random.default_rng([self._seed, epoch]).permutation(len(self._host_sizes))
        return np.resize(shuffled, (self.count, self.size))

    def start(self, epoch: int) -> list[int]:
        """Begin an epoch, and return the number of rows to ask `take` for at each of its steps."""
        order = self.order(epoch)
        self._order.copy_(torch.from_numpy(order))
        self._cursor.zero_()
        return self._rows(order) if self._capacity is None else [self._capacity] * self.count

    def take(self, row_count: int) -> Step:
        bags = self._order.index_select(0, self._cursor)[0]
        self._cursor += 1
        offsets = torch.nn.functional.pad(self._sizes[bags].cumsum(0), (1, 0))
        rows = torch.arange(row_count, device=offsets.device).minimum(offsets[-1] - 1)
        shifts = self._starts[bags] - offsets[:-1]
        sources = rows + shifts[torch.searchsorted(offsets[1:], rows, right=True)]
        instances = self._instances.index_select(0, sources)
        return Step(instances, offsets, self._candidates[bags], self.label_weights[bags], bags)

    def put_back(self, step: Step) -> None:
        self.label_weights.index_copy_(0, step.bags, step.label_weights)

    def _rows(self, order: Indices) -> list[int]:
        return list(map(int, self._host_sizes[order].sum(axis=1)))
