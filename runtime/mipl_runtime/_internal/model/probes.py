"""Bags with PyTorch's results for them, which a backend must repeat before it is trusted."""

from dataclasses import dataclass

import numpy as np

from mipl_runtime._internal.base import Floats, Indices, Mask, offsets_from_sizes

_EQUAL, _NEAR_EQUAL = 1, 2  # positions of the bags that make standardising hard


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
        others = {name: np.concatenate([array] * times) for name, array in vars(self).items()}
        return Probes(**others | {"offsets": offsets})


def synthetic_instances(offsets: Indices, mean: Floats, scale: Floats, seed: int = 0) -> Floats:
    """Instances that are about normal once a model has scaled them, and owe nothing else to its training bags.

    They would outweigh a wide model's weights, so `model.onnx` leaves them out. That makes this function part
    of the format, and is why it hashes (by SplitMix64) where NumPy's generators might change their streams.
    """
    bits = (np.arange(1, offsets[-1] * len(mean) + 1, dtype=np.uint64) + (seed << 40)) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    bits ^= bits >> 31
    four_uniforms = bits.astype("<u8").view("<u2").reshape(-1, len(mean), 4).sum(axis=2) / 0xFFFF
    scaled = (four_uniforms - 2) * np.sqrt(3)
    for bag, spread in ((_EQUAL, 0), (_NEAR_EQUAL, 1e-3)):
        members = scaled[offsets[bag] : offsets[bag + 1]]
        members[:] = members[0] + spread * members
    instances: Floats = (scaled / scale + mean).astype(np.float32)
    return instances
