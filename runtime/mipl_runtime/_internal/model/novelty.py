"""How unlike a model's training bags each bag is. The pass itself is csrc/core/novelty.cpp."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mipl_ext import _cpu
from mipl_runtime._internal.bags import Instances, in_pieces, store_of
from mipl_runtime._internal.base import Doubles, Floats, Indices, InputError

NOVELTY_PREFIX = "novelty."  # of its arrays in a checkpoint or a model's file

_WIDEST_SCORE = 1000.0  # a measure is a logarithm, scaled so that familiar bags reach about 1


def has_novelty(arrays: Mapping[str, object]) -> bool:
    return any(name.startswith(NOVELTY_PREFIX) for name in arrays)


class Novelty:
    """Its methods take only bags that have been checked, as a prediction checks them."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        if not has_novelty(arrays):
            raise InputError(
                "this model cannot tell unfamiliar bags, as it is from an earlier promipl or had under 12 "
                "training bags: train it again"
            )
        own = {
            name.removeprefix(NOVELTY_PREFIX): array
            for name, array in arrays.items()
            if name.startswith(NOVELTY_PREFIX)
        }
        try:
            self._core = _cpu.Novelty(own)
        except ValueError as error:
            raise InputError(f"the model's description of its training bags is damaged: {error}") from None
        self._arrays = own

    @property
    def reference_bags(self) -> int:
        """How many familiar bags the quantiles are of. The lowest is one in as many and one."""
        return round(1 / max(float(self._arrays["quantiles"][0]), 1e-6)) - 1

    def score_instances(self, instances: Instances) -> Doubles:
        """[N]: the novelty that each would give its bag. Past the end knots it still changes, so it ranks them all."""
        own = list(_cpu.Novelty.OF_WORST_INSTANCE)
        usual = np.full(_cpu.Novelty.MEASURES, 1e9, np.float32)  # so that the other measures never decide
        usual[own] = self._arrays["usual"][own]
        # A straight table of quantiles gives the scaled measure back.
        ends = np.array([-1, 1], np.float32)
        straight = {"knots": ends * _WIDEST_SCORE, "quantiles": ends.clip(0)}
        core = _cpu.Novelty(self._arrays | straight | {"usual": usual})
        shares = np.concatenate([core.score(rows, np.arange(len(rows) + 1)) for rows in in_pieces(instances)])
        scores = (2 * shares.astype(np.float64) - 1) * _WIDEST_SCORE
        knots = np.r_[-_WIDEST_SCORE, self._arrays["knots"], _WIDEST_SCORE]
        return np.interp(scores, knots, np.r_[0, self._arrays["quantiles"], 1])

    def score(self, instances: Instances, offsets: Indices) -> Floats:
        """[B], each bag's quantile among familiar bags."""
        if not store_of(instances).on_disk:
            return self._core.score(np.asarray(instances), offsets)
        bags = (instances[start:stop] for start, stop in pairwise(offsets.tolist()))
        return np.array([self._core.score_pieces(in_pieces(bag)) for bag in bags], np.float32)

    def measure(self, bag: Instances) -> list[float]:
        """What one bag's score is made from."""
        return self._core.measure_pieces(in_pieces(bag))
