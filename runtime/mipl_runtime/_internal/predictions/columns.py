"""The kinds of column that a table of results can have. Each gives any run of its rows, so none is copied whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.base import Floats, Indices, Mask

RowIndex = slice | Indices
Choice = str | Sequence[Any]  # a text, or a list of texts or of numbers


class Cells(NamedTuple):
    """Some rows of one flat column: numbers or flags, or else positions among `choices`."""

    values: NDArray[Any]
    choices: Sequence[Choice] | None = None
    members: np.dtype[Any] | None = None  # if the choices are lists, the type of what they hold
    missing: Mask | None = None  # the empty cells; a number that is NaN is one too

    def tolist(self) -> list[Any]:
        """As Python's own values, with None in an empty cell."""
        values: list[Any] = self.values.tolist()
        if self.choices:
            choices = self.choices
            if self.members is not None:
                choices = [np.array(own, self.members).tolist() for own in choices]
            values = [choices[position] for position in values]
        for row in np.flatnonzero(self.empty()).tolist():
            values[row] = None
        return values

    def empty(self) -> Mask:
        blank: Mask = np.isnan(self.values)
        return blank if self.missing is None else blank | self.missing


Flat = dict[str, Cells]  # by the columns' names


@dataclass(frozen=True, eq=False)
class PlainColumn:
    """A number or a flag in each row. NaN is an empty cell. The other kinds of column derive from this."""

    values: NDArray[Any]

    def __len__(self) -> int:
        return len(self.values)

    def array(self, rows: RowIndex) -> NDArray[Any]:
        """These rows as an .npz file holds them."""
        return self.values[rows]

    def cells(self, name: str, rows: RowIndex) -> Flat:
        return {name: Cells(self.values[rows])}


@dataclass(frozen=True, eq=False)
class Words(PlainColumn):
    """A text of its own in each row, in an array of any type that holds text."""

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self.values.tolist()), default=0)

    def array(self, rows: RowIndex) -> NDArray[Any]:
        return self.values[rows].astype(f"U{max(self._longest, 1)}")

    def cells(self, name: str, rows: RowIndex) -> Flat:
        texts = self.values[rows].tolist()
        return {name: Cells(np.arange(len(texts)), _encodable(texts))}


@dataclass(frozen=True, eq=False)
class Choices(PlainColumn):
    """One of `names` in each row, by its position."""

    names: Sequence[str]

    @cached_property
    def _words(self) -> Words:
        return Words(np.array(list(self.names), object))

    def array(self, rows: RowIndex) -> NDArray[Any]:
        return self._words.array(self.values[rows])

    def cells(self, name: str, rows: RowIndex) -> Flat:
        return {name: Cells(self.values[rows], _encodable(self.names))}


@dataclass(frozen=True, eq=False)
class ByClass(PlainColumn):
    """A number for each class, under `prefix` and the class's name."""

    values: Floats
    classes: Sequence[str]
    prefix: str

    def cells(self, name: str, rows: RowIndex) -> Flat:
        block = self.values[rows]
        names = _encodable([self.prefix + label for label in self.classes])
        return dict(zip(names, map(Cells, block.T), strict=True))


@dataclass(frozen=True, eq=False)
class ClassSets(PlainColumn):
    """Flags for each class, written as a list of names."""

    values: Mask
    classes: Sequence[str]

    def cells(self, name: str, rows: RowIndex) -> Flat:
        flags, names = self.values[rows], _encodable(self.classes)
        packed = np.ascontiguousarray(np.packbits(flags, axis=1))
        keys = packed.view(f"V{packed.shape[1]}")[:, 0]
        _, firsts, positions = np.unique(keys, return_index=True, return_inverse=True)
        sets = [list(compress(names, own)) for own in flags[firsts].tolist()]
        return {name: Cells(positions, sets, np.dtype(object))}


@dataclass(frozen=True, eq=False)
class Lists(PlainColumn):
    """Rows of numbers, of which only the first `lengths` count. The rest are padding."""

    lengths: Indices

    def cells(self, name: str, rows: RowIndex) -> Flat:
        pairs = zip(self.values[rows], self.lengths[rows].tolist(), strict=True)
        lists = [list(own[:length]) for own, length in pairs]
        return {name: Cells(np.arange(len(lists)), lists, self.values.dtype)}


@dataclass(frozen=True, eq=False)
class Gapped:
    """Another column with empty rows put in. `places` gives each row's place in that column, or -1."""

    column: PlainColumn
    places: Indices

    def __len__(self) -> int:
        return len(self.places)

    def array(self, rows: RowIndex) -> NDArray[Any]:
        places = self.places[rows]
        present = self.column.array(places[places >= 0])
        blank = {"f": np.nan, "i": -1, "b": False, "U": ""}[present.dtype.kind]
        result = np.full((len(places), *present.shape[1:]), blank, present.dtype)
        result[places >= 0] = present
        return result

    def cells(self, name: str, rows: RowIndex) -> Flat:
        places = self.places[rows]
        flat = self.column.cells(name, places[places >= 0])
        for own, cells in flat.items():
            values = np.zeros(len(places), cells.values.dtype)
            values[places >= 0] = cells.values
            flat[own] = cells._replace(values=values, missing=places < 0)
        return flat


Column = PlainColumn | Gapped
Table = dict[str, Column]


def constant(text: str, count: int) -> Choices:
    return Choices(np.zeros(count, np.int64), [text])


def _encodable(texts: Sequence[str]) -> Sequence[str]:
    """A file's name need not be UTF-8, and a table's text must be."""
    return texts if "".join(texts).isascii() else [text.encode(errors="replace").decode() for text in texts]
