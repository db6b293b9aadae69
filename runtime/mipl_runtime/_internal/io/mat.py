"""The layout of the official MIPL archives: `data`, a cell array with a row for each bag."""

from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from mipl_runtime._internal.bags import UNKNOWN, assemble, blaming_damage
from mipl_runtime._internal.base import (
    MAX_CLASSES,
    Indices,
    InputError,
    as_integers,
    check_declared,
    naming,
    needing,
)
from mipl_runtime._internal.io.mat_sizes import check_sizes
from mipl_runtime._internal.io.screening import Found, Problems, pack

_BEST_COMPRESSION = 1100  # of deflate
_LAYOUT = "a cell array `data` with a row of instances, candidate labels and true label for each bag"


def read_variables(path: Path, names: list[str]) -> dict[str, Any]:
    from scipy.io import loadmat  # slow to import, and most runs never need it

    with blaming_damage("MATLAB"), path.open("rb") as file:
        check_sizes(file)
        try:  # SciPy reads an open file, though its stubs admit only paths
            return dict(loadmat(cast(Any, file), variable_names=names))
        except NotImplementedError:
            return _read_hdf5(file, names)


def read_mat(path: Path) -> Found:
    """Bags and classes are named by their MATLAB numbers, from 1. The column of true labels is optional."""
    variables = read_variables(path, ["data", "partial_target"])
    cells = variables.get("data")
    if "partial_target" in variables:
        raise InputError(
            "is a partial-label set of single instances (data, partial_target and target), which is not read: with "
            "numpy.savez, save instances=data, offsets=range(len(data) + 1) and candidates=partial_target.T"
        )
    if not isinstance(cells, np.ndarray) or cells.dtype != object or cells.shape[1:] not in ((2,), (3,)):
        raise InputError(f"does not hold {_LAYOUT}; a MATLAB object or struct cannot be read")
    if len(cells) == 0:
        raise InputError("there are no bags")

    ids = [str(number) for number in range(1, len(cells) + 1)]
    sets, labels = [], []
    for name, row in zip(ids, cells, strict=True):
        with naming(f"bag {name!r}"):
            sets.append(_class_numbers(row[1], "candidate labels"))
            truth = _class_numbers(row[2] if len(row) == 3 else [], "the true label")
            if len(truth) > 1:
                raise InputError(f"has {len(truth)} true labels")
            labels.append(truth[0] if len(truth) else UNKNOWN)

    class_count = int(np.concatenate([*sets, labels]).max(initial=0)) + 1
    candidates = np.zeros((len(cells), class_count), np.bool_)
    for flags, members in zip(candidates, sets, strict=True):
        flags[members] = True
    problems: Problems = {}
    packed = pack(ids, list(cells[:, 0]), problems)
    classes = np.arange(1, class_count + 1)
    return assemble(*packed, ids=ids, candidates=candidates, labels=labels, classes=classes), problems


def _read_hdf5(file: BinaryIO, names: list[str]) -> dict[str, Any]:
    """MATLAB 7.3: arrays are stored transposed, a cell holds references, and an empty array holds its shape."""
    with needing("cohort"):
        import h5py
    total = 0

    def read(node: Any, nested: bool) -> Any:
        nonlocal total
        if not isinstance(node, h5py.Dataset) or node.attrs.get("MATLAB_class") == b"char":
            return "not numbers"
        if node.attrs.get("MATLAB_empty"):
            return np.zeros((0, 0))
        if node.nbytes > _BEST_COMPRESSION * node.id.get_storage_size():
            raise InputError(f"is damaged: it declares shape {list(node.shape)}, but does not hold that much")
        total += node.nbytes
        check_declared([total], 1, held=True)
        array = node[()].T
        if array.dtype == object and not nested:
            for index, reference in np.ndenumerate(array):
                array[index] = read(root[reference], nested=True)
        return array

    with h5py.File(file, "r") as root:
        return {name: read(root[name], nested=False) for name in names if name in root}


def _class_numbers(cell: Any, name: str) -> Indices:
    numbers = as_integers(np.ravel(cell), name, "[n]")
    if ((numbers < 1) | (numbers > MAX_CLASSES)).any():
        raise InputError(f"{name} must be class numbers from 1 to {MAX_CLASSES}, not {numbers[:12].tolist()}")
    return numbers - 1
