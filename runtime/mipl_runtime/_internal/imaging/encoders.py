"""An encoder: a network that turns a square of pixels into one instance, whichever library runs it."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mipl_ext import _cpu
from mipl_runtime._internal.base import Floats, InputError

WEIGHTS_VARIABLE = "MIPL_TIMM_WEIGHTS"
IMAGENET_MEAN, IMAGENET_STD = "0.485,0.456,0.406", "0.229,0.224,0.225"
# How far a tile's features may lie from PyTorch's on a CPU, as a share of their length. TF32 is off by about 1e-3.
TOLERANCES = {"fp32": 2e-4, "fp16": 2e-2}

PROBE_TILES = 3

# On a CPU, larger batches only fall out of the cache.
_BATCH_PIXELS = {"cpu": 4 * 224**2, "cuda": 64 * 224**2}
_LARGEST_BATCH = 64
_MOST_GPU_READERS = 16


class EncoderSource(NamedTuple):
    """An encoder as its user names it. What is None is the encoder's own."""

    name: str  # of timm, of a repository after "hf-hub:", or of an .onnx file
    weights: Path | None = None
    pixels: int | None = None
    mean: str | None = None
    std: str | None = None

    @property
    def is_onnx(self) -> bool:
        return self.name.lower().endswith(".onnx")


class EncoderIdentity(NamedTuple):
    """All that decides what an encoder makes of a tile. The fields are those of `Tiling`."""

    encoder: str
    weights_sha256: str
    tile_pixels: int
    mean: str
    std: str


@dataclass(frozen=True)
class Encoder:
    """Several threads may call it at once."""

    identity: EncoderIdentity
    run: Callable[[Floats], NDArray[Any]]  # from normalised tiles [n, 3, side, side]
    backend: str
    device: str

    def __str__(self) -> str:
        return f"{self.identity.encoder} with {self.backend} on {self.device}"

    @property
    def batch_size(self) -> int:
        return batch_size(self.identity.tile_pixels, self.device)

    @property
    def threads(self) -> int:
        """How many should read tiles and call it. Each holds a batch."""
        cores: int = _cpu.available_threads()
        return cores if self.device == "cpu" else min(cores + 1, _MOST_GPU_READERS)

    def __call__(self, tiles: NDArray[Any]) -> Floats:
        """[n, d] from [n, side, side, 3], which are bytes, or floats from 0 to 1."""
        mean, std = self._normalisation
        white = np.float32(255 if tiles.dtype == np.uint8 else 1)
        batch = np.subtract(tiles.transpose(0, 3, 1, 2), mean * white, dtype=np.float32, order="C")
        batch /= std * white
        features = as_instances(self.run(batch))
        if not np.isfinite(features).all():
            raise InputError(f"{self} gives features that are not finite")
        return features

    @cached_property
    def _normalisation(self) -> tuple[Floats, Floats]:
        mean, std = (np.float32(text.split(",")).reshape(3, 1, 1) for text in self.identity[-2:])  # type: ignore[arg-type]
        if not std.all():
            raise InputError(
                f"an encoder's std cannot be {self.identity.std}, since pixels are divided by it"
            )
        return mean, std


OpenEncoder = Callable[[str], Encoder]  # given "auto", "cpu" or "cuda"


def weights_from_environment() -> Path | None:
    """Only the user can name a file of weights, never a model file."""
    return Path(file) if (file := os.environ.get(WEIGHTS_VARIABLE)) else None


def batch_size(pixels: int, device: str) -> int:
    return min(max(_BATCH_PIXELS[device] // pixels**2, 1), _LARGEST_BATCH)


def colour_text(values: Iterable[Any]) -> str:
    """One spelling for each mean or standard deviation, so that equal ones compare equal."""
    return ",".join(np.format_float_positional(np.float32(value), trim="-") for value in values)


def as_instances(output: NDArray[Any]) -> Floats:
    """Of a transformer's tokens [n, t, d], the class token. Of a map [n, d, h, h] or [n, h, h, d], the mean."""
    if output.ndim not in (2, 3, 4):
        raise InputError(
            f"the encoder gives an array of shape {list(output.shape)}, and not a vector for each tile"
        )
    if output.ndim == 4:  # tiles are square, and so are their maps
        output = output.mean(axis=(1, 2) if output.shape[1] == output.shape[2] != output.shape[3] else (2, 3))
    return np.asarray(output[:, 0] if output.ndim == 3 else output, np.float32)


def probe_tiles(pixels: int) -> Floats:
    """[PROBE_TILES, 3, pixels, pixels]: waves that span the range of normalised tiles, the same anywhere."""
    y, x = np.mgrid[:pixels, :pixels]
    wave = 1 + np.arange(3 * PROBE_TILES).reshape(PROBE_TILES, 3, 1, 1)
    return np.asarray(np.sin(x * wave / 11 + wave) + np.cos((x + y * wave) / 17), np.float32)


def relative_error(found: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest over the tiles, as `TOLERANCES` measures it. NaN if any feature is."""
    found, expected = (array.reshape(len(array), -1).astype(np.float64) for array in (found, expected))
    lengths = np.maximum(np.linalg.norm(expected, axis=1), 1e-30)
    return float(np.max(np.linalg.norm(found - expected, axis=1) / lengths))
