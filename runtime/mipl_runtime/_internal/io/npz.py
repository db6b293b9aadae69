"""The bag file: arrays saved with `numpy.savez`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.bags import STORED_ARRAYS, assemble, from_stored, open_npz
from mipl_runtime._internal.base import InputError, check_declared
from mipl_runtime._internal.io.folder import read_feature_files
from mipl_runtime._internal.io.layouts import by_name
from mipl_runtime._internal.io.screening import Found, Problems, pack


def read_npz(path: Path) -> Found:
    """Packed arrays, a list of feature files, or else an array for each bag under its id."""
    with open_npz(path) as arrays:
        check_declared([sum(array.nbytes for array in arrays.values())], 1, held=True)
        is_bag_file = arrays.keys() & {"instances", "offsets", "files", *STORED_ARRAYS}
        cells = [] if is_bag_file else [array.values for array in arrays.values()]
    if any(cell.ndim == 2 for cell in cells):
        problems: Problems = {}
        return assemble(*pack(list(arrays), cells, problems), ids=list(arrays)), problems
    is_listed = "files" in arrays and "instances" not in arrays
    content = read_arrays(path, ("files",) if is_listed else ("instances", "offsets"), STORED_ARRAYS)
    version = from_stored(content)
    if not is_listed:
        return assemble(**content), {}
    paths = [Path(str(name)) for name in np.ravel(content.pop("files"))]
    if version == 1 or "ids" not in content:
        by_name(sorted(set(paths)))
    return read_feature_files(paths, **content)


def read_arrays(path: Path, required: Sequence[str], optional: Sequence[str]) -> dict[str, NDArray[Any]]:
    with open_npz(path) as arrays:
        content = {name: arrays[name].values for name in (*required, *optional) if name in arrays}
    if missing := [name for name in required if name not in arrays]:
        raise InputError(f"has no array named {missing[0]!r}; it holds {list(arrays)[:8]}")
    return content
