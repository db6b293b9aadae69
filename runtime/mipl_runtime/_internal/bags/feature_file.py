"""One bag's features in a file of its own, as CLAM, TRIDENT, STAMP and torchmil write them."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.base import (
    MAX_BAG_SIZE,
    MAX_WIDTH,
    InputError,
    check_declared,
    check_limit,
    first_line,
    needing,
    open_input,
)

FEATURE_SUFFIXES = (".h5", ".hdf5", ".npy", ".pt")

_FEATURE_NAMES = ("features", "feats", "patch_embeddings")
_EXTRACTOR_NAMES = ("extractor", "encoder")


class _FeatureFile(NamedTuple):
    """Arrays that are read only as far as they are indexed."""

    features: Any  # [n, d], or [1, n, d]
    coords: Any | None = None
    extractor: str | None = None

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
        if self.rows(slice(0)).dtype.kind not in "biuf":
            raise InputError(f"must hold real numbers, not {self.features.dtype}")
        check_limit(shape[-2], MAX_BAG_SIZE, "instances")
        check_limit(shape[-1], MAX_WIDTH, "features")
        check_declared(shape, 4, held=False)
        return shape[-2], shape[-1]

    def rows(self, which: slice | NDArray[np.int64]) -> NDArray[Any]:
        """Row numbers must rise."""
        part = self.features[0, which] if len(self.features.shape) == 3 else self.features[which]
        return np.asarray(part.detach().float() if hasattr(part, "detach") else part)


@contextmanager
def open_features(path: Path) -> Iterator[_FeatureFile]:
    """Errors inside give the cause alone: the caller names the file."""
    try:
        open_input(path).close()
        match path.suffix.lower():
            case ".npy":
                yield _FeatureFile(_map_npy(path))
            case ".pt":
                yield _map_torch(path)
            case _:
                with needing("cohort"):
                    import h5py
                with h5py.File(path, "r", locking=False) as file:
                    features = _features_in(file)
                    named = (owner.attrs.get(name) for owner in (file, features) for name in _EXTRACTOR_NAMES)
                    extractor = next(
                        (np.asarray(name).astype(str).item() for name in named if name is not None), None
                    )
                    yield _FeatureFile(features, file.get("coords"), extractor)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # HDF5, NumPy and torch each fail in their own way
        raise InputError(f"is cut off, damaged or not a {path.suffix} file ({first_line(error)})") from None


def read_coords(path: Path, size: int) -> NDArray[np.float64] | None:
    """From the bag's own file, or from one of its name in a folder `coords` beside its folder."""
    with open_features(path) as file:
        coords, beside = file.coords, path.absolute().parent.parent / "coords" / f"{path.stem}.npy"
        if coords is None and beside.is_file():
            coords = _map_npy(beside)
        if coords is None:
            return None
        if tuple(coords.shape) not in ((size, 2), (1, size, 2)):
            raise InputError(f"has coords of shape {list(coords.shape)} for {size} instances")
        points = np.asarray(coords[...]).astype(np.float64).reshape(size, 2)
        if not np.isfinite(points).all():
            raise InputError("has coords that are not finite")
        return points


def _features_in(named: Mapping[str, Any]) -> Any:
    for name in _FEATURE_NAMES:
        if name in named:
            return named[name]
    if "coords" in named:
        raise InputError("has coordinates but no features: run the feature extractor on these patches first")
    raise InputError(f"has no array named {', '.join(_FEATURE_NAMES)}; it holds {list(named)[:8]}")


def _map_npy(path: Path) -> Any:
    """This never unpickles, and checks the header against the file's size."""
    return np.lib.format.open_memmap(path, mode="r")


def _map_torch(path: Path) -> _FeatureFile:
    with needing("train"):
        import torch
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception:  # torch's own message advises unpickling
        raise InputError("is cut off, or is not plain tensors saved by torch 1.6 or later") from None
    if isinstance(content, Mapping):
        return _FeatureFile(_features_in(content), content.get("coords"))
    if not isinstance(content, torch.Tensor):
        raise InputError(f"holds a {type(content).__name__}, not a tensor [n, d]")
    return _FeatureFile(content)
