"""Who said what about each bag."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from mipl_runtime._internal.bags.slides import members_of
from mipl_runtime._internal.bags.texts import convert_texts
from mipl_runtime._internal.base import Indices, InputError, Mask, Texts, as_integers, as_numbers


@dataclass(frozen=True, eq=False)
class Readings:
    """A row for each reader of each bag, in the order of the bags. A blank is no reading."""

    bags: Indices  # [V], positions
    readers: Indices  # [V], positions in `names`
    named: Mask  # [V, k]; a hedge names several classes
    names: Texts  # [R]; some may have read none of these bags

    def __len__(self) -> int:
        return len(self.bags)

    def readers_other_than(self, known: Iterable[str]) -> list[str]:
        """Among those who gave a reading."""
        return sorted(set(self.names[np.unique(self.readers)].tolist()).difference(known))

    def select(self, bags: Indices) -> "Readings":
        """The readings of the bags at these positions, which are numbered afresh."""
        rows, positions = members_of(self.bags, bags)
        return replace(self, bags=positions, readers=self.readers[rows], named=self.named[rows])


def unite_readings(bags: Indices, readers: Indices, named: Mask, names: Texts) -> Readings:
    """From rows in any order. Whatever one reader said of one bag is one reading, so that it counts once."""
    pairs, position = np.unique(bags * len(names) + readers, return_inverse=True)
    united = np.zeros((len(pairs), named.shape[1]), np.bool_)
    rows, classes = np.nonzero(named)
    united[position[rows], classes] = True
    return Readings(pairs // len(names), pairs % len(names), united, names)


def convert_readings(
    shape: tuple[int, int], bags: ArrayLike, readers: ArrayLike, named: ArrayLike, names: ArrayLike
) -> Readings:
    """Check a bag file's arrays against the `shape` of its candidates."""
    reader_names = convert_texts(names, "reader_names")
    flags = as_numbers(named, "reading_named", "[V, k]")
    if flags.shape[1] != shape[1] or not np.isin(flags, (0, 1)).all() or not flags.any(axis=1).all():
        raise InputError(f"reading_named must have {shape[1]} flags in each row, with at least one set")
    if len(set(reader_names.tolist())) != len(reader_names):
        raise InputError("reader_names must name each reader once")

    def positions(value: ArrayLike, name: str, count: int) -> Indices:
        array = as_integers(value, name, "[V]")
        if len(array) != len(flags) or ((array < 0) | (array >= count)).any():
            raise InputError(f"{name} must hold {len(flags)} positions from 0 to {count - 1}")
        return array

    return unite_readings(
        positions(bags, "reading_bags", shape[0]),
        positions(readers, "reading_readers", len(reader_names)),
        flags.astype(np.bool_),
        reader_names,
    )
