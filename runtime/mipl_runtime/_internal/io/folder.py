"""A feature file for each bag. Only the headers are read here."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mipl_runtime._internal.bags import FileRows, assemble, bag_offsets, open_features, read_tile_microns
from mipl_runtime._internal.base import InputError, offsets_from_sizes
from mipl_runtime._internal.io.screening import Found, common_width, reason

_SAME_SCALE = 1.2  # scanners differ by less at one magnification
_MIXTURES = {  # of what the files declare
    "extractor": "feature extractors",
    "generator": "features that were extracted with different settings",
    "tile_microns": "tiles of different sizes, in micrometres",
}


def read_feature_files(paths: Sequence[Path], **optional: Any) -> Found:
    """`optional` are the other arrays of a bag file. By default, a bag's id is its file's name."""
    faults: dict[Path, str] = {}
    shapes: dict[Path, tuple[int, ...]] = {}
    declared: dict[str, dict[Any, Path]] = defaultdict(dict)  # each value, with the first file that has it
    for path in paths:
        try:
            with open_features(path) as file:
                shapes[path] = file.shape()
                values = (file.extractor, file.generator, read_tile_microns(path, file))
        except InputError as error:
            faults[path] = f"in {path.name} {reason(error).removeprefix(f'{path}: ')}"
            continue
        for name, value in zip(_MIXTURES, values, strict=True):
            if value:
                declared[name].setdefault(value, path)
    for name, found in declared.items():
        low, high = min(found), max(found)
        if high > (_SAME_SCALE * low if name == "tile_microns" else low):
            listed = ", ".join(f"{value!s:.200} in {found[value].name}" for value in (low, high))
            raise InputError(f"mixes {_MIXTURES[name]}: {listed}")
    width = common_width(shapes, faults)
    offsets = offsets_from_sizes([0 if path in faults else shapes[path][0] for path in paths])
    rows = FileRows(paths, offsets, width)
    arrays: dict[str, Any] = {name: next(iter(found)) for name, found in declared.items()}
    arrays |= {"ids": [path.stem for path in paths]} | optional
    excluded = list(map(str, np.ravel(arrays.pop("excluded", []))))
    if "slide_bags" in arrays:
        arrays["slide_offsets"], offsets = offsets, bag_offsets(offsets, optional["slide_bags"])
    bags = assemble(rows, offsets, **arrays).without_columns(excluded)
    names = (bags.slides or bags).ids.tolist()
    return bags, {name: faults[path] for name, path in zip(names, paths, strict=True) if path in faults}
