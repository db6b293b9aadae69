"""The layers of one slide's picture: its tissue, and a colour for each tile."""

from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.base import Doubles, Floats, InputError, needing
from mipl_runtime._internal.explaining.squares import Squares

with needing("cohort"):
    from matplotlib import colormaps
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, LogNorm, Normalize
    from PIL import Image, PngImagePlugin

    from mipl_runtime._internal.imaging import Scan, classify_pixels

TOP_TILES = 6
# Viridis without its purple end, which is haematoxylin's. One scale serves every bag, so that maps compare.
_COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0.3, 1, 256)))
ATTENTION = ScalarMappable(LogNorm(0.1, 10, clip=True), _COLOURS)  # 1 is the weight of even attention
EVIDENCE = ScalarMappable(Normalize(0, 1), _COLOURS)

_PANEL_PIXELS = 1000
_TILE_PIXELS = 256
_MARGIN = 0.04
_SHOWN_WHOLE = 4096  # pixels along a side; a larger slide is cropped to its tiles
_NO_TISSUE = 0.02  # a share of pixels that dust explains


class Panel(NamedTuple):
    """All that is drawn of one slide, so that the slide can be closed."""

    squares: Squares
    corner: Doubles  # of the view, and its size, in the tiles' unit
    size: Doubles
    tiles: NDArray[np.int32]  # [height, width]: the tile at each pixel, or -1
    tissue: Image.Image | None
    crops: dict[int, Image.Image]  # of its tiles with the most attention, by their positions

    def attention_layer(self) -> Image.Image:
        return self._layer(ATTENTION, self.squares.attention)

    def evidence_layer(self, position: int) -> Image.Image:
        return self._layer(EVIDENCE, self.squares.evidence[:, position])

    def _layer(self, colours: ScalarMappable, values: Floats) -> Image.Image:
        """Transparent where there is no tile."""
        table = np.concatenate([colours.to_rgba(values, bytes=True), np.zeros((1, 4), np.uint8)])
        return Image.fromarray(table.take(self.tiles, axis=0))


def make_panel(squares: Squares, scan: Scan | None) -> Panel:
    low, high = squares.bounds()
    margin = _MARGIN * (high - low).max()
    low, high = low - margin, high + margin
    if whole := scan is not None and max(scan.size) <= _SHOWN_WHOLE:
        low, high = np.zeros(2), np.array(scan.size if scan else (), np.float64)
    scale = float((high - low).max()) / _PANEL_PIXELS
    width, height = np.ceil(((high - low) / scale).round(6)).astype(int).tolist()
    size = scale * np.array([width, height])
    tiles = squares.paint(low, scale, (width, height))
    if scan is None:
        return Panel(squares, low, size, tiles, None, {})
    tissue = scan.read(low, size, (width, height))
    if squares.inferred and _miss_the_tissue(np.asarray(tissue), tiles >= 0, whole):
        raise InputError(
            f"its tiles lie on blank glass in {scan.path}: they are another slide's, or its coords count something else"
        )
    top = np.argsort(-squares.attention, kind="stable")[:TOP_TILES].tolist()
    crops = {tile: scan.read(squares.corners[tile], (squares.side,) * 2, (_TILE_PIXELS,) * 2) for tile in top}
    return Panel(squares, low, size, tiles, tissue, crops)


def _miss_the_tissue(pixels: NDArray[np.uint8], covered: NDArray[np.bool_], whole: bool) -> bool:
    """In a `whole` slide that shows no tissue anywhere, the tiles are as good as any."""
    filled: Any = np.logical_or(*classify_pixels(pixels))
    return bool(filled[covered].mean() < _NO_TISSUE and (filled.mean() > _NO_TISSUE or not whole))


def write_layer(file: BinaryIO, layer: Image.Image, panel: Panel, mark: str) -> None:
    """Its metadata says where it lies in the slide, so that a scale bar can be drawn anew."""
    notes, scale = PngImagePlugin.PngInfo(), panel.size[0] / layer.width
    notes.add_text("Software", mark)
    notes.add_text(
        "slide_region", "x {:.1f}, y {:.1f}, width {:.1f}, height {:.1f}".format(*panel.corner, *panel.size)
    )
    if microns := panel.squares.unit_microns:
        notes.add_text("micrometres_per_pixel", f"{microns * scale:.6g}")
    layer.save(file, "PNG", pnginfo=notes, compress_level=1)


def class_colour(position: int) -> list[int]:
    return [round(255 * level) for level in colormaps["tab10"](position % 10)[:3]]
