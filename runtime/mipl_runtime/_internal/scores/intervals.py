"""95% intervals for scores of bags that come in groups, such as the slides of a patient.

A score's variance is the jackknife's over whole groups, from each bag's influence on it. That variance gives the number
of independent cases that the groups are worth, and the interval is Wilson's for so many, with continuity correction
(after Korn and Graubard, Survey Methodology 24, 1998). Unlike a bootstrap's, it keeps its level for a few groups and
for a score near its limit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.base import Doubles, Indices, Mask

Span = tuple[float, float]  # the least and the greatest value that a score can take

FEWEST_GROUPS = 5

_Z = 1.959963984540054
# A small cohort may lack the rare patient who is wrong throughout, so this much of one is added to every variance.
_UNSEEN_GROUPS = 0.25


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    # [groups]: how far it falls when each is left out; None for no interval.
    deviations: Doubles | None = None
    shares: Doubles | None = None  # [groups]: each one's weight in it
    span: Span = (0.0, 1.0)
    noise: float = 0.0  # a variance from outside the sampling of groups
    bounded: bool = True  # if not, `span` is a guess from the values that were seen
    floor: float = -math.inf  # of the interval, where `span` reaches further than the score does

    @cached_property
    def interval(self) -> Span | None:
        if self.deviations is None or self.shares is None or np.count_nonzero(self.shares) < FEWEST_GROUPS:
            return None
        least, width = self.span[0], self.span[1] - self.span[0]
        share = min(max((self.value - least) / width, 0.0), 1.0)
        groups = 1 / float(self.shares @ self.shares)
        variance = (float(self.deviations @ self.deviations) + self.noise) / width**2
        cases = (share * (1 - share) + _UNSEEN_GROUPS / groups) / (variance + _UNSEEN_GROUPS / groups**2)
        # At worst the bags of a group all agree, and then each group is one case.
        low, high = _wilson(share, max(groups, cases * (_Z / t_quantile(max(groups - 1, 2))) ** 2))
        return max(least + width * low, self.floor), least + width * high

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Paired: both must be of the same bags."""
        value = self.value - other.value
        if self.deviations is None or other.deviations is None or self.shares is None:
            return Estimate(value)
        deviations = self.deviations - other.deviations
        width = max(self.span[1] - self.span[0], other.span[1] - other.span[0])
        if self.floor > self.span[0]:  # kappas, whose whole reach would hide real differences
            width = max(width / 1.5, self.span[1] - self.floor)
        if not self.bounded:  # a group that was not met is taken to differ up to twice as much as any other
            by_group = value + deviations * (1 - self.shares) / self.shares
            width = 2 * max(float(np.abs(by_group).max()), 1)
        return Estimate(value, deviations, self.shares, (-width, width), self.noise + other.noise)

    def __format__(self, digits: str) -> str:
        value = format(self.value, digits)
        ends = self.interval
        return value if ends is None else f"{value} ({ends[0]:{digits}} to {ends[1]:{digits}})"

    def as_json(self) -> dict[str, Any]:
        return {"value": self.value, "interval": self.interval}


def average(estimates: Sequence[Estimate]) -> Estimate:
    """Of scores of the same bags, such as one for each class."""

    def mean(name: str) -> Any:
        values = [getattr(estimate, name) for estimate in estimates]
        return None if values[0] is None else np.mean(values, axis=0)

    hidden = sum(map(_hidden_variance, estimates)) / len(estimates) ** 2
    noise = np.mean([math.sqrt(one.noise) for one in estimates]) ** 2 + hidden
    return Estimate(float(mean("value")), mean("deviations"), mean("shares"), noise=float(noise))


def _hidden_variance(share: Estimate) -> float:
    """A rare class's few groups may by chance be all right or all wrong, and then show no spread."""
    if share.shares is None:
        return 0.0
    if np.count_nonzero(share.shares) == 1:
        return 0.25  # the greatest that a share can have
    groups = 1 / float(share.shares @ share.shares)
    shrunk = (share.value * groups + 1) / (groups + 2)  # as with one more group right, and one more wrong
    return (shrunk * (1 - shrunk) - share.value * (1 - share.value)) / groups


class Groups:
    """The group of each of some rows. With `codes` None, its estimates have no intervals."""

    def __init__(self, codes: Indices | None) -> None:
        self.codes = codes
        self.count = 0 if codes is None else int(codes.max(initial=-1)) + 1

    @classmethod
    def named(cls, names: NDArray[Any] | None, rows: int) -> "Groups":
        """With no `names`, each row is a group."""
        return cls(np.arange(rows) if names is None else np.unique(names, return_inverse=True)[1])

    def of(self, rows: Indices | Mask) -> "Groups":
        """Numbered afresh, so that the cost of an estimate follows the size of its own rows."""
        return self if self.codes is None else Groups.named(self.codes[rows], 0)

    def mean(self, values: Doubles | Mask, among: Mask | None = None, span: Span = (0.0, 1.0)) -> Estimate:
        """`values` are those of the rows `among`, or of all."""
        value = float(values.mean())
        return (
            Estimate(value)
            if self.codes is None
            else self.estimate(value, values.astype(np.float64) - value, among, span)
        )

    def estimate(
        self, value: float, influence: Doubles, among: Mask | None = None, span: Span = (0.0, 1.0)
    ) -> Estimate:
        """For a score that moves with the rows `among` as the mean of their `influence` would."""
        if self.codes is None:
            return Estimate(value)
        codes = self.codes if among is None else self.codes[among]
        sizes = np.bincount(codes, minlength=self.count)
        deviations = np.bincount(codes, influence, self.count) / np.maximum(len(codes) - sizes, 1)
        return Estimate(value, deviations, sizes / len(codes), span)

    def estimate_of_two(
        self, value: float, first: Mask, first_influence: Doubles, second_influence: Doubles
    ) -> Estimate:
        """For a score that compares the rows `first` with the rest. The rarer kind limits what is known of it."""
        parts = [
            self.estimate(value, influence, among)
            for influence, among in ((first_influence, first), (second_influence, ~first))
        ]
        if parts[0].deviations is None or parts[1].deviations is None:
            return parts[0]
        rarer = parts[len(second_influence) < len(first_influence)]
        return replace(rarer, deviations=parts[0].deviations + parts[1].deviations)


def t_quantile(freedom: float) -> float:
    """Student's at 0.975, by Abramowitz and Stegun's 26.7.5, as SciPy takes too long to import."""
    terms = (_Z, 2.372271, 2.822499, 2.555850, 1.589534)
    return sum(term / freedom**power for power, term in enumerate(terms))


def _wilson(share: float, cases: float) -> Span:
    def lower_end(share: float) -> float:
        if (share := share - 0.5 / cases) <= 0:
            return 0.0
        spread = _Z * math.sqrt(share * (1 - share) / cases + (_Z / cases) ** 2 / 4)
        return (share + _Z**2 / (2 * cases) - spread) / (1 + _Z**2 / cases)

    return lower_end(share), 1 - lower_end(1 - share)
