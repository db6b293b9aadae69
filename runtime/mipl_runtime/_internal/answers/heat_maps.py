"""A bag's attention, drawn where its instances lie."""

import hashlib
import warnings
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import Floats, InputError, make_folder, needing, printable, replacing

_MAX_CELLS = 1024  # along a side
_SPACING_SAMPLE = 2000
_MAX_NAME = 200


def rasterise(coords: NDArray[Any], weights: Floats) -> tuple[NDArray[np.float64], float]:
    """A grid [y, x] of the largest weight in each cell, with NaN where nothing lies, and a cell's side.

    The side is the usual distance between neighbouring instances, so tiles abut in any unit.
    """
    from scipy.spatial import KDTree

    points = coords - coords.min(axis=0).astype(np.float64)
    distinct = np.unique(points, axis=0)
    side = 1.0
    if len(distinct) > 1:
        sample = distinct[:: max(1, len(distinct) // _SPACING_SAMPLE)]
        nearest = KDTree(distinct).query(sample, k=[2], p=np.inf)[0]
        side = max(float(np.median(nearest)), float(points.max()) / (_MAX_CELLS - 1))
    x, y = np.floor(points / side + 0.5).astype(np.int64).T
    grid = np.full((y.max() + 1, x.max() + 1), np.nan)
    np.fmax.at(grid, (y, x), weights)
    return grid, side


def file_stem(name: str) -> str:
    """An id is the user's text, so it may hold slashes or be very long."""
    stem = quote(name, safe=" ", errors="surrogatepass")
    if len(stem) > _MAX_NAME:
        return f"{stem[:_MAX_NAME]}-{hashlib.sha256(stem.encode()).hexdigest()[:8]}"
    return stem


class HeatMaps:
    """Writes a PNG for each bag that has coords, named by its id. An id that comes again gets a number.

    `earlier` counts the ids, in lower case, that other processes draw into the same folder.
    """

    def __init__(self, folder: Path, earlier: dict[str, int]) -> None:
        self.count = 0
        self._folder = folder
        self._seen = Counter(earlier)

    def draw(self, bags: Bags, bag: int, weights: Floats) -> None:
        name = str(bags.ids[bag])
        try:
            coords = bags.coords_of(bag)
        except InputError as error:  # the bag's answer stands without its picture
            warnings.warn(f"no heat map: {error}", stacklevel=1)
            return
        if coords is None:
            return
        with needing("cohort"):
            from matplotlib.colors import LogNorm
            from matplotlib.figure import Figure

        grid, side = rasterise(coords, weights * len(weights))
        (left, top), (rows, columns) = coords.min(axis=0) - side / 2, grid.shape
        figure = Figure((7, min(max(5.6 * rows / columns, 2), 9) + 0.8), layout="constrained")
        axes = figure.add_subplot()
        extent = (left, left + side * columns, top + side * rows, top)
        # One scale for every bag, so that maps compare: 1 is the weight of even attention.
        image = axes.imshow(
            grid.clip(0.1, 10), "coolwarm", LogNorm(0.1, 10), interpolation="nearest", extent=extent
        )
        axes.set_title(printable(name)[:80], parse_math=False, fontsize=9)
        figure.colorbar(image, label="attention, as a multiple of an even share", extend="both", format="%g")
        self._seen[name.casefold()] += 1
        number = f" ({times})" if (times := self._seen[name.casefold()]) > 1 else ""
        with replacing(make_folder(self._folder) / f"{file_stem(name)}{number}.png") as file:
            figure.savefig(file, format="png", dpi=130)
        self.count += 1
