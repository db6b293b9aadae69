"""Bags with PyTorch's results for them, which a backend must repeat before it is trusted."""

from dataclasses import dataclass, replace

import numpy as np

from mipl_ext import _cpu
from mipl_runtime._internal.base import Floats, Indices, Mask, offsets_from_sizes


@dataclass(frozen=True, eq=False)
class Probes:
    instances: Floats
    offsets: Indices
    candidates: Mask
    probabilities: Floats  # PyTorch's in float64; in a version 1 file, in fp32
    posterior: Floats
    rounding: Floats  # [B], how far PyTorch's own fp32 results stray from those

    def repeated(self, times: int) -> "Probes":
        offsets = offsets_from_sizes(np.tile(np.diff(self.offsets), times))
        arrays = {name: np.concatenate([array] * times) for name, array in vars(self).items()}
        return replace(Probes(**arrays), offsets=offsets)


def synthetic_instances(offsets: Indices, mean: Floats, scale: Floats, seed: int = 0) -> Floats:
    """Instances that are about normal once a model has scaled them, and owe nothing else to its training bags.

    The model files leave them out, so the C library makes them too: csrc/core/probes.h says how.
    """
    values = _cpu.synthetic_instances(offsets.tolist(), mean.tolist(), scale.tolist(), seed)
    return np.frombuffer(values, np.float32).reshape(-1, len(mean))
