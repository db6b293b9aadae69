"""Cutting a call into batches that respect the instance budget and need little padding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.base import Indices, select_rows

MAX_PADDING = 4  # a batch's `rows` input has at most this many entries for each instance of the budget
_PROFILE_RATIO = 8


class Profile(NamedTuple):
    """A limit on a batch's shape. One limit for both many bags and long bags would allow an enormous gather."""

    max_size: int
    max_bags: int


@dataclass(frozen=True, eq=False)
class Batch:
    bags: slice | Indices  # positions in the call
    instances: slice | Indices  # rows in the call; a slice wherever possible, which spares a copy
    offsets: Indices  # [B + 1], within the batch

    def rows(self) -> NDArray[np.int32]:
        """[B, M]: each bag's row numbers within the batch, padded with -1."""
        offsets = self.offsets.astype(np.int32)
        rows = offsets[:-1, None] + np.arange(np.diff(offsets).max(), dtype=np.int32)
        return np.where(rows < offsets[1:, None], rows, np.int32(-1))


def batch_profiles(budget: int) -> list[Profile]:
    """By rising bag size. Every batch of `plan` with this budget, or a smaller one, fits one of them."""
    sizes = [_PROFILE_RATIO]
    while sizes[-1] < budget:
        sizes.append(sizes[-1] * _PROFILE_RATIO)
    return [Profile(min(size, budget), max(1, MAX_PADDING * budget // size)) for size in sizes]


def chunk_bags(offsets: Indices, budget: int) -> Iterator[tuple[slice, slice]]:
    """Runs of neighbouring bags, and their rows: at most `budget` rows, or else a single bag."""
    start = 0
    while start < len(offsets) - 1:
        stop = max(start + 1, int(np.searchsorted(offsets, offsets[start] + budget, side="right")) - 1)
        yield slice(start, stop), slice(int(offsets[start]), int(offsets[stop]))
        start = stop


def plan_batches(offsets: Indices, budget: int) -> Iterator[Batch]:
    """Batches that hold every bag of up to `budget` instances once. Larger bags are left to be streamed."""
    limits = batch_profiles(budget)

    def max_bags(sizes: Indices) -> int:
        longest = sizes.max()
        return next(profile.max_bags for profile in limits if profile.max_size >= longest)

    for bags, rows in chunk_bags(offsets, budget):
        local = offsets[bags.start : bags.stop + 1] - rows.start
        sizes = np.diff(local)
        if local[-1] > budget:
            continue
        if len(sizes) <= max_bags(sizes) and len(sizes) * sizes.max() <= MAX_PADDING * local[-1]:
            yield Batch(bags, rows, local)
            continue
        octaves = np.ceil(np.log2(sizes))
        for octave in np.unique(octaves):
            members = np.flatnonzero(octaves == octave)
            for piece in np.array_split(bags.start + members, -(-len(members) // max_bags(sizes[members]))):
                yield Batch(piece, *select_rows(offsets, piece))
