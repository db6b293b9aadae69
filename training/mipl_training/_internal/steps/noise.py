"""Dropout and other noise from a run's own generator, so that runs side by side do not disturb each other."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mipl_ext import _cpu
from mipl_training._internal.steps.ranks import ALONE, Ranks


class Noise:
    """`normal` and `logistic` are for bags and weights, and every rank draws the same. `drop`, `jitter` and
    `uniform` are for instances, of which each rank has its own."""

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
        draws = self.integers(activations.numel(), torch.int16)
        threshold = round(self._dropout * 2**16) - 2**15
        keep = draws.to(activations.dtype).sub_(threshold - 1).clamp_(0, 1)
        return activations * keep.div_(1 - self._dropout).view(activations.shape)

    def jitter(self, values: Tensor, deviation: float) -> Tensor:
        """Plus uniform noise with this deviation."""
        draws = self.integers(values.numel(), torch.int8).to(values.device, values.dtype).add_(0.5)
        return values.add(draws.view(values.shape), alpha=deviation * math.sqrt(12) / 256)

    def integers(self, count: int, dtype: torch.dtype) -> Tensor:
        """Drawing dominates on a CPU, so each 64-bit draw is cut into several narrow ones."""
        words = math.ceil(count * dtype.itemsize / 8)
        if self._own.device.type == "cpu":
            return torch.from_numpy(self.host_integers(words, np.int64)).view(dtype)[:count]
        return _torchs_bits(self._own, words).view(dtype)[:count]

    def host_integers(self, count: int, dtype: type[np.integer[Any]]) -> NDArray[Any]:
        """The same draws as `integers` gives on a CPU."""
        words = math.ceil(count * np.dtype(dtype).itemsize / 8)
        if _twister_is_torchs():
            return _twisted_bits(self._own, words).view(dtype)[:count]
        return _torchs_bits(self._own, words).numpy().view(dtype)[:count]

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.generator.device)

    def uniform(self, *shape: int) -> Tensor:
        """From -1 to 1."""
        return torch.empty(shape, device=self._own.device).uniform_(-1, 1, generator=self._own)

    def logistic(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.generator.device).logit(eps=1e-7)


def _torchs_bits(generator: torch.Generator, words: int) -> Tensor:
    bits = torch.empty(words, dtype=torch.int64, device=generator.device)
    return bits.random_(-(2**63), None, generator=generator)


def _twisted_bits(generator: torch.Generator, words: int) -> NDArray[np.int64]:
    """What `_torchs_bits` draws on a CPU, where torch takes one number at a time and our kernel a vector."""
    state, bits = generator.get_state(), np.empty(words, np.int64)
    _cpu.draw_bits(state.numpy(), bits)
    generator.set_state(state)
    return bits


@cache
def _twister_is_torchs() -> bool:
    """torch does not document its generator's state, so a later version might lay it out in another way."""
    ours, theirs = (torch.Generator().manual_seed(1) for _ in range(2))
    try:
        same = all(np.array_equal(_twisted_bits(ours, 400), _torchs_bits(theirs, 400)) for _ in range(2))
    except (ValueError, RuntimeError):
        return False
    return same and torch.equal(ours.get_state(), theirs.get_state())
