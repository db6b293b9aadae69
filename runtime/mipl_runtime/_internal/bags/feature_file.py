"""One slide's features in a file of its own, as CLAM, TRIDENT, STAMP, slideflow and torchmil write them."""

import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from mipl_runtime._internal.bags.array_files import Pickled, blaming_damage, open_hdf5, open_npz, rebuilt
from mipl_runtime._internal.base import (
    MAX_BAG_SIZE,
    MAX_WIDTH,
    Floats,
    Indices,
    InputError,
    check_declared,
    check_limit,
    needing,
    open_file,
)

_SUFFIXES = (".h5", ".hdf5", ".npy", ".pt")
_FEATURE_NAMES = ("features", "feats", "patch_embeddings", "embeddings", "embedding")
_OF_MANY_BAGS = ("instances", "offsets", "files", "labels", "candidates", "bags", "bag_ids", "slide_ids")
_EXTRACTOR_NAMES = ("extractor", "encoder")
_NEARBY_BYTES = 1 << 15  # reading past this much costs no more than another call of HDF5


@dataclass(frozen=True)
class FeatureFile:
    """Arrays that are read only as far as they are indexed."""

    features: Any  # [n, d], or [1, n, d]
    coords: Any | None = None
    extractor: str | None = None
    generator: str | None = None  # JSON, in the files of `mipl-data extract`

    def shape(self) -> tuple[int, int]:
        shape = tuple(self.features.shape or (0,))
        if 0 in shape:
            raise InputError("is empty")
        if len(shape) == 1:
            raise InputError(
                f"holds one vector of {shape[0]}, as a slide-level file does, and not instances [n, d]"
            )
        if shape[:-2] not in ((), (1,)):
            raise InputError(f"must hold instances [n, d], not {list(shape)}")
        if self._rows(slice(0)).dtype.kind not in "biuf":
            raise InputError(f"must hold real numbers, not {self.features.dtype}")
        check_limit(shape[-2], MAX_BAG_SIZE, "instances")
        check_limit(shape[-1], MAX_WIDTH, "features")
        check_declared(shape, 4, held=False)
        return shape[-2], shape[-1]

    def read(self, rows: Indices, out: Floats) -> None:
        """Row numbers must rise."""
        if rows[-1] - rows[0] == len(rows) - 1:
            out[...] = self._rows(slice(int(rows[0]), int(rows[-1]) + 1))
        else:
            self._read_scattered(rows, out)

    def _read_scattered(self, rows: Indices, out: Floats) -> None:
        out[...] = self._rows(rows)

    def _rows(self, which: slice | Indices) -> NDArray[Any]:
        part = self.features[0, which] if len(self.features.shape) == 3 else self.features[which]
        return np.asarray(part.detach().float() if hasattr(part, "detach") else part)


class _Hdf5File(FeatureFile):
    """Given a list of rows, HDF5 holds every chunk against all of them, which is slower than reading it all."""

    def _read_scattered(self, rows: Indices, out: Floats) -> None:
        if self._has_a_plain_chunk_for_each_row():
            self._read_chunks(rows, out)
            return
        chunk_rows = self.features.chunks[-2] if self.features.compression else 1  # inflate each only once
        reach = max(chunk_rows, _NEARBY_BYTES // out[0].nbytes)
        windows = rows // (64 * reach)  # these bound what one call reads
        breaks = 1 + np.flatnonzero((np.diff(rows) > reach) | (np.diff(windows) > 0))
        for start, stop in zip([0, *breaks], [*breaks, len(rows)], strict=True):
            first, last = int(rows[start]), int(rows[stop - 1])
            out[start:stop] = self._rows(slice(first, last + 1))[rows[start:stop] - first]

    def _has_a_plain_chunk_for_each_row(self) -> bool:
        """As TRIDENT and CLAM write them: with no filter, and in a type whose bytes NumPy can take as they are."""
        import h5py

        features = self.features
        return bool(
            features.chunks == (1, features.shape[-1])
            and features.id.get_create_plist().get_nfilters() == 0
            and features.id.get_type() == h5py.h5t.py_create(features.dtype)
        )

    def _read_chunks(self, rows: Indices, out: Floats) -> None:
        stored = np.empty(out.shape, self.features.dtype)
        read_chunk = self.features.id.read_direct_chunk
        for row, target in zip(rows.tolist(), stored.view(np.uint8), strict=True):
            try:
                read_chunk((row, 0), out=target)
            except RuntimeError:  # a row that was never written has no chunk, and reads as the fill value
                target[...] = self.features[row].view(np.uint8)
        out[...] = stored


def is_feature_file(path: Path) -> bool:
    """An .npz file is one slide's if it holds features under a usual name, and nothing that a bag file has."""
    if path.suffix.lower() != ".npz" or path.name.endswith(".index.npz"):
        return path.suffix.lower() in _SUFFIXES
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.removesuffix(".npy") for name in archive.namelist()}
    except (OSError, zipfile.BadZipFile, ValueError, NotImplementedError):
        return False
    is_named = names == {"arr_0"} or not names.isdisjoint(_FEATURE_NAMES)
    return is_named and names.isdisjoint(_OF_MANY_BAGS)


@contextmanager
def open_features(path: Path) -> Iterator[FeatureFile]:
    """Errors inside give the cause alone: the caller names the file."""
    with blaming_damage(path.suffix):
        open_file(path).close()
        match path.suffix.lower():
            case ".npy":  # this never unpickles, and checks the header against the file's size
                yield FeatureFile(open_memmap(path, mode="r"))
            case ".npz":
                with open_npz(path) as arrays:
                    yield _from_arrays(path, {"features": arrays["arr_0"]} if "arr_0" in arrays else arrays)
            case ".pt":
                yield _from_arrays(path, _load_torch(path))
            case _:
                with open_hdf5(path) as file:
                    yield _from_arrays(path, file)


def _from_arrays(path: Path, arrays: Any) -> FeatureFile:
    """By name. Only HDF5 has attributes, and TRIDENT names the extractor in its folder too."""
    features = next((arrays[name] for name in _FEATURE_NAMES if name in arrays), None)
    coords = arrays.get("coords")
    if features is None and coords is not None:
        raise InputError("has coordinates but no features: run the feature extractor on these patches first")
    if features is None:
        raise InputError(f"has no array named {', '.join(_FEATURE_NAMES)}; it holds {list(arrays)[:8]}")
    other, _, extractor = path.absolute().parent.name.partition("features_")
    extractor = "" if other or coords is None else extractor
    if not hasattr(arrays, "attrs"):
        return FeatureFile(features, coords, extractor)
    said = (part.attrs[key] for part in (arrays, features) for key in _EXTRACTOR_NAMES if key in part.attrs)
    extractor = str(np.asarray(next(said, "")).astype(str).item()) or extractor
    generator = arrays.attrs.get("generator")
    return _Hdf5File(features, coords, extractor, generator if isinstance(generator, str) else None)


def _load_torch(path: Path) -> dict[str, Any]:
    """Arrays or tensors. Tensors stay on disk."""
    with needing("train"):
        import torch
    stand_ins: list[Any] = [(Pickled, f"numpy.{name}") for name in Pickled.NAMES]
    try:
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(stand_ins):
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception:  # torch's own message advises unpickling
        raise InputError("is cut off, or is not plain tensors saved by torch 1.6 or later") from None
    if isinstance(content, torch.Tensor | Pickled):
        content = {"features": content}
    if not isinstance(content, Mapping):
        raise InputError(f"holds a {type(content).__name__}, not a tensor [n, d]")
    return {name: rebuilt(value) for name, value in content.items()}
