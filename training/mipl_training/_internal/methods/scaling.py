"""Standardising the instances."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mipl_runtime._internal.bags import Instances
from mipl_runtime._internal.base import Doubles

_PIECE_VALUES = 1 << 20
_FEWEST_COMPONENTS = 8  # fewer features may be in order by chance
_COMPONENT_ORDER = -0.8  # at most, the rank correlation of their deviations with their positions
_COMPONENT_SPREAD = 100  # at most, the largest deviation over the median; more is a difference of units
_LIKE_DEVIATIONS = 4  # at most, the upper quartile of an encoder's deviations over the lower
_SELDOM = 0.05  # the share of the instances on which a nearly dead unit of an encoder is not zero
_DEAD_DEVIATION = 0.25  # of the median deviation: the least that such a unit is divided by


class _Moments(NamedTuple):
    """Each [width]."""

    mean: Doubles
    deviation: Doubles
    nonzero: Doubles  # a share of the instances


class Scaling(nn.Module):
    """(x - mean) * scale, with the statistics of the training instances."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, instances: Instances, *, per_feature: bool) -> None:
        """Pixels share one mean and one scale. Principal components share one scale, since giving each its own
        would raise the last, which are noise, to the level of the first."""
        moments = _moments(instances)
        mean, deviation = moments.mean, moments.deviation
        if not per_feature:
            mean, deviation = np.array([mean.mean()]), np.sqrt([np.square(deviation).mean() + mean.var()])
        elif _are_components(moments):
            deviation = np.sqrt([np.square(deviation).mean()])
        else:
            deviation = _without_dead_units(moments)
        # A feature that varies by rounding alone is constant, and keeps scale 1.
        constant = deviation <= np.maximum(np.abs(mean) * np.finfo(np.float32).eps, 1e-30)
        self.mean.copy_(torch.as_tensor(mean))
        self.scale.copy_(torch.as_tensor(1 / np.where(constant, 1, deviation)))

    def forward(self, instances: Tensor) -> Tensor:
        return (instances - self.mean).mul_(self.scale)


def _moments(instances: Instances) -> _Moments:
    """By float64 sums taken from the first piece's mean, so little cancels."""
    step = max(1, _PIECE_VALUES // instances.shape[1])
    origin = np.asarray(instances[:step]).mean(axis=0, dtype=np.float64)
    sums = np.zeros((3, instances.shape[1]))
    for start in range(0, len(instances), step):
        rows = np.asarray(instances[start : start + step])
        piece = rows - origin
        sums += piece.sum(axis=0), np.einsum("ij,ij->j", piece, piece), np.count_nonzero(rows, axis=0)
    shift, squares, nonzero = sums / len(instances)
    return _Moments(origin + shift, np.sqrt(np.maximum(squares - shift**2, 0)), nonzero)


def _are_components(moments: _Moments) -> bool:
    """Every tool gives them centred, and in the order of their variance. The instances that it was fitted to
    may not be these, so both hold only roughly."""
    mean, deviation, _ = moments
    if len(mean) < _FEWEST_COMPONENTS or not deviation.max() < _COMPONENT_SPREAD * np.median(deviation):
        return False
    ranks = deviation.argsort(kind="stable").argsort()
    in_order = np.corrcoef(ranks, np.arange(len(ranks)))[0, 1] < _COMPONENT_ORDER
    return bool(in_order and (np.abs(mean) < deviation).mean() > 0.75)


def _without_dead_units(moments: _Moments) -> Doubles:
    """The deviations. A unit of an encoder that hardly ever fires has a tiny one, and would swamp the others
    when it fires on a new slide. Among features in different units, a tiny deviation means nothing."""
    _, deviation, nonzero = moments
    low, middle, high = np.quantile(deviation, [0.25, 0.5, 0.75])
    if high >= _LIKE_DEVIATIONS * low:
        return deviation
    return np.where(nonzero < _SELDOM, np.maximum(deviation, _DEAD_DEVIATION * middle), deviation)
