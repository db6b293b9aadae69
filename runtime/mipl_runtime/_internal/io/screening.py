"""Finding every bag that cannot be used, and going on without them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.bags import (
    Bags,
    Skipped,
    by_slide,
    check_each_bag,
    chunk_bags,
    in_pieces,
    keep_slides,
)
from mipl_runtime._internal.base import (
    BagError,
    Indices,
    InputError,
    UnavailableError,
    as_numbers,
    convert_instances,
    offsets_from_sizes,
    piece_rows,
)

Problems = dict[str, str]  # by id: why that bag could not be read, which leaves it empty
Found = tuple[Bags, Problems]  # as read, not yet checked
_Key = TypeVar("_Key")


def common_width(shapes: dict[_Key, tuple[int, ...]], problems: dict[_Key, str]) -> int:
    """The width of most bags. The others become problems."""
    widths = Counter(shape[1] for shape in shapes.values()).most_common(1)
    width = widths[0][0] if widths else 1
    for name, shape in shapes.items():
        if shape[1] != width:
            problems[name] = f"has {shape[1]} features, but the other bags have {width}"
    return width


def pack(ids: Sequence[str], cells: Sequence[Any], problems: Problems) -> tuple[NDArray[Any], Indices]:
    """An array for each bag to packed instances and offsets."""
    read = {}
    for name, cell in zip(ids, cells, strict=True):
        try:
            if np.size(cell) == 0:
                problems[name] = "is empty"
            else:
                read[name] = convert_instances(as_numbers(cell, "instances", "[n, d]"))
        except InputError as error:
            problems[name] = f"cannot be read: {error}"
    width = common_width({name: bag.shape for name, bag in read.items()}, problems)
    parts = [np.empty((0, width), np.float32) if name in problems else read[name] for name in ids]
    return np.concatenate(parts), offsets_from_sizes([len(part) for part in parts])


def reason(error: InputError) -> str:
    """What is wrong with a lone bag. A missing library is not the bag's fault, so that is raised again."""
    if isinstance(error, UnavailableError):
        raise error
    return error.cause if isinstance(error, BagError) else str(error)


def screen(bags: Bags, problems: Problems) -> Bags:
    """The usable bags, with the others in `skipped`. It reads every instance once."""
    if bags.slides is None:
        return skip(bags, _faults(bags, problems))
    # A bad slide is skipped under its own id, just ahead of its bag, which goes on if it has others.
    slides, faults = bags.slides, _faults(by_slide(bags), problems)
    if not faults:
        return bags
    kept = np.delete(np.arange(len(slides.ids)), list(faults))
    survivors = np.unique(slides.bags[kept])
    skipped: list[Skipped] = []
    for slide in sorted(faults):
        bag = slides.bags[slide]
        fate = "goes on without it" if bag in survivors else "has no other to go on with"
        position = len(skipped) + int(np.searchsorted(survivors, bag))
        why = f"{faults[slide]}; group {str(bags.ids[bag])!r} {fate}"
        skipped.append(Skipped(position, str(slides.ids[slide]), why))
    return replace(keep_slides(bags, kept).select(survivors), skipped=tuple(skipped))


def _faults(bags: Bags, problems: Problems) -> dict[int, str]:
    reasons: dict[int, str] = {}

    def attempt(first: int, stop: int) -> None:
        offsets = bags.offsets[first : stop + 1]
        rows = bags.instances[offsets[0] : offsets[-1]]
        candidates = None if bags.candidates is None else bags.candidates[first:stop]
        try:
            check_each_bag(Bags(rows, offsets - offsets[0], bags.ids[first:stop], candidates))
            for _ in in_pieces(rows):  # files are checked as they are read
                pass
        except InputError as error:
            if stop - first == 1:
                reasons[first] = problems.get(bags.ids[first]) or reason(error)
            else:
                attempt(first, (first + stop) // 2)
                attempt((first + stop) // 2, stop)

    for chunk, _ in chunk_bags(bags.offsets, piece_rows(bags.width)):
        attempt(chunk.start, chunk.stop)
    return reasons


def kept_positions(count: int, skipped: Sequence[Skipped]) -> Indices:
    """Where `count` bags stood in the input, before `skipped` were taken out from among them."""
    return np.delete(np.arange(count + len(skipped)), [entry.position for entry in skipped])


def skip(bags: Bags, reasons: dict[int, str]) -> Bags:
    """Move the bags at these positions into `skipped`."""
    if not reasons:
        return bags
    positions = kept_positions(len(bags), bags.skipped)
    added = (Skipped(int(positions[bag]), str(bags.ids[bag]), why) for bag, why in reasons.items())
    kept = bags.select(np.delete(np.arange(len(bags)), list(reasons)))
    return replace(kept, skipped=tuple(sorted([*bags.skipped, *added])))


def no_bags(skipped: Sequence[Skipped]) -> Bags:
    """What is left when everything was skipped."""
    return Bags(
        np.empty((0, 1), np.float32), np.zeros(1, np.int64), np.array([], np.str_), skipped=tuple(skipped)
    )
