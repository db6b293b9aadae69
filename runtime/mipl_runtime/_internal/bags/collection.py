"""A checked collection of bags, and the bag file that we write."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mipl_runtime._internal.bags.disk_rows import FileRows, Rows
from mipl_runtime._internal.bags.feature_file import read_coords
from mipl_runtime._internal.base import (
    MAX_BAG_SIZE,
    MAX_CLASSES,
    MAX_WIDTH,
    BagError,
    Indices,
    InputError,
    Mask,
    StrPath,
    Texts,
    as_integers,
    as_numbers,
    check_candidates,
    check_instances,
    check_limit,
    check_offsets,
    convert_candidates,
    convert_instances,
    convert_offsets,
    naming,
    offsets_from_sizes,
    replacing,
    select_rows,
)

BAG_FILE_VERSION = 1
OPTIONAL_ARRAYS = ("ids", "candidates", "labels", "classes", "groups", "coords", "generator", "extractor")
UNKNOWN = -1  # the label of a bag whose true class is not known


class Skipped(NamedTuple):
    position: int  # in the input
    id: str
    reason: str


@dataclass(frozen=True, eq=False)
class Bags:
    """Bag `i` is `instances[offsets[i]:offsets[i + 1]]`. Make one with `Bags.from_arrays` or `read_bags`."""

    instances: Rows  # [N, d]; for a folder of files, a stand-in that `numpy.asarray` reads
    offsets: Indices  # [B + 1]
    ids: Texts  # [B]
    candidates: Mask | None = None  # [B, k]
    labels: Indices | None = None  # [B], from 0; -1 where unknown
    classes: Texts | None = None  # [k]; without names, classes are known by position
    groups: Texts | None = None  # [B]
    coords: NDArray[Any] | None = None  # [N, 2]
    generator: str | None = None  # JSON: how the bags were made from images, if they were
    extractor: str | None = None  # what the features come from, if the files say
    skipped: tuple[Skipped, ...] = ()  # the bad bags that `read_bags` was told to leave out

    @staticmethod
    def from_arrays(instances: ArrayLike, offsets: ArrayLike, **optional: ArrayLike | None) -> "Bags":
        """Check and convert the arrays of a bag file, by their names there. Ids default to positions."""
        bags = assemble(instances, offsets, **optional)
        with naming_bags(bags.ids):
            check_each_bag(bags)
        return bags

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def width(self) -> int:
        return int(self.instances.shape[1])

    def class_names(self) -> tuple[str, ...]:
        """The names in `classes`, else "0", "1" and so on for as many classes as the bags show."""
        if self.classes is not None:
            return tuple(self.classes.tolist())
        by_labels = 0 if self.labels is None else int(self.labels.max()) + 1
        return tuple(map(str, range(by_labels if self.candidates is None else self.candidates.shape[1])))

    def select(self, bags: ArrayLike) -> "Bags":
        """The bags at these positions, in this order."""
        chosen = np.arange(len(self))[np.asarray(bags)]
        if isinstance(self.instances, FileRows):
            offsets = offsets_from_sizes(np.diff(self.offsets)[chosen])
            packed: dict[str, Any] = {"instances": self.instances.select(chosen)}
        else:
            rows, offsets = select_rows(self.offsets, chosen)
            packed = {
                "instances": self.instances[rows],
                "coords": None if self.coords is None else self.coords[rows],
            }
        for name in ("ids", "candidates", "labels", "groups"):
            packed[name] = None if (values := getattr(self, name)) is None else values[chosen]
        return replace(self, offsets=offsets, skipped=(), **packed)

    def coords_of(self, bag: int) -> NDArray[Any] | None:
        """[n, 2], if the bag has them."""
        start, stop = map(int, self.offsets[bag : bag + 2])
        if isinstance(self.instances, FileRows):
            with naming(self.instances.paths[bag]):
                return read_coords(self.instances.paths[bag], stop - start)
        if self.coords is not None and not np.isfinite(self.coords[start:stop]).all():
            raise InputError(f"bag {str(self.ids[bag])!r} has coords that are not finite")
        return None if self.coords is None else self.coords[start:stop]

    def with_classes(self, classes: Sequence[str]) -> "Bags":
        """Renumber candidates and labels to a model's `classes`: by name, or by position if ours have none."""
        candidates, labels = self.candidates, self.labels
        if self.classes is None:
            with naming_bags(self.ids):
                if candidates is not None:
                    check_candidates(candidates, len(self), len(classes))
                if labels is not None:
                    _labels(labels, len(self), len(classes))
        elif candidates is not None or labels is not None:
            position = {name: index for index, name in enumerate(classes)}
            if unknown := [name for name in self.class_names() if name not in position]:
                raise InputError(f"class {unknown[0]!r} is not one of the model's: {list(classes)}")
            columns = np.array([position[name] for name in self.class_names()])
            if candidates is not None:
                candidates = np.zeros((len(self), len(classes)), np.bool_)
                candidates[:, columns] = self.candidates
            labels = None if labels is None else np.where(labels == UNKNOWN, UNKNOWN, columns[labels])
        return replace(self, candidates=candidates, labels=labels, classes=np.array(classes, np.str_))

    def save(self, path: StrPath) -> None:
        """Write a bag file, atomically. Bags that lie in files of their own are listed, not copied."""
        content = {name: getattr(self, name) for name in OPTIONAL_ARRAYS}
        content |= {"classes": np.array(self.class_names(), np.str_), "version": BAG_FILE_VERSION}
        if isinstance(self.instances, FileRows):
            content["files"] = [str(file.absolute()) for file in self.instances.paths]
        else:
            content |= {"instances": self.instances, "offsets": self.offsets}
        with replacing(Path(path)) as file:
            np.savez(file, **{name: array for name, array in content.items() if array is not None})


def assemble(instances: ArrayLike | FileRows, offsets: ArrayLike, **optional: ArrayLike | None) -> Bags:
    """Arrays that fit together, within the limits. Single bags may still be bad, which `check` finds."""
    if unknown := optional.keys() - OPTIONAL_ARRAYS:
        raise TypeError(f"bags have no array {min(unknown)!r}, only {', '.join(OPTIONAL_ARRAYS)}")
    given = {name: array for name, array in optional.items() if array is not None}
    count = len(as_numbers(offsets, "offsets", "[B + 1]")) - 1
    if count < 1:
        raise InputError("there are no bags")
    rows = instances if isinstance(instances, FileRows) else convert_instances(instances)
    check_limit(rows.shape[1], MAX_WIDTH, "features")

    fields: dict[str, Any] = {
        name: _texts(given[name], name, count) for name in ("ids", "groups") if name in given
    }
    fields |= {
        name: str(_texts(np.ravel(given[name]), name, 1)[0])
        for name in ("generator", "extractor")
        if name in given
    }
    if "ids" not in fields:
        fields["ids"] = np.arange(count).astype(f"U{len(str(count))}")
    fields["classes"] = _class_names(given["classes"]) if "classes" in given else None
    class_count = None if fields["classes"] is None else len(fields["classes"])
    with naming_bags(fields["ids"]):
        bounds = convert_offsets(offsets, len(rows))
        if "candidates" in given:
            fields["candidates"] = convert_candidates(given["candidates"], count, class_count)
            class_count = fields["candidates"].shape[1]
        if "labels" in given:
            fields["labels"] = _labels(given["labels"], count, class_count)
    check_limit(class_count or 0, MAX_CLASSES, "classes")
    check_limit(np.diff(bounds).max(), MAX_BAG_SIZE, "instances in one bag")
    if "coords" in given:
        fields["coords"] = as_numbers(given["coords"], "coords", "[N, 2]")
        if fields["coords"].shape != (len(rows), 2):
            raise InputError(f"coords must have shape {[len(rows), 2]}, not {list(fields['coords'].shape)}")
    return Bags(rows, bounds, **fields)


def check_each_bag(bags: Bags) -> None:
    """Raise `BagError` for the first bag that cannot be used. Files on disk are checked as they are read."""
    if isinstance(bags.instances, FileRows):
        check_offsets(bags.offsets, len(bags.instances))
    else:
        check_instances(bags.instances, bags.offsets)
    if bags.candidates is not None:
        check_candidates(bags.candidates, len(bags))


@contextmanager
def naming_bags(ids: Texts) -> Iterator[None]:
    """Reword a `BagError` raised inside so that it gives the bag's id, not its position."""
    try:
        yield
    except BagError as error:
        raise InputError(f"bag {str(ids[error.bag])!r} {error.cause}") from None


def check_spelling(names: Iterable[str], what: str) -> None:
    """Two spellings of one name would silently be two classes, or two patients."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        squeezed = re.sub(r"^(\d+)\.0$", r"\1", "".join(name.casefold().split()))  # pandas writes 1 as 1.0
        if (other := seen.setdefault(squeezed, name)) != name:
            raise InputError(
                f"{what} {other!r} and {name!r} differ only in case or spaces, or by .0: spell them alike"
            )


def _texts(value: ArrayLike, name: str, count: int | None = None) -> Texts:
    array = np.asarray(value)
    if array.ndim != 1 or count not in (None, len(array)):
        raise InputError(f"{name} must have shape [{count or 'k'}], not {list(array.shape)}")
    if array.dtype.kind == "S":
        try:
            return np.strings.decode(array, "utf-8")
        except UnicodeDecodeError:
            raise InputError(f"{name} are bytes that are not UTF-8: save them as text") from None
    return np.array(array.tolist(), np.str_) if array.dtype.kind != "U" else array


def _class_names(value: ArrayLike) -> Texts | None:
    names = _texts(value, "classes")
    distinct, counts = np.unique(names, return_counts=True)
    if (counts > 1).any():
        raise InputError(f"classes name {str(distinct[counts.argmax()])!r} more than once")
    check_spelling(names.tolist(), "classes")
    return names if len(names) else None


def _labels(value: ArrayLike, bag_count: int, class_count: int | None) -> Indices:
    labels = as_integers(value, "labels", "[B]")
    if len(labels) != bag_count:
        raise InputError(f"there are {len(labels)} labels for {bag_count} bags")
    limit = class_count or MAX_CLASSES
    signs = limit == 2 and set(labels.tolist()) == {-1, 1}  # two classes, not one class and unknowns
    if (outside := (labels < (0 if signs else UNKNOWN)) | (labels >= limit)).any():
        bag = int(outside.argmax())
        raise BagError(bag, f"has label {labels[bag]}, but labels run from 0 to {limit - 1}")
    return labels
