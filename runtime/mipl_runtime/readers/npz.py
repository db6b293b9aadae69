"""The bag file: arrays saved with `numpy.savez`."""

import math
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import fields
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from mipl_runtime.bags import BAG_FILE_VERSION, Bags
from mipl_runtime.errors import InputError, first_line

_ARRAYS = (*(field.name for field in fields(Bags)), "version")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    ValueError,
    RuntimeError,
    SyntaxError,
    TokenError,
)


def read_npz(file: BinaryIO) -> Bags:
    content = read_arrays(file, required=("instances", "offsets"), optional=_ARRAYS)
    version = content.pop("version", np.array(1)).tolist()
    if version not in range(1, BAG_FILE_VERSION + 1):
        raise InputError(f"has bag file version {version!r}, which needs a newer promipl")
    return Bags.from_arrays(**content)


def read_arrays(file: BinaryIO, required: Sequence[str], optional: Sequence[str]) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            if missing := [name for name in required if name not in members]:
                raise InputError(f"has no array named {missing[0]!r}; it holds {list(members)[:8]}")
            wanted = [name for name in members if name in required or name in optional]
            return {name: _read_array(archive, members[name]) for name in wanted}
    except InputError:
        raise
    except MemoryError:
        raise InputError("its arrays do not fit in memory") from None
    except _DAMAGE as error:
        raise InputError(f"is cut off, damaged or not an .npz file ({first_line(error)})") from None


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    """NumPy allocates whatever a header declares, so the header is held against the member's size first."""
    name = member.filename.removesuffix(".npy")
    with archive.open(member) as stream:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        )
        shape, _, dtype = read_header(stream)
        if dtype.hasobject:
            remedy = "np.concatenate(bags)" if name == "instances" else f"np.array(list({name}))"
            raise InputError(
                f"{name!r} holds pickled Python objects, which are not read: save {remedy} instead"
            )
        if math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
            raise InputError(f"{name!r} declares shape {list(shape)} but holds only {member.file_size} bytes")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
