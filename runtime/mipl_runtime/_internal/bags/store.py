"""Where instances are kept: in memory, or in a file for each slide. Only `is_on_disk` tells the two apart."""

from collections.abc import Iterator
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from mipl_runtime._internal.bags.disk_rows import FileRows
from mipl_runtime._internal.base import (
    Floats,
    Indices,
    check_instances,
    convert_instances,
    piece_rows,
    select_rows,
)

Instances = Floats | FileRows  # either has a shape, can be sliced, and is read by `numpy.asarray`


class _Memory:
    """`FileRows` has the same members."""

    on_disk = False

    def __init__(self, instances: ArrayLike) -> None:
        self._rows = convert_instances(instances)

    def rows(self) -> Floats:
        """Float32 [N, d], still unread if they are on disk."""
        return self._rows

    def take(self, offsets: Indices, slides: Indices) -> Floats:
        """The rows of these slides, given the `offsets` of all."""
        return self._rows[select_rows(offsets, slides)[0]]

    def take_columns(self, kept: Indices) -> Floats:
        return self._rows.take(kept, axis=1)

    def gather(self, rows: Indices, out: Floats) -> None:
        """Copy these rising rows into `out`."""
        out[...] = self._rows[rows]

    def check(self, offsets: Indices) -> None:
        """Raise `BagError` for a bag that is empty, or known to be bad without reading a file."""
        check_instances(self._rows, offsets)

    def tiles(self, slide: int) -> None:
        """What the slide's own file says of where its instances lie."""

    def identity(self) -> memoryview:
        """Something to hash, which changes when the instances do."""
        return self._rows.data

    def arrays(self, offsets: dict[str, Indices]) -> dict[str, Any]:
        """What a bag file holds for these instances. Files on disk give their own `offsets`."""
        return {"instances": self._rows, **offsets}


Store = _Memory | FileRows


def is_on_disk(instances: object) -> TypeGuard[FileRows]:
    return type(instances) is FileRows


def store_of(instances: ArrayLike | Instances) -> Store:
    return instances if is_on_disk(instances) else _Memory(instances)


def in_pieces(rows: Instances) -> Iterator[Floats]:
    """Read `rows` a bounded piece at a time."""
    step = piece_rows(rows.shape[1])
    for start in range(0, len(rows), step):
        yield np.asarray(rows[start : start + step])


def steady_columns(instances: Floats, offsets: Indices) -> dict[int, Floats]:
    """The features that never change within a bag, each with its value for every bag that is not empty."""
    filled = np.flatnonzero(sizes := np.diff(offsets))
    firsts, lasts = (np.nan_to_num(instances[rows]) for rows in (offsets[filled], offsets[filled + 1] - 1))
    return {
        index: firsts[:, index]
        for index in np.flatnonzero((firsts == lasts).all(axis=0)).tolist()
        if np.array_equal(np.nan_to_num(instances[:, index]), np.repeat(firsts[:, index], sizes[filled]))
    }
