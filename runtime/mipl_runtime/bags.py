"""A checked collection of bags, and the bag file that we write."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mipl_runtime import arrays
from mipl_runtime.arrays import Floats, Indices, Mask, Texts
from mipl_runtime.errors import BagError, InputError
from mipl_runtime.files import StrPath, replacing

BAG_FILE_VERSION = 1


@dataclass(frozen=True, eq=False)
class Bags:
    """Bag `i` is `instances[offsets[i]:offsets[i + 1]]`. Make one with `Bags.from_arrays` or `read_bags`."""

    instances: Floats  # [N, d]
    offsets: Indices  # [B + 1]
    ids: Texts  # [B]
    candidates: Mask | None = None  # [B, k]
    labels: Indices | None = None  # [B], from 0
    classes: Texts | None = None  # [k]; without names, classes are known by position
    groups: Texts | None = None  # [B]
    coords: np.ndarray[Any, Any] | None = None  # [N, 2]
    generator: str | None = None  # JSON: how the bags were made from images, if they were

    @classmethod
    def from_arrays(
        cls,
        instances: ArrayLike,
        offsets: ArrayLike,
        *,
        ids: ArrayLike | None = None,
        candidates: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        coords: ArrayLike | None = None,
        generator: ArrayLike | None = None,
    ) -> "Bags":
        """Check and convert the arrays of a bag file. Ids default to the bags' positions."""
        count = len(arrays.as_numbers(offsets, "offsets", "[B + 1]")) - 1
        if count < 1:
            raise InputError("there are no bags")
        names = _numerals(count) if ids is None else _texts(ids, "ids", count)
        with naming_bags(names):
            rows, bounds = arrays.check_instances(instances, offsets)
            class_names = None if classes is None else _class_names(classes)
            class_count = None if class_names is None else len(class_names)
            mask = None if candidates is None else arrays.check_candidates(candidates, count, class_count)
            class_count = class_count if mask is None else mask.shape[1]
            truth = None if labels is None else _labels(labels, count, class_count)
        points = None if coords is None else arrays.as_numbers(coords, "coords", "[N, 2]")
        if points is not None and points.shape != (len(rows), 2):
            raise InputError(f"coords must have shape {[len(rows), 2]}, not {list(points.shape)}")
        group_names = None if groups is None else _texts(groups, "groups", count)
        settings = None if generator is None else str(_texts(np.ravel(generator), "generator", 1)[0])
        return cls(rows, bounds, names, mask, truth, class_names, group_names, points, settings)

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
        rows, offsets = arrays.select_rows(self.offsets, chosen)
        return Bags(
            self.instances[rows],
            offsets,
            self.ids[chosen],
            None if self.candidates is None else self.candidates[chosen],
            None if self.labels is None else self.labels[chosen],
            self.classes,
            None if self.groups is None else self.groups[chosen],
            None if self.coords is None else self.coords[rows],
            self.generator,
        )

    def with_classes(self, classes: Sequence[str]) -> "Bags":
        """Renumber candidates and labels to a model's `classes`: by name, or by position if ours have none."""
        candidates, labels = self.candidates, self.labels
        if self.classes is None:
            with naming_bags(self.ids):
                if candidates is not None:
                    arrays.check_candidates(candidates, len(self), len(classes))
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
            labels = None if labels is None else columns[labels]
        return replace(self, candidates=candidates, labels=labels, classes=np.array(classes, np.str_))

    def save(self, path: StrPath) -> None:
        """Write a bag file, atomically."""
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        content |= {"classes": np.array(self.class_names(), np.str_), "version": BAG_FILE_VERSION}
        with replacing(Path(path)) as file:
            np.savez(file, **{name: array for name, array in content.items() if array is not None})


@contextmanager
def naming_bags(ids: Texts) -> Iterator[None]:
    """Reword a `BagError` raised inside so that it gives the bag's id, not its position."""
    try:
        yield
    except BagError as error:
        raise InputError(f"bag {str(ids[error.bag])!r} {error.cause}") from None


def _numerals(count: int) -> Texts:
    return np.arange(count).astype(f"U{len(str(count))}")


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
    return names if len(names) else None


def _labels(value: ArrayLike, bag_count: int, class_count: int | None) -> Indices:
    labels = arrays.as_integers(value, "labels", "[B]")
    if len(labels) != bag_count:
        raise InputError(f"there are {len(labels)} labels for {bag_count} bags")
    # Labels alone imply a class for every number up to the largest, so that needs a limit too.
    limit = class_count or 1 << 20
    if (outside := (labels < 0) | (labels >= limit)).any():
        bag = int(outside.argmax())
        raise BagError(bag, f"has label {labels[bag]}, but labels run from 0 to {limit - 1}")
    return labels
