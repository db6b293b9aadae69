"""The training bags on their device, and the bags that each step takes."""

import numpy as np
import torch
from torch import Tensor

from mipl_runtime.arrays import Floats, Indices, Mask


class Steps:
    """Deals the bags into steps of one size, in a seeded order, without reading anything back from the device.

    With `padded`, every step also has the same number of rows, as a CUDA graph needs: the rows after the
    last bag repeat an instance, and pooling gives them no weight and no gradient.
    """

    def __init__(
        self,
        instances: Floats,
        offsets: Indices,
        candidates: Mask,
        *,
        batch_size: int,
        epochs: int,
        seed: int,
        device: torch.device,
        padded: bool,
    ) -> None:
        self._seed = seed
        self._host_sizes = np.diff(offsets)
        self.count = -(-len(candidates) // batch_size)
        self.bags_per_step = -(-len(candidates) // self.count)
        self._instances, self._starts, self._sizes, self._candidates = (
            torch.from_numpy(np.require(array, requirements="W")).to(device)
            for array in (instances, offsets[:-1], self._host_sizes, candidates)
        )
        self._order = torch.zeros(self.count, self.bags_per_step, dtype=torch.int64, device=device)
        self._cursor = torch.zeros(1, dtype=torch.int64, device=device)
        # The order of every epoch follows from the seed, so the fullest step of the whole run is known now.
        self._capacity = (
            max(self._rows(self.order(epoch)).max() for epoch in range(epochs)) if padded else None
        )

    def order(self, epoch: int) -> Indices:
        """[steps, bags]: every bag once, and the first few again where the last step would fall short."""
        shuffled = np.random.default_rng([self._seed, epoch]).permutation(len(self._host_sizes))
        return np.resize(shuffled, (self.count, self.bags_per_step))

    def start(self, epoch: int) -> list[int]:
        """Begin an epoch, and return the number of rows to ask `take` for at each of its steps."""
        order = self.order(epoch)
        self._order.copy_(torch.from_numpy(order))
        self._cursor.zero_()
        return [
            int(rows)
            for rows in (self._rows(order) if self._capacity is None else [self._capacity] * self.count)
        ]

    def take(self, row_count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The next step's instances, offsets and candidates."""
        bags = self._order.index_select(0, self._cursor)[0]
        self._cursor += 1
        offsets = torch.nn.functional.pad(self._sizes[bags].cumsum(0), (1, 0))
        rows = torch.arange(row_count, device=offsets.device).minimum(offsets[-1] - 1)
        shifts = self._starts[bags] - offsets[:-1]
        sources = rows + shifts[torch.searchsorted(offsets[1:], rows, right=True)]
        return self._instances.index_select(0, sources), offsets, self._candidates[bags]

    def _rows(self, order: Indices) -> Indices:
        rows: Indices = self._host_sizes[order].sum(axis=1)
        return rows
