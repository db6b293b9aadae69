"""Where a slide's tiles lie and how large they are, from its feature file or from one that lies beside that."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap

from mipl_runtime._internal.bags.array_files import blaming_damage, open_hdf5, open_npz
from mipl_runtime._internal.bags.feature_file import FeatureFile, open_features
from mipl_runtime._internal.bags.slides import Tiles
from mipl_runtime._internal.base import InputError, naming

_STAMP_1_STRIDE, _STAMP_1_MICRONS = 224, 256.0
MICRONS_AT_1X = 10  # a pixel's side by convention: 0.5 micrometres at 20x

# Where tools keep a slide's coords, from the folder above its feature file.
_TRIDENT = "patches/{name}_patches.h5"  # when it saves features as .pt
_SLIDEFLOW = ("{folder}/{name}.index.npz", "{folder}/{name}.index.npy")  # these are the tiles' centres
_TORCHMIL, _CLAM = "coords/{name}.npy", "h5_files/{name}.h5"
_CLAM_PATCHES = "patches/{name}.h5"  # only this has attributes, and not CLAM's feature files


def read_tiles(path: Path, count: int) -> Tiles | None:
    """For the `count` instances in the feature file `path`."""
    with open_features(path) as file:
        tiles = None if file.coords is None else _as_tiles(file.coords, count)
    for place in (_TORCHMIL, *_SLIDEFLOW, _CLAM, _TRIDENT):
        if tiles is None:
            with _coords_beside(path, place) as coords:
                tiles = None if coords is None else _as_tiles(coords, count)
            if tiles and place in _SLIDEFLOW:
                return tiles._replace(unit="px", centred=True)
    if tiles and tiles.unit is None and path.absolute().parent.name in ("h5_files", "pt_files"):
        with _coords_beside(path, _CLAM_PATCHES) as coords:
            if coords is not None and (size := _level_0_size(coords.attrs)):
                return tiles._replace(size=size, unit="px")
    return tiles


def read_tile_microns(path: Path, file: FeatureFile) -> float | None:
    """The side of a tile in micrometres, if the open feature file `path` declares it.

    CLAM declares only pixels, of which a scan at 40x has twice as many as one at 20x for the same tile.
    """
    if hasattr(file.coords, "attrs"):
        return _declared_microns(file.coords)
    with _coords_beside(path, _TRIDENT) as coords:
        return None if coords is None else _declared_microns(coords)


@contextmanager
def _coords_beside(path: Path, place: str) -> Iterator[Any]:
    """Still unread, or None."""
    folder = path.absolute().parent
    other = folder.parent / place.format(folder=folder.name, name=path.stem)
    with naming(f"{other.parent.name}/{other.name}"), blaming_damage(other.suffix):
        if not other.is_file():
            yield None
        elif other.suffix == ".npy":
            yield open_memmap(other, mode="r")
        else:
            with (open_npz if other.suffix == ".npz" else open_hdf5)(other) as arrays:
                yield arrays.get("arr_0", arrays.get("coords"))


def _as_tiles(coords: Any, count: int) -> Tiles:
    if tuple(coords.shape) not in ((count, 2), (1, count, 2)):
        raise InputError(f"has coords of shape {list(coords.shape)} for {count} instances")
    points = np.asarray(coords[...]).astype(np.float64).reshape(count, 2)
    if not np.isfinite(points).all():
        raise InputError("has coords that are not finite")
    if not hasattr(coords, "attrs"):
        return Tiles(points)
    if stamp := _stamp_scale(coords):
        return Tiles(points * stamp[0], stamp[1], "um")
    if size := _level_0_size(coords.attrs):
        bounds = np.ravel(coords.attrs.get("level0_bounds", []))
        origin = (int(bounds[0]), int(bounds[1])) if len(bounds) == 4 else None
        return Tiles(points, size, "px", pixel_microns=_length(coords.attrs, "level0_mpp"), origin=origin)
    # Other files with STAMP's names count pixels of some resized copy, and STAMP itself refuses them.
    return Tiles(points, unit="unknown" if "feats" in coords.file else None)


def _declared_microns(coords: Any) -> float | None:
    pixels, magnification = (_length(coords.attrs, name) for name in ("patch_size", "target_magnification"))
    of_trident = pixels and magnification and pixels * MICRONS_AT_1X / magnification
    stamp = _stamp_scale(coords)
    return stamp[1] if stamp else _length(coords.attrs, "tile_microns") or of_trident


def _level_0_size(attributes: Any) -> float | None:
    """TRIDENT gives it. CLAM gives pixels of the level that it cut."""
    if size := _length(attributes, "patch_size_level0"):
        return size
    size = _length(attributes, "patch_size")
    scale = 1.0 if np.all(attributes.get("patch_level") == 0) else _length(attributes, "downsample")
    return size and scale and size * scale


def _stamp_scale(coords: Any) -> tuple[float, float | None] | None:
    """If STAMP wrote them: the unit of `coords`, and a tile's side, in micrometres.

    Its first version names no unit, and counts pixels of a copy of the slide in which a tile is 224 wide.
    """
    of_file = coords.file.attrs
    size = _length(of_file, "tile_size_um") or _length(of_file, "tile_size")
    if "tile_size_um" in of_file or of_file.get("unit") in ("um", b"um"):
        return 1, size
    if "feats" not in coords.file or _level_0_size(coords.attrs):
        return None
    if not size and coords.shape[-1:] == (2,) and coords.dtype.kind in "iuf":
        points = np.asarray(coords[...], np.float64).reshape(-1, 2)
        size = min(np.diff(np.unique(axis)).min(initial=math.inf) for axis in points.T)
    is_first = size and abs(size - _STAMP_1_STRIDE) < 0.5
    return (_STAMP_1_MICRONS / _STAMP_1_STRIDE, _STAMP_1_MICRONS) if is_first else None


def _length(attributes: Any, name: str) -> float | None:
    values = np.ravel(attributes.get(name, []))
    if len(values) and values.dtype.kind in "iuf" and 0 < values[0] < math.inf:
        return float(values[0])
    return None
