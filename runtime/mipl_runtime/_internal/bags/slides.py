"""The slides within bags, and where their tiles lie."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mipl_runtime._internal.bags.texts import convert_texts
from mipl_runtime._internal.base import Indices, InputError, Texts, as_integers, convert_offsets, select_rows


class Tiles(NamedTuple):
    """Where one slide's instances lie, as its file declares."""

    coords: NDArray[np.float64]  # [n, 2], x and y from the scan's top-left corner
    size: float | None = None  # a tile's side, in the unit of `coords`
    # Pixels of level 0, or micrometres. None is taken for pixels; "unknown" is known not to be safe to take so.
    unit: Literal["px", "um", "unknown"] | None = None
    centred: bool = False  # `coords` are the tiles' centres, and not their top-left corners
    pixel_microns: float | None = None  # the side of a pixel of level 0
    origin: tuple[int, int] | None = None  # of the region that was scanned, from which QuPath counts


class Slide(NamedTuple):
    id: str
    rows: slice  # within its bag
    tiles: Callable[[], Tiles | None]  # may read a file, and raises `InputError` for bad coords


@dataclass(frozen=True, eq=False)
class Slides:
    """Slide `s` is `instances[offsets[s]:offsets[s + 1]]`. Each bag is one slide, or several in a row."""

    ids: Texts  # [S]
    offsets: Indices  # [S + 1]
    bags: Indices  # [S], the position of each one's bag


def members_of(owners: Indices, bags: Indices) -> tuple[Indices, Indices]:
    """Of slides or readings with these rising `owners`: those of `bags`, and for each its bag's place in `bags`."""
    members, offsets = select_rows(np.searchsorted(owners, np.arange(bags.max(initial=-1) + 2)), bags)
    return members, np.repeat(np.arange(len(bags)), np.diff(offsets))


def bag_offsets(slide_offsets: Indices, slide_bags: ArrayLike) -> Indices:
    """The offsets of the bags that these slides make up."""
    bags = as_integers(slide_bags, "slide_bags", "[S]")
    steps = np.diff(bags, prepend=-1)
    if len(bags) != len(slide_offsets) - 1 or bags[:1].tolist() != [0] or not np.isin(steps, (0, 1)).all():
        raise InputError("slide_bags must give each slide's bag, rising from 0 with none left out")
    return np.append(slide_offsets[:-1][steps == 1], slide_offsets[-1])


def convert_slides(of_bags: Indices, ids: ArrayLike, offsets: ArrayLike, bags: ArrayLike) -> Slides:
    """Check a bag file's arrays against the offsets `of_bags`."""
    try:
        bounds = convert_offsets(offsets, int(of_bags[-1]))
    except InputError:
        raise InputError(f"slide_offsets must rise from 0 to {of_bags[-1]}") from None
    if not np.array_equal(bag_offsets(bounds, owners := as_integers(bags, "slide_bags", "[S]")), of_bags):
        raise InputError("slide_offsets and slide_bags do not agree with offsets")
    return Slides(convert_texts(ids, "slide_ids", len(owners)), bounds, owners)
