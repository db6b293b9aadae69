"""The layout of the official MIPL archives: `data`, a cell array with a row for each bag."""

from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from mipl_runtime import arrays
from mipl_runtime.bags import Bags
from mipl_runtime.errors import InputError, first_line, naming

_LAYOUT = "a cell array `data` with a row of instances, candidate labels and true label for each bag"
_MAX_CLASS = 65535


def read_variables(file: BinaryIO, names: list[str]) -> dict[str, Any]:
    from scipy.io import loadmat  # slow to import, and most runs never need it

    try:
        # SciPy reads an open file, though its stubs admit only paths.
        variables: dict[str, Any] = loadmat(cast(Any, file), variable_names=names)
    except NotImplementedError:
        raise InputError("is a MATLAB 7.3 file: save it again with save(..., '-v7')") from None
    except Exception as error:  # SciPy's parser reports damage with a dozen unrelated types
        raise InputError(f"is cut off, damaged or not a MATLAB file ({first_line(error)})") from None
    return variables


def read_mat(file: BinaryIO) -> Bags:
    """Bags and classes are named by their MATLAB numbers, from 1. The column of true labels is optional."""
    cells = read_variables(file, ["data"]).get("data")
    if not isinstance(cells, np.ndarray) or cells.dtype != object or cells.shape[1:] not in ((2,), (3,)):
        raise InputError(f"does not hold {_LAYOUT}")
    if len(cells) == 0:
        raise InputError("there are no bags")

    ids = [str(number) for number in range(1, len(cells) + 1)]
    instances: list[NDArray[Any]] = []
    sets, labels = [], []
    for name, row in zip(ids, cells, strict=True):
        with naming(f"bag {name!r}"):
            instances.append(_instances(row[0], instances[0].shape[1] if instances else None))
            sets.append(_class_numbers(row[1], "candidate labels"))
            labels.append(_class_numbers(row[2] if len(row) == 3 else [], "the true label"))
    counts = [len(label) for label in labels]
    if any(counts) and set(counts) != {1}:
        bag = next(index for index, count in enumerate(counts) if count != 1)
        raise InputError(f"bag {ids[bag]!r} has {counts[bag]} true labels: give one for every bag, or none")

    class_count = int(np.concatenate([*sets, *labels]).max(initial=0)) + 1
    candidates = np.zeros((len(cells), class_count), np.bool_)
    for flags, members in zip(candidates, sets, strict=True):
        flags[members] = True
    return Bags.from_arrays(
        np.concatenate(instances),
        arrays.offsets_from_sizes([len(bag) for bag in instances]),
        ids=ids,
        candidates=candidates,
        labels=np.concatenate(labels) if any(counts) else None,
        classes=np.arange(1, class_count + 1),
    )


def _instances(cell: Any, width: int | None) -> NDArray[Any]:
    bag = arrays.as_numbers(cell, "instances", "[n, d]")
    if bag.size == 0:
        raise InputError("is empty")
    if width not in (None, bag.shape[1]):
        raise InputError(f"has {bag.shape[1]} features, but the first bag has {width}")
    return bag


def _class_numbers(cell: Any, name: str) -> arrays.Indices:
    numbers = arrays.as_integers(np.ravel(cell), name, "[n]")
    if ((numbers < 1) | (numbers > _MAX_CLASS)).any():
        raise InputError(f"{name} must be class numbers from 1 to {_MAX_CLASS}, not {numbers[:12].tolist()}")
    return numbers - 1
