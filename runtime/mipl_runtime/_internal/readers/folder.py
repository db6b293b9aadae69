"""A folder with a feature file for each bag. Only the headers are read here."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mipl_runtime._internal.bags import FEATURE_SUFFIXES, FileRows, assemble, open_features
from mipl_runtime._internal.base import InputError, offsets_from_sizes
from mipl_runtime._internal.readers.screening import Found, Problems, common_width, reason

_INNER_FOLDERS = ("h5_files", "pt_files", "features")  # CLAM's two, of which the first has coords; torchmil's
_TRIDENT_PREFIX = "features_"


def list_feature_files(folder: Path) -> list[Path]:
    for place in (folder, *(folder / name for name in _INNER_FOLDERS)):
        if files := sorted(path for path in place.glob("[!.]*") if path.suffix.lower() in FEATURE_SUFFIXES):
            return files
    return []


def find_feature_files(folder: Path) -> Sequence[Path]:
    files = list_feature_files(folder)
    if not files:
        inner = sorted(
            path.name for path in folder.glob("[!.]*") if path.is_dir() and list_feature_files(path)
        )
        remedy = (
            f"name one of its folders, {inner[:8]}"
            if inner
            else "for images, make a bag file with `mipl-data build`"
        )
        raise InputError(f"holds no .h5, .npy or .pt files: {remedy}")
    return check_distinct(files)


def check_distinct(files: Sequence[Path]) -> Sequence[Path]:
    name, count = Counter(path.stem for path in files).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"has more than one file for bag {name!r}: a bag's id is its file's name, so keep one of them"
        )
    return files


def read_feature_files(paths: Sequence[Path], **optional: Any) -> Found:
    """A bag's id is its file's name without the extension."""
    problems: Problems = {}
    shapes: dict[str, tuple[int, ...]] = {}
    extractors: dict[str, Path] = {}
    for path in paths:
        try:
            with open_features(path) as file:
                shapes[path.stem] = file.shape()
                folder = path.absolute().parent.name
                by_folder = (
                    folder.removeprefix(_TRIDENT_PREFIX)
                    if folder.startswith(_TRIDENT_PREFIX) and file.coords is not None
                    else None
                )
                if name := file.extractor or by_folder:
                    extractors.setdefault(name, path)
        except InputError as error:
            problems[path.stem] = f"in {path.name} {reason(error).removeprefix(f'{path}: ')}"
    if len(extractors) > 1:
        raise InputError(
            "mixes feature extractors: "
            + ", ".join(f"{name} in {path.name}" for name, path in extractors.items())
        )
    width = common_width(shapes, problems)
    offsets = offsets_from_sizes([0 if path.stem in problems else shapes[path.stem][0] for path in paths])
    named = {"ids": [path.stem for path in paths], "extractor": next(iter(extractors), None)}
    bags = assemble(FileRows(paths, offsets, width), offsets, **named | optional)
    return bags, {
        str(name): problems[path.stem]
        for name, path in zip(bags.ids, paths, strict=True)
        if path.stem in problems
    }
