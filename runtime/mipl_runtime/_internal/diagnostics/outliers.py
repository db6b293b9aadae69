"""The one definition of an outlier: a value beyond its feature's limits, which the training bags set.

Each side of each feature has its own limit. On that side a bag *reaches* as far as its furthest value lies from
the feature's median. The limit is the furthest reach times a margin: 20, and more if the bags are few or the
tail is long. A model keeps the limits of its training bags, and csrc/core/limits.h applies them. A training bag
has an outlier if it passes the limit that the bags below it would set.
"""

from typing import NamedTuple

import numpy as np

from mipl_runtime._internal.bags import Bags, in_pieces
from mipl_runtime._internal.base import Doubles, Floats, Indices, Mask

_MARGIN = 20
_MARGIN_OF_ONE_BAG = 1000  # it falls as 1 / the number of bags, until it is `_MARGIN`
_TAIL_BAGS = 30  # from which the tail's length is estimated
_TOP_BAGS = 8
_RARITY = 12  # a power law with that tail passes the limit e^12 times as rarely as the furthest reach
_FEWEST_BAGS = 10  # that must leave the median for a side to have a scale of its own
_NEARLY_CONSTANT = 1 / 400  # nor has it one if it reaches only this share of what most features do
_MARGIN_WITHOUT_SCALE = 50  # times what most features reach
_FIRST_VALUE = 1e5  # times that limit: up to there, a sparse feature's lowest values set its scale
_MISSING_CODES = np.array([-999.0, -9999.0, -32768.0, -99999.0, -999999.0])
_CODE_MARGIN = 3  # a feature that was never negative stops short of a code that lies this far out
_LEAST_CODE = 99  # a value that recurs exactly and is this large may be a code, however many bags have it
_MOST_OUTLIERS = 0.15  # of the bags, in one feature: more are a population of their own, such as a class
_MOST_IN_ALL = 0.3  # the same over all features
_SAMPLED_ROWS = 1000  # for the medians
_LARGEST = float(np.finfo(np.float32).max)


def feature_limits(bags: Bags, *, without_outliers: bool = False) -> dict[str, Floats]:
    """The arrays that a model keeps, [d] each. It reads every instance once.

    Every value of `bags` lies within them, unless they are made `without_outliers`.
    """
    extremes, medians = _summarise(bags)
    sides = _Sides.of(extremes, medians)
    columns = np.arange(len(medians))
    skipped = np.zeros_like(columns)
    for rounds_left in (2, 1, 0) if without_outliers else ():
        skipped = sides.count_suspects()
        # A bag in other units spoils every feature, though only some show a gap. So it is left out of all.
        is_ordinary = (extremes - medians <= sides.reaches[skipped, columns]).all(axis=1)
        if (~is_ordinary).sum() > max(2, _MOST_IN_ALL * len(bags)):
            skipped *= sides.holds_code(skipped)
            break
        if not rounds_left or is_ordinary.all():
            break
        extremes = extremes[is_ordinary]
        sides = _Sides.of(extremes, medians)
    limits = sides.limits(skipped, columns, sides.usual_index)
    low, high = np.split(limits.clip(-_LARGEST, _LARGEST).astype(np.float32), 2)
    return {"limits.low": -low, "limits.high": high}


class _Sides(NamedTuple):
    """A column for each feature's low side, negated, and then for each one's high side."""

    medians: Doubles  # [2 d]
    reaches: Doubles  # [B, 2 d], each column falling
    counts: Indices  # [2 d], of the reaches above zero
    usual: float  # what most features reach
    usual_index: Doubles  # [2 d], most features' tail index on that side: one's own may be low by chance
    nearly_constant: Mask  # [2 d]

    @classmethod
    def of(cls, extremes: Floats, medians: Doubles) -> "_Sides":
        ordered = extremes.T.copy()
        ordered.sort()
        reaches = np.maximum(ordered.T[::-1] - medians, 0)
        counts = np.count_nonzero(reaches, axis=0)
        columns = np.arange(len(medians))
        middle = reaches[counts // 2, columns]
        usual = float(np.quantile(middle[counts > 0], 0.5, method="lower")) if counts.any() else 1.0
        indices = _tail_index(_tail(reaches, np.zeros_like(columns), columns), counts).reshape(2, -1)
        usual_index = np.quantile(indices, 0.5, axis=1, method="lower").repeat(len(medians) // 2)
        return cls(medians, reaches, counts, usual, usual_index, middle < _NEARLY_CONSTANT * usual)

    def limits(self, skipped: Indices, columns: Indices, least_index: Doubles | float = 0) -> Doubles:
        """What each of `columns` allows, were it without its `skipped` furthest reaches."""
        medians, counts = self.medians[columns], self.counts[columns] - skipped
        tail = _tail(self.reaches, skipped, columns)
        margin = np.maximum(_MARGIN, _MARGIN_OF_ONE_BAG / np.maximum(counts, 1))
        index = np.maximum(_tail_index(tail, counts), least_index)
        allowed = tail[0] * np.maximum(margin, np.exp(_RARITY * index))
        without_scale = (counts < _FEWEST_BAGS) | self.nearly_constant[columns]
        allowed = np.maximum(allowed, without_scale * _MARGIN_WITHOUT_SCALE * self.usual)

        # Outwards to a coarse grid, so that a limit compresses well and gives away no training value.
        step = 2.0 ** (np.frexp(allowed)[1] - 3)
        limits: Doubles = np.ceil((medians + allowed) / step) * step
        never_negative = (columns < len(self.medians) // 2) & (medians + tail[0] <= 0)
        for code in -_MISSING_CODES:
            stands_out = never_negative & (code - medians > _CODE_MARGIN * tail[0])
            limits = np.where(stands_out, np.minimum(limits, code - 1), limits)
        return limits

    def holds_code(self, counts: Indices) -> Mask:
        """For each column, whether its `counts` furthest reaches are one value that may be a code."""
        last = self.reaches[np.maximum(counts - 1, 0), np.arange(len(counts))]
        is_code: Mask = (last == self.reaches[0]) & (np.abs(self.medians + last) >= _LEAST_CODE)
        return is_code

    def count_suspects(self) -> Indices:
        """For each column, how many of its furthest reaches pass the limit that the others set."""
        above, below = self.reaches[:-1], self.reaches[1:]
        repeats_code = (above == below) & (np.abs(self.medians + above) >= _LEAST_CODE)
        is_few = np.cumsum(~repeats_code, axis=0) <= max(1, _MOST_OUTLIERS * len(self.reaches))
        ranks, columns = np.nonzero(is_few & (above > _CODE_MARGIN * below))
        values = self.medians[columns] + above[ranks, columns]
        passes = values > self.limits(ranks + 1, columns)
        is_first = (below[ranks, columns] == 0) & ~np.isin(-values, _MISSING_CODES[:, None] * [1, -1])
        passes &= ~is_first | (above[ranks, columns] > _FIRST_VALUE * _MARGIN_WITHOUT_SCALE * self.usual)
        counts = np.zeros(len(self.medians), np.int64)
        np.maximum.at(counts, columns[passes], ranks[passes] + 1)
        return counts


def _tail(reaches: Doubles, skipped: Indices, columns: Indices) -> Doubles:
    ranks = np.minimum(skipped + np.arange(_TAIL_BAGS + 1)[:, None], len(reaches) - 1)
    tail: Doubles = reaches[ranks, columns]
    return tail


def _tail_index(tail: Doubles, counts: Indices) -> Doubles:
    """Hill's estimate of 1 / the exponent of a power law, from the upper half of `counts` reaches at most.

    It leaves out the largest step, which may be that between two classes. A bounded feature with clusters has
    large steps too, but not at the top.
    """
    used = np.minimum(counts // 2, _TAIL_BAGS)
    ranks = np.arange(1, len(tail))[:, None]
    steps = ranks * -np.diff(np.log(np.maximum(tail, 1e-300)), axis=0) * (ranks <= used)
    hill = (steps.sum(axis=0) - steps.max(axis=0)) / np.maximum(used - 1, 1)
    at_the_top = steps[:_TOP_BAGS].sum(axis=0) / np.clip(used, 1, _TOP_BAGS)
    index: Doubles = np.minimum(hill, 3 * at_the_top).clip(max=20)  # 20 is beyond float32 already
    return index


def _summarise(bags: Bags) -> tuple[Floats, Doubles]:
    """Each bag's extremes [B, 2 d] and the features' medians [2 d], in the columns of `_Sides`."""
    low = np.full((len(bags), bags.width), np.inf, np.float32)
    high, start, sample = -low, 0, []
    sampled = np.sort(np.random.default_rng(0).integers(len(bags.instances), size=_SAMPLED_ROWS))
    for rows in in_pieces(bags.instances):
        stop = start + len(rows)
        first, last = np.searchsorted(bags.offsets, [start, stop - 1], side="right") - 1
        span = slice(first, last + 1)
        starts = np.maximum(bags.offsets[span] - start, 0)
        low[span] = np.minimum(low[span], _reduced(np.minimum, rows, starts))
        high[span] = np.maximum(high[span], _reduced(np.maximum, rows, starts))
        sample.append(rows[sampled[(start <= sampled) & (sampled < stop)] - start])
        start = stop
    median = np.quantile(np.concatenate(sample), 0.5, axis=0, method="lower")
    return np.hstack([-low, high]), np.r_[-median, median].astype(np.float64)


def _reduced(operation: np.ufunc, rows: Floats, starts: Indices) -> Floats:
    if rows.size < 1024 * len(starts):
        reduced: Floats = operation.reduceat(rows, starts)
        return reduced
    return np.stack([operation.reduce(bag) for bag in np.split(rows, starts[1:])])  # quicker for large bags
