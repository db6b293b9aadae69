"""The instances of a cohort that stays on disk."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from mipl_runtime._internal.bags.feature_file import open_features
from mipl_runtime._internal.base import (
    Floats,
    Indices,
    InputError,
    describe_fault,
    naming,
    offsets_from_sizes,
    piece_rows,
)


class FileRows:
    """Stands for float32 instances [N, d], a file to each bag. Slicing is free, and `numpy.asarray` reads."""

    def __init__(
        self, paths: Sequence[Path], offsets: Indices, width: int, span: range | None = None
    ) -> None:
        self.paths = paths
        self._offsets = offsets
        self._span = range(offsets[-1]) if span is None else span
        self.shape = (len(self._span), width)
        self.nbytes = 4 * len(self._span) * width

    def __len__(self) -> int:
        return len(self._span)

    def __getitem__(self, rows: slice) -> "FileRows":
        return FileRows(self.paths, self._offsets, self.shape[1], self._span[rows])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        result = np.empty(self.shape, np.float32)
        row = self._span.start
        while row < self._span.stop:
            bag = int(np.searchsorted(self._offsets, row, side="right")) - 1
            stop = min(self._span.stop, int(self._offsets[bag + 1]))
            self.read(
                bag,
                np.arange(row, stop) - self._offsets[bag],
                result[row - self._span.start : stop - self._span.start],
            )
            row = stop
        return result

    def select(self, bags: Indices) -> "FileRows":
        sizes = np.diff(self._offsets)[bags]
        return FileRows([self.paths[bag] for bag in bags], offsets_from_sizes(sizes), self.shape[1])

    def read(self, bag: int, rows: Indices, out: Floats) -> None:
        """These rising rows of one bag, checked to be finite. In pieces, so a conversion needs little room."""
        step = piece_rows(self.shape[1])
        with naming(self.paths[bag]), open_features(self.paths[bag]) as file:
            if file.shape() != (self._offsets[bag + 1] - self._offsets[bag], self.shape[1]):
                raise InputError("has changed since it was first opened")
            for start in range(0, len(rows), step):
                wanted, piece = rows[start : start + step], out[start : start + step]
                unbroken = wanted[-1] - wanted[0] == len(wanted) - 1
                with np.errstate(over="ignore"):
                    piece[...] = file.rows(slice(int(wanted[0]), int(wanted[-1]) + 1) if unbroken else wanted)
                if not (finite := np.isfinite(piece)).all():
                    row, feature = divmod(int(finite.argmin()), self.shape[1])
                    raise InputError(describe_fault(piece[row, feature], wanted[row], feature))


Rows = Floats | FileRows
