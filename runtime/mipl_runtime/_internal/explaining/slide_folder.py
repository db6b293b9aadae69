"""Finding the slide or image of each bag."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.bags import Tiles
from mipl_runtime._internal.base import InputError, needing
from mipl_runtime._internal.explaining.squares import place
from mipl_runtime._internal.imaging import PICTURE_SUFFIXES, SLIDE_SUFFIXES, TIFF_SUFFIXES, open_scan
from mipl_runtime._internal.io import walk
from mipl_runtime._internal.sheets import Matcher

_TILE_PICTURE = (128, 128)


class SlideFolder:
    """Slides by their names. `pixel_microns` is for those that give no believable pixel size."""

    def __init__(self, name: str, files: Mapping[str, Path], pixel_microns: float | None = None) -> None:
        with needing("cohort"):
            import openslide  # noqa: F401
        self.pixel_microns = pixel_microns
        self._name = name
        self._files = files
        self._matcher = Matcher(sorted(files))

    @classmethod
    def search(cls, folder: Path, without: Path, pixel_microns: float | None) -> "SlideFolder":
        """The slides and images at any depth, but for our own pictures in `without`."""
        if not folder.is_dir():
            raise InputError(f"{folder}: is not a folder: give --slides the folder that holds the slides")
        ours = None if folder.resolve().is_relative_to(without.resolve()) else without.resolve()
        suffixes = SLIDE_SUFFIXES + TIFF_SUFFIXES + PICTURE_SUFFIXES
        paths = (path for path in walk(folder, []) if path.suffix.lower() in suffixes)
        files = {
            path.relative_to(folder).as_posix(): path for path in paths if ours not in path.resolve().parents
        }
        if not files:
            raise InputError(f"{folder}: holds no slides or images, such as .svs, .ndpi, .tif or .png files")
        return cls(str(folder), files, pixel_microns)

    def find(self, name: str) -> Path:
        """A picture that is named like a slide is its thumbnail or its label."""
        found = [self._files[meaning] for meaning in self._matcher.meanings(name)]
        found = [path for path in found if path.suffix.lower() not in PICTURE_SUFFIXES] or found
        if not found:
            raise InputError(f"{self._name} has no slide of that name")
        if found[1:]:
            raise InputError(f"its slide could be {found[0]} or {found[1]}")
        return found[0]

    def read_tile(self, slide: str, tiles: Tiles, tile: int) -> NDArray[np.uint8]:
        """[side, side, 3]: a small picture of the tile at this position among a slide's `tiles`."""
        blank = np.zeros(len(tiles.coords), np.float32)
        squares = place(slide, tiles, blank, blank[:, None])
        if squares.unit == "unknown":
            raise InputError("the unit of its coords is not known")
        with open_scan(self.find(slide)) as scan:
            squares = squares.on(scan, self.pixel_microns)
            return np.asarray(scan.read(squares.corners[tile], (squares.side, squares.side), _TILE_PICTURE))
