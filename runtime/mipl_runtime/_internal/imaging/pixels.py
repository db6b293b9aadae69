"""Image files in, upright RGB pixels out."""

import warnings
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from mipl_runtime._internal.base import InputError, first_line, open_file

FloatArray = NDArray[np.floating]
# RGB [height, width, 3]: bytes, or floats from 0 to 1 for an image with more than eight bits of grey.
Pixels = NDArray[np.uint8 | np.float32]
# Instances [n, d], and the (x, y) of each one's centre [n, 2] as shares of the image's width and height.
Bag = tuple[FloatArray, FloatArray]

# Pillow goes by content, not by name, and hands some other formats to outside programs.
# It loads all of its plugins on reaching a format that it has not loaded, so the common ones come first.
_FORMATS = ("JPEG", "PNG", TiffImagePlugin.TiffImageFile.format, "BMP", "GIF", "PPM", "WEBP", "JPEG2000")
_DEEP_WHITE = {"I": 65535, "F": 1}  # by the first letter of Pillow's mode


def read_pixels(path: Path) -> FloatArray:
    """As `read_image`, but always as floats."""
    with ignoring_metadata():
        pixels = read_image(path)
    return np.asarray(pixels, np.float32) / np.float32(255 if pixels.dtype == np.uint8 else 1)


def ignoring_metadata() -> AbstractContextManager[None]:
    """Pillow warns of metadata that we skip. This holds for every thread, so only one may enter it."""
    return warnings.catch_warnings(action="ignore")


def read_image(path: Path) -> Pixels:
    """Turned as its EXIF data says, and laid on white where it is transparent."""
    with open_file(path) as file:
        try:
            with Image.open(file, formats=_FORMATS) as image:
                _refuse_a_stack(image)
                ImageOps.exif_transpose(image, in_place=True)
                return _rgb(image)
        except InputError as error:
            cause = str(error)
        except UnidentifiedImageError:
            cause = "is damaged, or is not an image that Pillow reads"
        except Image.DecompressionBombError:
            cause = "has too many pixels: cut it into tiles"
        except Exception as error:  # each decoder reports damage in its own way
            cause = f"is cut off or damaged ({first_line(error)})"
    raise InputError(f"{path}: {cause}")


def _refuse_a_stack(image: Image.Image) -> None:
    """Later pages of another size are previews, as are a camera's further pictures in a JPEG (an MPO)."""
    if getattr(image, "is_animated", False) and image.format != "MPO":
        size = image.size
        image.seek(1)
        if image.size == size:
            raise InputError(
                "holds several images, such as channels or frames: save the one to use as a file"
            )
        image.seek(0)


def _rgb(image: Image.Image) -> Pixels:
    if white := _DEEP_WHITE.get(image.mode[0]):  # Pillow's own conversion would clip these at 255
        grey = np.asarray(image, np.float32)
        if not (grey.min() >= 0 and grey.max() <= white):
            raise InputError(
                f"has values from {grey.min():g} to {grey.max():g}: scale them into 0 to {white}"
            )
        return np.repeat(grey[..., None] / np.float32(white), 3, axis=2)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
