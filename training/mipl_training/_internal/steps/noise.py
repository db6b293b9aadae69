"""Dropout and other noise from a run's own generator, so that runs side by side do not disturb each other."""

import numpy as np
import torch
from torch import Tensor

from mipl_training._internal.steps.ranks import ALONE, Ranks


class Noise:
    """`normal` and `logistic` are for bags and weights, and every rank draws the same. `drop` and `uniform`
    are for instances, of which each rank has its own."""

    def __init__(self, seed: int, dropout: float, device: torch.device, ranks: Ranks = ALONE) -> None:
        self.generator = torch.Generator(device).manual_seed(seed)
        self._own = self.generator if ranks.size == 1 else torch.Generator(device)
        self._key = [seed, ranks.own]
        self._dropout = dropout

    def start_epoch(self, epoch: int) -> None:
        """A rank's own generator starts each epoch afresh, so a stopped run has no state of it to keep."""
        if self._own is not self.generator:
            self._own.manual_seed(int(np.random.SeedSequence([*self._key, epoch]).generate_state(1)[0]))

    def drop(self, activations: Tensor) -> Tensor:
        if self._dropout == 0:
            return activations
        # Drawing dominates dropout on a CPU, so each 64-bit draw is cut into four 16-bit ones.
        count = activations.numel()
        bits = torch.empty((count + 3) // 4, dtype=torch.int64, device=activations.device)
        draws = bits.random_(-(2**63), None, generator=self._own).view(torch.int16)[:count]
        threshold = round(self._dropout * 2**16) - 2**15
        keep = draws.to(activations.dtype).sub_(threshold - 1).clamp_(0, 1)
        return activations * keep.div_(1 - self._dropout).view(activations.shape)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.generator.device)

    def uniform(self, *shape: int) -> Tensor:
        """From -1 to 1."""
        return torch.empty(shape, device=self._own.device).uniform_(-1, 1, generator=self._own)

    def logistic(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.generator.device).logit(eps=1e-7)
