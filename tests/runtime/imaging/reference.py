"""The generators in NumPy, as release 0.1.0 ran them. Its models were trained on these results, so leave them be."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pywt
from numpy.typing import NDArray
from scipy.cluster.vq import vq
from skimage.color import rgb2gray, rgb2ycbcr
from skimage.filters import gaussian
from skimage.transform import resize, resize_local_mean

from mipl_runtime._internal.base import Indices, InputError
from mipl_runtime._internal.imaging import Generator, KMeansSeg, Row, Sbn, Sift
from mipl_runtime._internal.imaging.pixels import Bag, FloatArray


def reference_bag(pixels: NDArray[Any], settings: Generator) -> Bag:
    """From bytes or floats to float32 instances, and their centres in pixels."""
    functions: dict[str, Callable[..., Bag]] = {
        "row": row_bag,
        "sbn": sbn_bag,
        "kmeans": segment_bag,
        "sift": sift_bag,
    }
    if pixels.dtype == np.uint8:
        pixels = np.asarray(pixels, np.float32) / np.float32(255)
    instances, centres = functions[settings.name](pixels, settings)
    return instances.astype(np.float32), (centres * pixels.shape[1::-1]).astype(np.float32)


def row_bag(pixels: FloatArray, settings: Row) -> Bag:
    """A row's mean RGB, then that less the row above, then less the row below. The edge rows are repeated."""
    rows = _shrink(pixels, settings.size, 1)[:, 0]
    padded = np.pad(rows, ((1, 1), (0, 0)), mode="edge")
    instances = np.hstack([rows, rows - padded[:-2], rows - padded[2:]])
    return instances, grid_centres(cell_centres(1), cell_centres(settings.size))


def sbn_bag(pixels: FloatArray, settings: Sbn) -> Bag:
    """A 2 x 2 blob's mean RGB, then that less the blob above, to the right, below and to the left."""
    small = _shrink(pixels, settings.size, settings.size)
    blobs = (small[:-1, :-1] + small[:-1, 1:] + small[1:, :-1] + small[1:, 1:]) / 4  # by top left pixel
    centre = blobs[2:-2, 2:-2]
    neighbours = (blobs[:-4, 2:-2], blobs[2:-2, 4:], blobs[4:, 2:-2], blobs[2:-2, :-4])
    instances = np.concatenate([centre, *(centre - blob for blob in neighbours)], axis=2)
    middles = np.arange(3, settings.size - 2) / settings.size
    return instances.reshape(-1, 15), grid_centres(middles, middles)


def _shrink(pixels: FloatArray, height: int, width: int) -> FloatArray:
    small: FloatArray = resize_local_mean(pixels.astype(np.float64), (height, width), channel_axis=2)
    return small


_BLOCK = 4
_MAX_ROUNDS = 30
_FLAT = 1e-12  # a distortion that is only rounding


def segment_bag(pixels: FloatArray, settings: KMeansSeg) -> Bag:
    """Y, Cb, Cr and three wavelet energies, darkest segment first. A flat image has a single segment."""
    if (scale := settings.max_side / max(pixels.shape[:2])) < 1:
        shape = tuple(max(1, round(side * scale)) for side in pixels.shape[:2])
        pixels = resize_local_mean(pixels, shape, channel_axis=2)
    height, width, _ = pixels.shape
    if min(height, width) < _BLOCK:
        raise InputError(f"is {width} x {height} pixels, too small for a block of {_BLOCK} x {_BLOCK}")
    blocks = _describe_blocks(pixels)
    segments = _cluster(blocks, settings)
    columns, rows = ((np.arange(side // _BLOCK) + 0.5) * _BLOCK / side for side in (width, height))
    instances, centres = _means(blocks, segments), _means(grid_centres(columns, rows), segments)
    order = np.argsort(instances[:, 0], kind="stable")
    return instances[order], centres[order]


def _describe_blocks(pixels: FloatArray) -> FloatArray:
    """[blocks, 6], row by row. Pixels beyond the last whole block are left out."""
    rows, columns = pixels.shape[0] // _BLOCK, pixels.shape[1] // _BLOCK
    colour = rgb2ycbcr(pixels[: rows * _BLOCK, : columns * _BLOCK].astype(np.float64)) / 255
    blocks = colour.reshape(rows, _BLOCK, columns, _BLOCK, 3).transpose(4, 0, 2, 1, 3)
    blocks = blocks.reshape(3, -1, _BLOCK, _BLOCK)
    _, details = pywt.dwt2(blocks[0], "db2", mode="periodization")  # db2 is Daubechies' filter of four taps
    energies = np.sqrt(np.square(details).mean(axis=(2, 3)))
    return np.ascontiguousarray(np.vstack([blocks.mean(axis=(2, 3)), energies]).T)


def _cluster(blocks: FloatArray, settings: KMeansSeg) -> Indices:
    """Each block's segment. Segments grow by splitting, not from random starts, so no seed is involved."""
    segments = np.zeros(len(blocks), np.int64)
    for _ in range(settings.max_segments - 1):
        means = _means(blocks, segments)
        residuals = blocks - means[segments]
        errors = np.bincount(segments, np.square(residuals).sum(axis=1))
        enough = max(settings.distortion if len(means) >= settings.min_segments else 0, _FLAT)
        if errors.sum() / len(blocks) <= enough:
            break
        worst = segments == errors.argmax()
        axis = np.linalg.eigh(residuals[worst].T @ residuals[worst])[1][:, -1]
        axis *= np.sign(axis[np.abs(axis).argmax()])  # LAPACK may return either sign
        segments[worst & (residuals @ axis > 0)] = len(means)
        segments = _refine(blocks, segments)
    return segments


def _refine(blocks: FloatArray, segments: Indices) -> Indices:
    """Lloyd's rounds, which stop before one that would leave a segment empty."""
    for _ in range(_MAX_ROUNDS):
        means = _means(blocks, segments)
        nearest = vq(blocks, means, check_finite=False)[0].astype(np.int64)
        if (nearest == segments).all() or not np.bincount(nearest, minlength=len(means)).all():
            break
        segments = nearest
    return segments


def _means(values: FloatArray, segments: Indices) -> FloatArray:
    members = (segments == np.arange(segments.max() + 1)[:, None]).astype(np.float64)
    means: FloatArray = members @ values / members.sum(axis=1, keepdims=True)
    return means


_CELLS = 4
_DIRECTIONS = 8
_SMOOTHING = 0.8  # pixels
_CLIP = 0.2
_SHORT = 1e-6  # a length that is only rounding, which normalising would blow up


def sift_bag(pixels: FloatArray, settings: Sift) -> Bag:
    """A descriptor is [cell row, cell column, direction]. Direction 0 is brighter to the right, 2 below."""
    grid, size = settings.grid, settings.patch_size
    grey = resize(rgb2gray(pixels.astype(np.float64)), (grid * size, grid * size), order=1, mode="edge")
    down, right = np.gradient(gaussian(grey, _SMOOTHING))
    magnitude = np.hypot(down, right)
    direction = np.arctan2(down, right) * (_DIRECTIONS / (2 * np.pi))
    weights = _cell_weights(size)
    histograms = np.empty((grid, grid, _CELLS, _CELLS, _DIRECTIONS))
    for index in range(_DIRECTIONS):
        distance = np.abs(direction - index)
        share = np.maximum(1 - np.minimum(distance, np.abs(distance - _DIRECTIONS)), 0)
        patches = (magnitude * share).reshape(grid, size, grid, size).swapaxes(1, 2)
        histograms[..., index] = weights @ patches @ weights.T
    instances = _unit(np.minimum(_unit(histograms.reshape(grid * grid, -1)), _CLIP))
    return instances, grid_centres(cell_centres(grid), cell_centres(grid))


def _cell_weights(size: int) -> FloatArray:
    """[cells, size]: each pixel is shared between the nearest cells, under a Gaussian of half the patch."""
    position = cell_centres(size)
    share = np.maximum(1 - _CELLS * np.abs(position - cell_centres(_CELLS)[:, None]), 0)
    weights: FloatArray = share * np.exp(-2 * np.square(position - 0.5))
    return weights


def _unit(rows: FloatArray) -> FloatArray:
    length = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.where(length > _SHORT, rows / np.maximum(length, _SHORT), 0)


def grid_centres(columns: FloatArray, rows: FloatArray) -> FloatArray:
    """Every (x, y), row by row."""
    return np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2)


def cell_centres(count: int) -> FloatArray:
    """Of `count` equal cells that fill a length of one."""
    return (np.arange(count) + 0.5) / count
