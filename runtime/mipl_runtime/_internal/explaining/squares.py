"""Where a slide's instances lie, as squares."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.bags import Tiles
from mipl_runtime._internal.base import Doubles, Floats, InputError
from mipl_runtime._internal.imaging import Scan

_SPACING_SAMPLE = 2000
_SMALLEST_SIDE = 2  # pixels


@dataclass(frozen=True, eq=False)
class Squares:
    slide: str
    corners: Doubles  # [n, 2]: x and y of each tile's top left
    side: float
    unit: str  # "px", "um" or "unknown"
    attention: Floats  # [n], as a multiple of an even share of the whole bag
    evidence: Floats  # [n, k]
    pixel_microns: float | None = None  # the side of one of the slide's pixels, if that is known
    origin: tuple[int, int] | None = None  # of the region that was scanned, if that is known
    inferred: bool = False  # whether we had to work out what the coords count

    def bounds(self) -> tuple[Doubles, Doubles]:
        """The top left and the bottom right of them all."""
        return self.corners.min(axis=0), self.corners.max(axis=0) + self.side

    @property
    def unit_microns(self) -> float | None:
        return 1.0 if self.unit == "um" else self.pixel_microns

    def on(self, scan: Scan, slide_mpp: float | None) -> "Squares":
        """In that slide's pixels. `slide_mpp` is for a slide that gives no believable pixel size."""
        try:
            pixel: float | None = self.pixel_microns or scan.pixel_microns(slide_mpp)
        except InputError as error:
            if self.unit == "um":
                raise InputError(f"its coords are in micrometres, and {error}") from None
            pixel = None
        squares = replace(self, pixel_microns=pixel, origin=scan.origin)
        if self.unit == "um" and pixel:
            squares = replace(squares, corners=self.corners / pixel, side=self.side / pixel, unit="px")
        if (squares.corners > scan.size).any() or (squares.corners + squares.side < 0).any():
            width, height = scan.size
            raise InputError(
                f"its tiles lie outside {scan.path}, which is {width:,} by {height:,} pixels: "
                "coords must be in pixels of the slide's finest level"
            )
        if squares.side < _SMALLEST_SIDE:
            raise InputError(
                f"its tiles would be {squares.side:.2g} pixels wide: coords must count the slide's pixels, not tiles"
            )
        return squares

    def paint(self, corner: Doubles, scale: float, shape: tuple[int, int]) -> NDArray[np.int32]:
        """[height, width]: the tile with the most attention over each pixel, or -1. `scale` is a pixel's side."""
        canvas = np.full(shape[::-1], -1, np.int32)
        starts = np.rint((self.corners - corner) / scale).astype(np.int64).clip(0, np.subtract(shape, 1))
        stops = np.maximum(np.rint((self.corners + self.side - corner) / scale).astype(np.int64), starts + 1)
        order = np.argsort(self.attention, kind="stable")
        for left, top, right, bottom, tile in np.c_[starts[order], stops[order], order].tolist():
            canvas[top:bottom, left:right] = tile
        return canvas


def place(slide: str, tiles: Tiles, attention: Floats, evidence: Floats) -> Squares:
    side = tiles.size or _spacing(tiles.coords)
    corners = tiles.coords - side / 2 if tiles.centred else tiles.coords
    inferred = tiles.unit != "px"
    return Squares(
        slide,
        corners,
        side,
        tiles.unit or "px",
        attention,
        evidence,
        tiles.pixel_microns,
        tiles.origin,
        inferred,
    )


def _spacing(coords: Doubles) -> float:
    """The usual distance between neighbours, which is the side of tiles that abut."""
    from scipy.spatial import KDTree

    distinct = np.unique(coords, axis=0)
    if len(distinct) < 2:
        raise InputError("no tile size is given, and all the instances lie in one place")
    sample = distinct[:: max(1, len(distinct) // _SPACING_SAMPLE)]
    return float(np.median(KDTree(distinct).query(sample, k=[2], p=np.inf)[0]))
