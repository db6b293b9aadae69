"""Opening files of arrays without trusting what they declare, or running anything that they name."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from mipl_runtime._internal.bags.texts import as_texts
from mipl_runtime._internal.base import InputError, check_declared, first_line, needing

_WIDE_TEXT_BYTES = 1024
_UNPICKLED = (
    "save names as np.array(list(names)), and a list of bags with "
    "offsets = np.cumsum([0] + [len(bag) for bag in bags]); "
    "np.savez('bags.npz', instances=np.concatenate(bags), offsets=offsets)"
)


@contextmanager
def blaming_damage(suffix: str) -> Iterator[None]:
    """Reword whatever a library raises for a file of this kind. Each reports damage with a dozen unrelated types."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"is cut off, damaged or not a {suffix} file ({first_line(error)})") from None


def open_hdf5(path: Any) -> Any:
    with needing("cohort"):
        import h5py
    return h5py.File(path, "r", locking=False)


@contextmanager
def open_npz(path: Path) -> Iterator[dict[str, "NpzArray"]]:
    with blaming_damage(".npz"), zipfile.ZipFile(path) as archive:
        members = (member for member in archive.namelist() if member.endswith(".npy"))
        yield {member.removesuffix(".npy"): NpzArray(archive, member) for member in members}


class NpzArray:
    """Read when it is first indexed. NumPy allocates whatever a header declares, so that is checked first."""

    def __init__(self, archive: zipfile.ZipFile, member: str) -> None:
        self._archive, self._member, self._name = archive, member, member.removesuffix(".npy")
        with archive.open(member) as stream:
            is_old = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
            self.shape, _, self.dtype = read_header(stream)
            self._start = stream.tell()
        self.nbytes = 0 if self.dtype.hasobject else math.prod(self.shape) * max(self.dtype.itemsize, 1)
        if self.nbytes > (held := archive.getinfo(member).file_size):
            raise InputError(f"{self._name!r} declares shape {list(self.shape)} but holds only {held} bytes")

    @cached_property
    def values(self) -> NDArray[Any]:
        if self.dtype.hasobject:
            raise InputError(f"{self._name!r} holds pickled Python objects, which are not read: {_UNPICKLED}")
        check_declared(self.shape, size := self.dtype.itemsize, held=True)
        with self._archive.open(self._member) as stream:
            if self.dtype.kind != "U" or len(self.shape) != 1 or size <= _WIDE_TEXT_BYTES:
                return npy.read_array(stream, allow_pickle=False)
            stream.seek(self._start)  # one at a time, since most of it may be the padding for one long name
            return as_texts(np.frombuffer(stream.read(size), self.dtype).item() for _ in range(self.shape[0]))

    def __getitem__(self, index: Any) -> Any:
        is_nothing = isinstance(index, slice) and index == slice(0)
        return np.empty(0, self.dtype) if is_nothing else self.values[index]


class Pickled:
    """Stands in for NumPy's array and dtype in a .pt file. Their own unpickling would trust it with pointers."""

    NAMES = ("ndarray", "dtype", "core.multiarray._reconstruct", "_core.multiarray._reconstruct")

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def rebuilt(value: Any) -> Any:
    if not isinstance(value, Pickled):
        return value
    _, shape, pickled_type, in_fortran_order, content = value.state
    dtype = np.dtype(pickled_type.arguments[0]).newbyteorder(pickled_type.state[1])
    if dtype.kind not in "biuf":
        return np.empty(1, np.str_).reshape((1,) * len(shape))  # refused only if it is used
    return np.frombuffer(content, dtype).reshape(shape, order="F" if in_fortran_order else "C")
