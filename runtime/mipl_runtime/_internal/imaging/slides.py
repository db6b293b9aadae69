"""Whole slides and plain images: finding them, their pixel size, and reading parts of them through OpenSlide."""

import html
import math
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mipl_runtime._internal.base import InputError, first_line, needing

if TYPE_CHECKING:
    from PIL.Image import Image

SLIDE_SUFFIXES = (
    ".svs",
    ".ndpi",
    ".mrxs",
    ".scn",
    ".bif",
    ".vms",
    ".vmu",
    ".svslide",
    ".czi",
    ".dcm",
    ".avs",
    ".qptiff",
    ".btf",
    ".tf8",
    # OpenSlide reads none of these, but each must be named as a bad slide, and not be passed over.
    ".vsi",
    ".isyntax",
    ".kfb",
    ".sdpc",
)
TIFF_SUFFIXES = (".tif", ".tiff")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".ppm", ".pgm", ".jp2")

_BLOCK = 1024  # pixels along a side that are read at once
_SMALL_CACHE = 2 << 20  # bytes
_LEVEL_SLACK = 1.02  # a level's downsample is rounded: 4.0003 serves for 4
# A pixel's side. Writers that do not know it put 72, 96 or 300 dpi: 85 or more.
_MICROSCOPE_MICRONS = (0.01, 16)
_MICRONS_IN = {"nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_MICRONS_AN_INCH = 25_400
_opening_a_picture = threading.Lock()  # which changes the whole process's filters of warnings


class SlideError(InputError):
    """One slide cannot be used. The others can."""


class Scan:
    """An open slide, which several threads may read. Positions and sizes are in pixels of its finest level."""

    def __init__(self, path: Path, slide: Any, properties: Mapping[str, str]) -> None:
        self.path = path
        self.size: tuple[int, int] = slide.dimensions
        left, top, width, height = (
            int(properties.get(f"openslide.bounds-{name}", whole))
            for name, whole in zip(("x", "y", "width", "height"), (0, 0, *self.size), strict=True)
        )
        self.origin, self.extent = (left, top), (width, height)  # of the region that was scanned
        self.series = properties.get("dicom.SeriesInstanceUID")  # which the files of one DICOM slide share
        self._claimed = _claimed_microns(properties)
        self._slide = slide

    def pixel_microns(self, given: float | None = None) -> float:
        """The side of a pixel: the slide's own if a microscope could have that, or else the one `given`."""
        low, high = _MICROSCOPE_MICRONS
        if self._claimed is None:
            fault = "does not give its pixels' size"
        elif not low <= (side := math.sqrt(math.prod(self._claimed))) <= high:
            fault = f"claims {side:.3g} micrometres a pixel ({_MICRONS_AN_INCH / side:.0f} dpi), as no microscope has"
        elif not math.isclose(*self._claimed, rel_tol=0.05):
            fault = "claims pixels of {:.3g} by {:.3g} micrometres, which are not square".format(
                *self._claimed
            )
        else:
            return side
        if given is None:
            raise SlideError(f"{self.path} {fault}: give the true size with --slide-mpp")
        return given

    def read(
        self, corner: ArrayLike, size: ArrayLike, shape: tuple[int, int], *, sharp: bool = False
    ) -> "Image":
        """The rectangle at `corner`, scaled to `shape` (width, height). A block at a time: it may have no pyramid.

        If it is `sharp`, each pixel is the mean of its own area, and takes no colour from its neighbours.
        """
        from PIL import Image

        smoothing = Image.Resampling.BOX if sharp else Image.Resampling.BILINEAR
        scale = np.divide(size, shape)  # the slide's pixels in one of the picture's
        level = self._slide.get_best_level_for_downsample(scale[0] * _LEVEL_SLACK)
        coarseness = self._slide.level_downsamples[level]
        step = max(1, int(_BLOCK * coarseness / scale.max()))
        picture = Image.new("RGB", shape)
        for top in range(0, shape[1], step):
            for left in range(0, shape[0], step):
                width, height = min(step, shape[0] - left), min(step, shape[1] - top)
                x, y = np.add(corner, (left, top) * scale)
                covered = ((width, height) * scale / coarseness).round(6)
                with _reading(self.path):
                    region = self._slide.read_region(
                        (round(x), round(y)), level, tuple(map(math.ceil, covered))
                    )
                block = Image.new("RGB", region.size, "white")
                block.paste(region, None, region)  # what was not scanned is transparent
                picture.paste(
                    block.resize((width, height), smoothing, (0, 0, covered[0], covered[1])),
                    (left, top),
                )
        return picture


@contextmanager
def open_scan(path: Path, *, read_once: bool = False) -> Iterator[Scan]:
    """With `read_once`, OpenSlide keeps few of the tiles that it has decoded."""
    with needing("cohort"):
        import openslide

    with _reading(path):
        if openslide.OpenSlide.detect_format(path) or path.suffix.lower() in SLIDE_SUFFIXES:
            slide = openslide.OpenSlide(path)
            properties = dict(slide.properties)
            if _has_channels_as_pages(properties.get("openslide.comment", "")):
                raise InputError("OpenSlide would read only the first of its channels: save it as RGB")
            if read_once:
                slide.set_cache(openslide.OpenSlideCache(_SMALL_CACHE))
        else:
            image, properties = _open_picture(path)
            slide = openslide.ImageSlide(image)
        scan = Scan(path, slide, properties)
    with slide:
        yield scan


def _open_picture(path: Path) -> tuple["Image", dict[str, str]]:
    """As the generators read it, and with its metadata under OpenSlide's names."""
    from PIL import Image

    from mipl_runtime._internal.imaging.pixels import ignoring_metadata, read_image

    with _opening_a_picture, ignoring_metadata():
        pixels = read_image(path)
        image = Image.open(path)
    with image:
        # TIFF's description. It is UTF-8 in OME's files, and Pillow takes it for Latin-1.
        description = str(getattr(image, "tag_v2", {}).get(270, "")).encode("latin-1", "replace")
        properties = {"openslide.comment": description.decode(errors="replace")}
        for axis, dots in zip("xy", image.info.get("dpi", ()), strict=False):
            if dots > 1:  # Pillow's word for a TIFF with no resolution
                properties[f"openslide.mpp-{axis}"] = str(_MICRONS_AN_INCH / float(dots))
    levels = pixels if pixels.dtype == np.uint8 else np.rint(pixels * 255).astype(np.uint8)
    return Image.fromarray(levels), properties


def _has_channels_as_pages(description: str) -> bool:
    """By the first image in OME's XML."""
    channels, together = (re.search(rf'{name}="(\d+)"', description) for name in ("SizeC", "SamplesPerPixel"))
    return bool(channels and together and int(together[1]) == 1 < int(channels[1]))


def _claimed_microns(properties: Mapping[str, str]) -> tuple[float, float] | None:
    """A pixel's width and height. Metadata in a TIFF's description comes first: its resolution may be a default."""
    description = properties.get("openslide.comment", "")

    def of_ome(axis: str) -> float:
        size, unit = (re.search(rf'PhysicalSize{axis}{end}="([^"]*)"', description) for end in ("", "Unit"))
        return float(size[1]) * _MICRONS_IN[html.unescape(unit[1]) if unit else "µm"] if size else math.nan

    def of_comment(_: str) -> float:
        return float(description.partition("<PixelSizeMicrons>")[2].partition("<")[0])

    def of_openslide(axis: str) -> float:
        return float(properties.get(f"openslide.mpp-{axis.lower()}", "nan"))

    for source in (of_ome, of_comment, of_openslide):
        with suppress(KeyError, ValueError):
            if 0 < (width := source("X")) < math.inf:
                return width, height if 0 < (height := source("Y")) < math.inf else width
    return None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # OpenSlide and each of Pillow's decoders fail in their own way
        raise SlideError(f"{path} cannot be read ({first_line(error).removeprefix(f'{path}: ')})") from None
