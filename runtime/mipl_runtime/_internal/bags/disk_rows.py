"""The instances of a cohort that stays on disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mipl_runtime._internal.bags.feature_file import open_features
from mipl_runtime._internal.bags.slides import Tiles
from mipl_runtime._internal.bags.tile_files import read_tiles
from mipl_runtime._internal.base import (
    Floats,
    Indices,
    InputError,
    check_offsets,
    describe_fault,
    naming,
    offsets_from_sizes,
    piece_rows,
)


class FileRows:
    """Stands for float32 instances [N, d], a file to each slide. Slicing is free, and `numpy.asarray` reads.

    It is its own `Store`, which says what the other methods do.
    """

    on_disk = True

    def __init__(
        self, paths: Sequence[Path], offsets: Indices, width: int, span: range | None = None
    ) -> None:
        self._paths = paths
        self._offsets = offsets
        self._span = range(offsets[-1]) if span is None else span
        self.shape = (len(self._span), width)
        self.nbytes = 4 * len(self._span) * width

    def __len__(self) -> int:
        return len(self._span)

    def __getitem__(self, rows: slice) -> "FileRows":
        return FileRows(self._paths, self._offsets, self.shape[1], self._span[rows])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        result = np.empty(self.shape, np.float32)
        self.gather(np.arange(len(self)), result)
        return result

    def rows(self) -> "FileRows":
        return self

    def take(self, offsets: Indices, slides: Indices) -> "FileRows":
        paths = [self._paths[slide] for slide in slides]
        return FileRows(paths, offsets_from_sizes(np.diff(offsets)[slides]), self.shape[1])

    def gather(self, rows: Indices, out: Floats) -> None:
        if self._span.step < 0:
            rows, out = rows[::-1], out[::-1]
        rows = self._span.start + self._span.step * rows
        done = 0
        while done < len(rows):
            slide = int(np.searchsorted(self._offsets, rows[done], side="right")) - 1
            stop = int(np.searchsorted(rows, self._offsets[slide + 1]))
            self._read(slide, rows[done:stop] - self._offsets[slide], out[done:stop])
            done = stop

    def check(self, offsets: Indices) -> None:
        check_offsets(offsets, len(self))

    def tiles(self, slide: int) -> Tiles | None:
        with naming(self._paths[slide]):
            return read_tiles(self._paths[slide], self._size(slide))

    def identity(self) -> bytes:
        """By name, size and time, since hashing would mean reading the whole cohort."""
        return repr(
            [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in self._paths]
        ).encode()

    def arrays(self, offsets: dict[str, Indices]) -> dict[str, Any]:
        return {"files": np.array([str(path.absolute()) for path in self._paths], np.str_)}

    def _size(self, slide: int) -> int:
        return int(self._offsets[slide + 1] - self._offsets[slide])

    def _read(self, slide: int, rows: Indices, out: Floats) -> None:
        """These rising rows of one file, checked to be finite. In pieces, so a conversion needs little room."""
        step = piece_rows(self.shape[1])
        with naming(self._paths[slide]), open_features(self._paths[slide]) as file:
            if file.shape() != (self._size(slide), self.shape[1]):
                raise InputError("has changed since it was first opened")
            for start in range(0, len(rows), step):
                wanted, piece = rows[start : start + step], out[start : start + step]
                with np.errstate(over="ignore"):
                    file.read(wanted, piece)
                if not (finite := np.isfinite(piece)).all():
                    row, feature = divmod(int(finite.argmin()), self.shape[1])
                    raise InputError(describe_fault(piece[row, feature], wanted[row], feature))
