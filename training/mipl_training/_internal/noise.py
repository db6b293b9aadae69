"""Dropout and other noise from a run's own generator, so that runs side by side do not disturb each other."""

import torch
from torch import Tensor


class Noise:
    def __init__(self, seed: int, dropout: float, device: torch.device) -> None:
        self.generator = torch.Generator(device).manual_seed(seed)
        self._dropout = dropout

    def drop(self, activations: Tensor) -> Tensor:
        if self._dropout == 0:
            return activations
        # Drawing dominates dropout on a CPU, so each 64-bit draw is cut into four 16-bit ones.
        count = activations.numel()
        bits = torch.empty((count + 3) // 4, dtype=torch.int64, device=activations.device)
        draws = bits.random_(-(2**63), None, generator=self.generator).view(torch.int16)[:count]
        threshold = round(self._dropout * 2**16) - 2**15
        keep = draws.to(activations.dtype).sub_(threshold - 1).clamp_(0, 1)
        return activations * keep.div_(1 - self._dropout).view(activations.shape)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.generator.device)

    def integers(self, below: int, *shape: int) -> Tensor:
        return torch.randint(below, shape, generator=self.generator, device=self.generator.device)

    def logistic(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.generator.device).logit(eps=1e-7)
