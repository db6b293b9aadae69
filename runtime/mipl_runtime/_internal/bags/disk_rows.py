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

    It is its own `Store`: store.py says what the other methods do.
    """

    on_disk = True

    def __init__(
        self,
        paths: Sequence[Path],
        offsets: Indices,
        width: int,
        span: range | None = None,
        kept: Indices | None = None,
    ) -> None:
        """The files have `width` columns, of which only those `kept` are features."""
        self._width, self._kept = width, kept
        self._paths = paths
        self._offsets = offsets
        self._span = range(offsets[-1]) if span is None else span
        self.shape = (len(self._span), width if kept is None else len(kept))
        self.nbytes = 4 * len(self._span) * self.shape[1]

    def __len__(self) -> int:
        return len(self._span)

    def __getitem__(self, rows: slice) -> "FileRows":
        return FileRows(self._paths, self._offsets, self._width, self._span[rows], self._kept)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        result = np.empty(self.shape, np.float32)
        self.gather(np.arange(len(self)), result)
        return result

    def rows(self) -> "FileRows":
        return self

    def take(self, offsets: Indices, slides: Indices) -> "FileRows":
        paths = [self._paths[slide] for slide in slides]
        return FileRows(paths, offsets_from_sizes(np.diff(offsets)[slides]), self._width, kept=self._kept)

    def take_columns(self, kept: Indices) -> "FileRows":
        kept = kept if self._kept is None else self._kept[kept]
        return FileRows(self._paths, self._offsets, self._width, self._span, kept)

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
        step = piece_rows(self._width)
        with naming(self._paths[slide]), open_features(self._paths[slide]) as file:
            if file.shape() != (self._size(slide), self._width):
                raise InputError("has changed since it was first opened")
            for start in range(0, len(rows), step):
                wanted, piece = rows[start : start + step], out[start : start + step]
                with np.errstate(over="ignore"):
                    if self._kept is None:
                        file.read(wanted, piece)
                    else:
                        file.read(wanted, whole := np.empty((len(wanted), self._width), np.float32))
                        piece[...] = whole[:, self._kept]
                if not (finite := np.isfinite(piece)).all():
                    row, feature = divmod(int(finite.argmin()), self.shape[1])
                    raise InputError(describe_fault(piece[row, feature], wanted[row], feature))
