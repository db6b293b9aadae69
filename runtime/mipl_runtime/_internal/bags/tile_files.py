"""Where a slide's tiles lie, from its feature file or from the file that its tool keeps beside that."""

import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from mipl_runtime._internal.bags.feature_file import blaming_damage, map_npy, open_features, open_hdf5
from mipl_runtime._internal.bags.slides import Tiles
from mipl_runtime._internal.base import InputError, naming

_HDF5 = (".h5", ".hdf5")


def read_tiles(path: Path, count: int) -> Tiles | None:
    """For the `count` instances in the feature file `path`."""
    with open_features(path) as file:
        tiles = None if file.coords is None else _as_tiles(file.coords, count)
    if tiles is None:
        for other in _companions(path):
            with naming(other.name), blaming_damage(other):
                if (tiles := _from_companion(other, count)) is not None:
                    break
    return tiles


def _companions(path: Path) -> list[Path]:
    folder, name = path.absolute().parent, path.stem
    places = [
        folder.parent / "coords" / f"{name}.npy",  # torchmil
        folder / f"{name}.index.npz",  # slideflow
        folder / f"{name}.index.npy",
        folder.parent / "h5_files" / f"{name}.h5",  # CLAM, beside pt_files
        folder.parent / "patches" / f"{name}_patches.h5",  # TRIDENT, when it saves .pt
    ]
    return [place for place in places if place.is_file()]


def _from_companion(path: Path, count: int) -> Tiles | None:
    if path.suffix in _HDF5:
        with open_hdf5(path) as file:
            return _as_tiles(file["coords"], count) if "coords" in file else None
    if path.suffix == ".npy":
        tiles = _as_tiles(map_npy(path), count)
    else:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo("arr_0.npy").file_size > 32 * count + 4096:
                raise InputError(f"has too many coords for {count} instances")
        with np.load(path) as arrays:
            tiles = _as_tiles(arrays["arr_0"], count)
    # Slideflow locates a tile by its centre.
    return tiles._replace(unit="px", centred=True) if path.stem.endswith(".index") else tiles


def _as_tiles(coords: Any, count: int) -> Tiles:
    if tuple(coords.shape) not in ((count, 2), (1, count, 2)):
        raise InputError(f"has coords of shape {list(coords.shape)} for {count} instances")
    points = np.asarray(coords[...]).astype(np.float64).reshape(count, 2)
    if not np.isfinite(points).all():
        raise InputError("has coords that are not finite")
    if not hasattr(coords, "attrs"):
        return Tiles(points)

    of_file, own = coords.file.attrs, coords.attrs
    if "tile_size_um" in of_file or of_file.get("unit") in ("um", b"um"):  # STAMP
        return Tiles(points, _length(of_file, "tile_size_um") or _length(of_file, "tile_size"), "um")
    if size := _length(own, "patch_size_level0"):  # TRIDENT
        return Tiles(points, size, "px")
    if size := _length(own, "patch_size"):  # CLAM, in pixels of the level that it cut
        scale = 1.0 if own.get("patch_level") == 0 else _length(own, "downsample")
        return Tiles(points, scale and size * scale, "px")
    return Tiles(points)


def _length(attributes: Any, name: str) -> float | None:
    values = np.ravel(attributes.get(name, []))
    if len(values) and values.dtype.kind in "iuf" and 0 < values[0] < math.inf:
        return float(values[0])
    return None
