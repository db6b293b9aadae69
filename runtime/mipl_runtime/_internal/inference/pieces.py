"""What `mipl-infer` is given, as pieces that can each be read on their own, in any process."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mipl_runtime._internal.backends import CHUNK_VALUES, Classifier
from mipl_runtime._internal.bags import FEATURE_SUFFIXES, Bags, Skipped, chunk_bags
from mipl_runtime._internal.base import Indices, InputError, convert_candidates, naming
from mipl_runtime._internal.readers import (
    BAG_FILES,
    Reading,
    accept_bags,
    find_bags,
    generate_bags,
    holds_images,
    list_feature_files,
    locate_images,
    no_bags,
    read_source,
    reason,
)

if TYPE_CHECKING:
    from mipl_runtime._internal.readers import Entry

_FEWEST_PIECES = 64  # of a source that is cut, so that workers finish at about the same time
_MOST_IMAGES = 256


class Piece(NamedTuple):
    source: str  # what messages call it
    read: Callable[[str], Bags]  # given the device, on which images may be encoded
    earlier: dict[str, int]  # how often each of its ids, in lower case, came in the source's earlier pieces


class Inputs(NamedTuple):
    name: str
    pieces: list[Piece]
    images: bool = False
    apart: bool = False  # each piece is a file with ids of its own, so a row must say which


def open_inputs(paths: Sequence[Path], classifier: Classifier, reading: Reading, cut: bool) -> Inputs:
    """Feature files or images are one source, which is divided if `cut`. Each bag file or table is its own."""
    name = str(paths[0]) if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1:,} more"
    for path in paths if len(paths) > 1 else ():  # a mistyped name should stop the command now
        if path.is_dir() or not path.exists():
            raise InputError(f"{path}: is missing or is a folder: give one folder, or any number of files")
    files = _bag_files(paths[0]) if len(paths) == 1 else paths
    inside = len(paths) == 1 and bool(files)  # pictures beside bag files may well be plots or heat maps
    if not (inside and classifier.generator is None) and all(map(holds_images, paths)):
        if inside:
            warnings.warn(
                f"{name}: its images are taken, not its bag files: list those instead", stacklevel=1
            )
        return Inputs(name, _image_pieces(name, paths, classifier, reading, cut), images=True)
    if all(file.suffix.lower() in FEATURE_SUFFIXES for file in files):
        return Inputs(name, _source_pieces(name, paths, classifier.classes, reading, cut))
    if reading.labels:
        raise InputError(f"{name}: --labels goes with one bag file or table, as several may share ids")
    read = partial(_read_file, reading, classifier.classes)
    return Inputs(name, [Piece(str(file), partial(read, file), {}) for file in files], apart=True)


def _bag_files(path: Path) -> list[Path]:
    """Those in a folder, unless it is a cohort: some keep each slide's coordinates in an .npz beside it."""
    if not path.is_dir() or list_feature_files(path):
        return []
    return sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in BAG_FILES)


def _runs(ids: Sequence[str], offsets: Indices, most: int) -> Iterator[tuple[slice, dict[str, int]]]:
    """Runs of bags with at most `most` rows, each with its `Piece.earlier`."""
    seen: Counter[str] = Counter()
    for run, _ in chunk_bags(offsets, min(most, -(-int(offsets[-1]) // _FEWEST_PIECES))):
        names = [name.casefold() for name in ids[run]]
        yield run, {name: seen[name] for name in names if name in seen}
        seen.update(names)


def _source_pieces(
    name: str, paths: Sequence[Path], classes: Sequence[str], reading: Reading, cut: bool
) -> list[Piece]:
    bags, problems = find_bags(name, paths, reading, classes)
    read = partial(_accept, name, classes=classes, skip_bad=reading.skip_bad)
    if not cut:
        return [Piece(name, partial(read, bags, problems), {})]
    if bags.classes is None:
        with naming(name):
            bags = _name_classes(bags, classes)
    ids, pieces = bags.ids.tolist(), []
    for run, earlier in _runs(ids, bags.offsets, CHUNK_VALUES // bags.width):
        own = {bag: problems[bag] for bag in ids[run] if bag in problems}
        pieces.append(Piece(name, partial(read, bags.select(np.arange(run.start, run.stop)), own), earlier))
    return pieces


def _name_classes(bags: Bags, classes: Sequence[str]) -> Bags:
    """Before cutting: a piece whose labels happen to be only -1 and 1 would be refused, as if they were signs."""
    if bags.candidates is not None:  # an empty set is left to its piece, which may skip the bag
        convert_candidates(bags.candidates, len(bags), len(classes))
    return replace(replace(bags, candidates=None).with_classes(classes), candidates=bags.candidates)


def _image_pieces(
    name: str, paths: Sequence[Path], classifier: Classifier, reading: Reading, cut: bool
) -> list[Piece]:
    if classifier.generator is None:
        raise InputError(
            f"{name}: the model takes bag files only: its bags did not come from images by `mipl-data build`"
        )
    if other := reading.given("labels", "skip_bad"):
        raise InputError(f"{other[0]} does not apply to images")
    folder, ids = locate_images(paths[0]) if len(paths) == 1 else (Path(), list(map(str, paths)))
    entries = None
    if reading.labels:
        from mipl_runtime._internal.readers import read_sheet

        entries = read_sheet(reading.labels[0], ids)
    read = partial(
        _read_images, folder, classifier.generator, classifier.classes, reading, 1 if cut else None
    )
    pieces = []
    for run, earlier in _runs(ids, np.arange(len(ids) + 1), _MOST_IMAGES) if cut else [(slice(None), {})]:
        own = None if entries is None else {bag: entries[bag] for bag in ids[run] if bag in entries}
        pieces.append(Piece(name, partial(read, ids[run], own), earlier))
    return pieces


def _read_file(reading: Reading, classes: Sequence[str], path: Path, device: str) -> Bags:
    try:
        return read_source(path, reading, classes)
    except InputError as error:
        if not reading.skip_bad:
            raise
        return no_bags([Skipped(0, "", reason(error).removeprefix(f"{path}: "))])


def _accept(name: str, bags: Bags, problems: dict[str, str], device: str, **options: Any) -> Bags:
    return accept_bags(name, bags, problems, **options)


def _read_images(
    folder: Path,
    generator: str,
    classes: Sequence[str],
    reading: Reading,
    jobs: int | None,
    names: list[str],
    entries: "dict[str, Entry] | None",
    device: str,
) -> Bags:
    bags = generate_bags(folder, names, generator, jobs, device, reading.skip_bad)
    if entries is None or not bags:
        return bags
    from mipl_runtime._internal.readers import annotate

    with naming(reading.labels[0]):
        return annotate(bags, entries, classes)
