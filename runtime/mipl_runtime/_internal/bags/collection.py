"""`Bags`: a checked collection of bags, with all that is known of each."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mipl_runtime._internal.bags.arrays import (
    PER_BAG,
    UNKNOWN,
    as_fields,
    as_stored,
    convert_labels,
    naming_bags,
)
from mipl_runtime._internal.bags.grades import order_grades
from mipl_runtime._internal.bags.readings import Readings
from mipl_runtime._internal.bags.schema import SheetSchema
from mipl_runtime._internal.bags.slides import Slide, Slides, Tiles, members_of
from mipl_runtime._internal.bags.store import Instances, Store, store_of
from mipl_runtime._internal.bags.texts import as_texts, fold, plain, quoted
from mipl_runtime._internal.base import (
    Indices,
    InputError,
    Mask,
    StrPath,
    Texts,
    check_candidates,
    offsets_from_sizes,
    replacing,
    select_rows,
)


class Skipped(NamedTuple):
    position: int  # in the input
    id: str
    reason: str


class ModelClasses(tuple[str, ...]):
    """A model's class names. They carry its `adapt`, which `Bags.with_classes` applies first.

    That is how bags which were read with no model in sight get its order of columns, or are refused.
    """

    adapt: Callable[["Bags"], "Bags"]


@dataclass(frozen=True, eq=False)
class Bags:
    """Bag `i` is `instances[offsets[i]:offsets[i + 1]]`. Make one with `Bags.from_arrays` or `read_bags`."""

    instances: Instances  # [N, d]; for a folder of files, a stand-in that `numpy.asarray` reads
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
    readings: Readings | None = None  # who named which candidates, if the sheet has readers
    slides: Slides | None = None  # if each bag was made of a group's slides
    sites: Texts | None = None  # [B], where each bag comes from; "" if that is not known
    class_order: tuple[str, ...] | None = None  # from the lowest grade, if a class map gave one
    schemas: tuple[SheetSchema, ...] = ()  # how each sheet was read
    columns: tuple[str, ...] | None = None  # [d], the features' names in a table's header
    excluded: tuple[str, ...] = ()  # the columns of that table that were left out
    bag_by: str | None = None  # "group" if each bag is a group's slides; "slide" if each is said to be whole
    tile_microns: float | None = None  # the side of a tile, if the files declare it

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

    @property
    def store(self) -> Store:
        return store_of(self.instances)

    def class_names(self) -> tuple[str, ...]:
        """The names in `classes`, else "0", "1" and so on for as many classes as the bags show."""
        if self.classes is not None:
            return tuple(self.classes.tolist())
        by_labels = 0 if self.labels is None else int(self.labels.max()) + 1
        return tuple(map(str, range(by_labels if self.candidates is None else self.candidates.shape[1])))

    def grades(self) -> tuple[str, ...]:
        """The classes from the lowest to the highest: by the class map, else the bag file, else their names."""
        names = self.class_names()
        if self.class_order is not None and set(names) <= set(self.class_order):
            return tuple(name for name in self.class_order if name in names)
        from_sheet = any(schema.labels or schema.flags for schema in self.schemas)
        return tuple(order_grades(names, from_file=not from_sheet))

    def in_grade_order(self) -> "Bags":
        """With the classes numbered as `grades` lists them."""
        return self if self.classes is None else self.with_classes(self.grades())

    def select(self, bags: ArrayLike) -> "Bags":
        """The bags at these positions, in this order."""
        chosen = np.arange(len(self))[np.asarray(bags)]
        fields = {name: values[chosen] for name in PER_BAG if (values := getattr(self, name)) is not None}
        fields["offsets"] = offsets_from_sizes(np.diff(self.offsets)[chosen])
        if self.slides is None:
            fields["instances"] = self.store.take(self.offsets, chosen)
        else:
            slides, owners = members_of(self.slides.bags, chosen)
            offsets = offsets_from_sizes(np.diff(self.slides.offsets)[slides])
            fields["instances"] = self.store.take(self.slides.offsets, slides)
            fields["slides"] = Slides(self.slides.ids[slides], offsets, owners)
        if self.coords is not None:
            fields["coords"] = self.coords[select_rows(self.offsets, chosen)[0]]
        if self.readings is not None:
            fields["readings"] = self.readings.select(chosen)
        return replace(self, skipped=(), **fields)

    def slides_of(self, bag: int) -> list[Slide]:
        """In the order of their rows. An ordinary bag is one slide."""
        ids, offsets = (
            (self.ids, self.offsets) if self.slides is None else (self.slides.ids, self.slides.offsets)
        )
        positions = [bag] if self.slides is None else range(*self.slides.bags.searchsorted([bag, bag + 1]))
        first, slides = int(self.offsets[bag]), []
        for position in positions:
            name, start, stop = str(ids[position]), int(offsets[position]), int(offsets[position + 1])
            tiles = partial(self._tiles, position, name, slice(start, stop))
            slides.append(Slide(name, slice(start - first, stop - first), tiles))
        return slides

    def coords_of(self, bag: int) -> NDArray[Any] | None:
        """[n, 2], if the bag has them. In a bag of several slides, each is within its own slide."""
        found = [slide.tiles() for slide in self.slides_of(bag)]
        coords = [tiles.coords for tiles in found if tiles is not None]
        if len(coords) < len(found):
            return None
        if self.coords is not None:
            return self.coords[self.offsets[bag] : self.offsets[bag + 1]]
        return np.concatenate(coords)

    def with_columns(self, columns: Sequence[str]) -> "Bags":
        """A table's features in the order of a model's `columns`. Features with no names stay as they are."""
        if self.columns is None:
            return self
        position = {plain(name): index for index, name in enumerate(self.columns)}
        order = [position[plain(name)] for name in columns if plain(name) in position]
        others = [self.columns[index] for index in np.delete(np.arange(self.width), order)]
        if missing := [name for name in columns if plain(name) not in position]:
            remedy = ""
            if others:
                alias = shlex.quote(f"{others[0]}={missing[0]}")
                remedy = f", and has {quoted(others)}: if two are the same, say so as in --alias {alias}"
            raise InputError(f"lacks the model's columns {quoted(missing)}{remedy}")
        if order == list(range(self.width)):
            return self
        return replace(
            self,
            instances=self.store.take_columns(np.array(order)),
            columns=tuple(self.columns[index] for index in order),
            excluded=(*self.excluded, *others),
        )

    def without_columns(self, numbers: Sequence[str]) -> "Bags":
        """Features with no names, less those with these numbers from 1, unless they are gone already."""
        if not numbers or set(numbers) == set(self.excluded):
            return self
        if self.excluded:
            raise InputError(f"is without columns {quoted(self.excluded)}, and not {quoted(numbers)}")
        for number in numbers:
            if not number.isdecimal() or not 1 <= int(number) <= self.width:
                raise InputError(f"has no column {number!r}: --exclude takes numbers from 1 to {self.width}")
        kept = np.delete(np.arange(self.width), [int(number) - 1 for number in numbers])
        if not len(kept):
            raise InputError("has no features left after --exclude")
        return replace(self, instances=self.store.take_columns(kept), excluded=tuple(numbers))

    def with_classes(self, classes: Sequence[str]) -> "Bags":
        """Renumber candidates, labels and readings to a model's `classes`, by name."""
        if isinstance(classes, ModelClasses):
            return classes.adapt(self).with_classes(list(classes))
        named = replace(self, classes=as_texts(classes))
        if self.candidates is None and self.labels is None:
            return named
        if self.classes is None:
            with naming_bags(self.ids):
                if self.candidates is not None:
                    check_candidates(self.candidates, len(self), len(classes))
                if self.labels is not None:
                    convert_labels(self.labels, len(self), len(classes))
            positions = list(map(str, range(len(classes) + 1)))  # MATLAB's are from 1
            if list(classes) not in (positions[:-1], positions[1:]):
                raise InputError(
                    f"has candidates or labels but no class names, and the model's classes are {quoted(classes)}: "
                    "save the names of its own classes with the bags, as an array `classes`"
                )
            return named

        position = {fold(name): index for index, name in enumerate(classes)}
        if unknown := [name for name in self.class_names() if fold(name) not in position]:
            raise InputError(f"class {unknown[0]!r} is not one of the model's: {list(classes)}")
        columns = np.array([position[fold(name)] for name in self.class_names()])

        def spread(flags: Mask) -> Mask:
            moved = np.zeros((len(flags), len(classes)), np.bool_)
            moved[:, columns] = flags
            return moved

        if self.candidates is not None:
            named = replace(named, candidates=spread(self.candidates))
        if self.labels is not None:
            named = replace(named, labels=np.where(self.labels == UNKNOWN, UNKNOWN, columns[self.labels]))
        if self.readings is not None:
            named = replace(named, readings=replace(self.readings, named=spread(self.readings.named)))
        return named

    def save(self, path: StrPath) -> None:
        """Write a bag file, atomically. Bags that lie in files of their own are listed, not copied."""
        with replacing(Path(path)) as file:
            np.savez(file, **as_stored(self))

    def _tiles(self, slide: int, name: str, rows: slice) -> Tiles | None:
        if self.coords is None:
            return self.store.tiles(slide)
        coords = self.coords[rows].astype(np.float64)
        if not np.isfinite(coords).all():
            raise InputError(f"bag {name!r} has coords that are not finite")
        return Tiles(coords) if self.generator is None else Tiles(coords, unit="px", centred=True)


def assemble(instances: ArrayLike | Instances, offsets: ArrayLike, **optional: ArrayLike | None) -> Bags:
    """Arrays that fit together, within the limits. Single bags may still be bad, which `check_each_bag` finds."""
    return Bags(**as_fields(instances, offsets, optional))


def check_each_bag(bags: Bags) -> None:
    """Raise `BagError` for the first bag that cannot be used. Files on disk are checked as they are read."""
    bags.store.check(bags.offsets)
    if bags.candidates is not None:
        check_candidates(bags.candidates, len(bags))
