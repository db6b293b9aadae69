"""Finding the tiles of a slide that hold tissue, and a thumbnail that shows them.

Tissue is what has another hue than the glass. The limits are fixed, since a threshold fitted to each slide finds
tissue in an empty one, and drops the pale half of one that is all tissue.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from mipl_runtime._internal.base import Indices, Mask
from mipl_runtime._internal.imaging.slides import Scan, SlideError

_OVERVIEW_PIXELS, _OVERVIEW_AREA = 2048, 1 << 20  # its longest side and usual size, which bound the memory
_FEWEST_CELL_PIXELS, _MOST_CELL_PIXELS = 8, 48  # of the overview, along a tile's side
_MOST_TILES_ACROSS = 4 * _OVERVIEW_PIXELS
_STRIP_PIXELS = 1 << 18

_LEAST_TISSUE, _MOST_PEN = 0.25, 0.1  # shares of a tile
_LEAST_TRACE, _LEAST_NEIGHBOURS = 0.03, 6  # of a tile of fat, and how many of its eight have as much
_GLASS = 243  # where a slide shows none
_LEAST_HUE = 9  # levels between a pixel's strongest and weakest channel, once the glass is white
_GREY_TISSUE = 225  # the brightest, in a slide that has no colour at all

_STAIN_SHARE = 0.2  # of the tiles. Pen over tissue is rarer
_STAIN_TEXTURE = 2.0  # levels between neighbouring pixels. Ink on glass is smoother
_STAIN_SAMPLE, _STAIN_PIXELS = 32, 64
_BAND_ROWS = 8


class Tissue(NamedTuple):
    coords: NDArray[np.int64]  # [n, 2]: x and y of each tile's top left, in the slide's pixels
    side: int
    thumbnail: Image.Image


def find_tissue(scan: Scan, side: int) -> Tissue:
    """Whole tiles of `side` pixels, on a grid from the corner of what was scanned. There may be none."""
    columns, rows = (length // side for length in scan.extent)
    if not columns or not rows:
        raise SlideError(
            f"{scan.path} is {scan.extent[0]:,} by {scan.extent[1]:,} pixels, which is less than one tile of {side:,}"
        )
    if max(columns, rows) > _MOST_TILES_ACROSS:
        raise SlideError(
            f"{scan.path} is more than {_MOST_TILES_ACROSS:,} tiles across: raise --tile-microns"
        )
    cell = max(math.isqrt(_OVERVIEW_AREA // (columns * rows)), _FEWEST_CELL_PIXELS)
    cell = max(1, min(cell, _OVERVIEW_PIXELS // max(columns, rows), _MOST_CELL_PIXELS, side))
    overview = scan.read(
        scan.origin, (columns * side, rows * side), (columns * cell, rows * cell), sharp=True
    )
    stained, inked = classify_pixels(np.asarray(overview))

    def shares(mask: Mask) -> NDArray[Any]:
        return np.asarray(mask.reshape(rows, cell, columns, cell).sum(axis=(1, 3)) / cell**2)

    def corners(cells: Mask) -> Indices:
        row, column = np.nonzero(cells)
        # Neighbours come in turn, while OpenSlide has them decoded.
        order = np.lexsort((row, column, row // _BAND_ROWS))
        return np.stack([column, row], axis=1)[order].astype(np.int64)

    coloured, marked = shares(stained | inked) >= _LEAST_TISSUE, shares(inked) > _MOST_PEN
    if _is_a_stain(scan, corners(coloured & marked) * side + scan.origin, side, int(coloured.sum())):
        stained, marked = stained | inked, np.zeros_like(marked)
    kept = corners(((shares(stained) >= _LEAST_TISSUE) | _within_a_mesh(stained, cell)) & ~marked)
    thumbnail = _draw_thumbnail(overview, stained, kept, corners(marked), cell)
    return Tissue(kept * side + scan.origin, side, thumbnail)


def _within_a_mesh(stained: Mask, cell: int) -> Mask:
    """[rows, columns]: fat is thin walls around empty cells, so a tile and its neighbours have only traces."""
    inner = slice(1, -1) if cell > 2 else slice(None)  # a pyramid spreads a tile's colour over its border
    cells = stained.reshape(len(stained) // cell, cell, -1, cell)[:, inner, :, inner]
    traces = cells.mean(axis=(1, 3)) >= _LEAST_TRACE
    around = sliding_window_view(np.pad(traces, 1), (3, 3)).sum(axis=(2, 3))
    return np.asarray(traces & (around > _LEAST_NEIGHBOURS))


def classify_pixels(pixels: NDArray[np.uint8]) -> tuple[Mask, Mask]:
    """Of [height, width, 3]: which look like tissue, and which have the colour of a pen. The rest is glass or dust."""
    step = max(1, round((pixels.size / _STRIP_PIXELS) ** 0.5))
    sample = pixels[::step, ::step].reshape(-1, 3)
    darkest, hue = sample.min(axis=1), np.ptp(sample, axis=1)
    clear = sample[(darkest > 180) & (darkest < 255) & (hue < 24)]  # pure white is what was not scanned
    # The brighter of these, since the palest tissue is among them.
    glass = np.percentile(clear, 75, axis=0) if len(clear) > 0.02 * len(sample) else np.full(3, _GLASS)
    whitened = np.minimum(np.arange(256)[:, None] * 255 / glass, 255).round().astype(np.int16)
    stained, inked = np.empty((2, *pixels.shape[:2]), np.bool_)
    for strip in _strips(pixels):
        red, green, blue = (whitened[:, channel][pixels[strip, :, channel]] for channel in range(3))
        if hue.any():
            strongest = np.maximum(np.maximum(red, green), blue)
            spread = strongest - np.minimum(np.minimum(red, green), blue)
            inked[strip] = _has_a_pens_colour(red, green, blue) | ((strongest < 60) & (spread < 20))
            stained[strip] = (spread >= _LEAST_HUE) & ~inked[strip]
        else:
            stained[strip], inked[strip] = red <= _GREY_TISSUE, False
    return stained, inked


def _strips(pixels: NDArray[Any]) -> Iterator[slice]:
    step = max(1, _STRIP_PIXELS // pixels.shape[1])
    return (slice(top, top + step) for top in range(0, len(pixels), step))


def _has_a_pens_colour(red: NDArray[Any], green: NDArray[Any], blue: NDArray[Any]) -> Mask:
    """Haematoxylin, eosin and DAB all pass at least as much red as green, and blood is less pure than red ink."""
    green_or_light_blue = green > red + 30
    dark_blue = (blue > red + 90) & (red < green + 15)
    pen: Mask = green_or_light_blue | dark_blue | (red > np.maximum(green, blue) + 150)
    return pen


def _is_a_stain(scan: Scan, corners: Indices, side: int, of: int) -> bool:
    """Whether the tiles that have a pen's colour are tissue, as trichrome's blue is: there are many, with texture."""
    if not len(corners) or len(corners) < _STAIN_SHARE * of:
        return False
    textured = []
    for corner in corners[:: -(-len(corners) // _STAIN_SAMPLE)]:
        tile = np.asarray(scan.read(corner, (side, side), (min(side, _STAIN_PIXELS),) * 2), np.int16)
        inked = _has_a_pens_colour(*tile.transpose(2, 0, 1))
        steps = np.abs(np.diff(tile.mean(axis=2), axis=1))[inked[:, 1:] & inked[:, :-1]]
        textured.append(len(steps) > 0 and np.median(steps) > _STAIN_TEXTURE)
    return bool(np.mean(textured) * len(corners) >= _STAIN_SHARE * of and np.mean(textured) > 0.5)


def _draw_thumbnail(
    overview: Image.Image, stained: Mask, kept: Indices, marked: Indices, cell: int
) -> Image.Image:
    """The tissue's outline in green, the tiles in black, and those left out for pen crossed in orange."""
    zoom = min(1, _OVERVIEW_PIXELS / max(overview.size))
    size = (max(1, round(overview.width * zoom)), max(1, round(overview.height * zoom)))
    picture, side = overview.resize(size, Image.Resampling.BILINEAR), cell * zoom
    smooth = Image.fromarray(stained).convert("L").resize(size).filter(ImageFilter.BoxBlur(3))
    edges = smooth.point(lambda level: 255 * (level > 127)).filter(ImageFilter.FIND_EDGES)
    pen = ImageDraw.Draw(picture, "RGBA")
    for left, top in (kept * side).tolist():
        pen.rectangle((left, top, left + side, top + side), outline=(0, 0, 0, 200 if side > 12 else 70))
    for left, top in (marked * side).tolist():
        pen.line((left, top, left + side, top + side), "darkorange", 1 + (side > 12))
        pen.line((left + side, top, left, top + side), "darkorange", 1 + (side > 12))
    picture.paste((0, 200, 0), None, edges.filter(ImageFilter.MaxFilter(3)) if max(size) > 1000 else edges)
    return picture
