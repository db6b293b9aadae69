"""The description of the training bags by which unfamiliar ones are told. csrc/core/novelty.h reads it.

A third of the bags give the description. The others show how bags that it has never seen measure against it,
so that a new bag's quantile among them means what it says. Only statistics are kept, and no instance.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mipl_ext import _cpu
from mipl_runtime._internal.bags import Bags, store_of
from mipl_runtime._internal.base import Doubles, Floats, Indices
from mipl_runtime._internal.diagnostics import Centre
from mipl_runtime._internal.model import NOVELTY_PREFIX, Novelty

Arrays = dict[str, NDArray[Any]]

_DIRECTIONS, _CLUSTERS, _MEASURES = _cpu.Novelty.DIRECTIONS, _cpu.Novelty.CLUSTERS, _cpu.Novelty.MEASURES
_FEWEST_BAGS = 12
_MOST_REFERENCE_BAGS = 4000
_MOST_INSTANCES, _MOST_VALUES = 1 << 13, 1 << 22  # from which the description is made
_FEWEST_MEMBERS = 20  # of a cluster, so that its centre is no instance
_TAIL = 0.002  # of a feature's values, which may be errors and are left out of its range
_LEAST_SPREAD = 0.1  # of a measure, which is a logarithm: a change of a tenth is never remarkable
_KNOTS = 48


def fit_novelty(bags: Bags) -> Arrays:
    """The same arrays for the same bags, and none if they are too few. Training has refused any outlier."""
    if len(bags) < _FEWEST_BAGS:
        return {}
    random = np.random.default_rng(0)
    described, reference = _divide(bags, random)
    arrays = _describe(_sample(bags, described, random), random)
    unscaled = {
        "usual": np.zeros(_MEASURES),
        "spread": np.ones(_MEASURES),
        "knots": np.zeros(1),
        "quantiles": np.zeros(1),
    }
    measures = _measure(Novelty(_named(arrays | unscaled)), bags, reference)
    centre = Centre.of(bags, arrays["scale"].astype(np.float32))
    return _named(arrays | _calibrate(measures)) | (centre.arrays if centre else {})


def _named(arrays: dict[str, Any]) -> Arrays:
    """Float64 becomes float32, and narrower types stay."""
    return {
        NOVELTY_PREFIX + name: np.ascontiguousarray(array, np.float32 if array.dtype == np.float64 else None)
        for name, array in arrays.items()
    }


def _divide(bags: Bags, random: np.random.Generator) -> tuple[Indices, Indices]:
    """With enough groups each stays whole, so that a new patient is as familiar as the reference bags are."""
    units = np.arange(len(bags))
    if bags.groups is not None and len(np.unique(bags.groups)) >= _FEWEST_BAGS:
        units = np.unique(bags.groups, return_inverse=True)[1]
    is_described = random.permutation(units.max() + 1)[units] % 3 == 0
    reference = random.permutation(np.flatnonzero(~is_described))[:_MOST_REFERENCE_BAGS]
    return np.flatnonzero(is_described), np.sort(reference)


def _sample(bags: Bags, chosen: Indices, random: np.random.Generator) -> Floats:
    """Instances of the `chosen` bags, each as likely as any other."""
    ends = np.cumsum(np.diff(bags.offsets)[chosen])
    count = min(ends[-1], _MOST_INSTANCES, max(_MOST_VALUES // bags.width, 256))
    picks = np.sort(random.choice(ends[-1], count, replace=False))
    owners = np.searchsorted(ends, picks, side="right")
    instances = np.empty((count, bags.width), np.float32)
    store_of(bags.instances).gather(bags.offsets[chosen[owners] + 1] - (ends[owners] - picks), instances)
    return instances


def _measure(novelty: Novelty, bags: Bags, chosen: Indices) -> Floats:
    """A bag at a time, which copies nothing."""
    spans = zip(bags.offsets[chosen].tolist(), bags.offsets[chosen + 1].tolist(), strict=True)
    return np.array([novelty.measure(bags.instances[start:stop]) for start, stop in spans], np.float32)


def _describe(instances: Floats, random: np.random.Generator) -> Arrays:
    count = len(instances)
    ordered = np.sort(instances, axis=0)
    outermost = max(1, int(_TAIL * count)) if count > 4 else 0
    low, high = ordered[outermost].astype(float), ordered[-1 - outermost].astype(float)
    clipped = np.clip(instances, low, high)
    mean, deviation = clipped.mean(axis=0), clipped.std(axis=0)

    # A feature that is nearly always the same, as a corner pixel is, would make any other value look enormous.
    steady = (ordered[count // 10] == ordered[-1 - count // 10]) | (deviation < 1e-30)
    typical = np.median(deviation[~steady]) if not steady.all() else deviation.max()
    least = np.maximum(typical if typical > 1e-30 else 1, 1e-3 * np.abs(mean))
    deviation = np.where(steady, np.maximum(deviation, least), deviation)
    scale = _rounded(1 / deviation, bits=5)
    mean = np.round(mean * scale * 16) / (16 * scale)
    scaled = ((clipped - mean) * scale).astype(np.float32)

    directions = _main_directions(scaled, random)
    lengths = np.maximum(np.linalg.norm(directions.astype(np.float32), axis=1), 1)
    # What each feature's mean square would be, were its values those of all features.
    if_shuffled = np.log(((mean - mean.mean()) ** 2 + mean.var() + (deviation**2).mean()) * scale**2)
    disorder = if_shuffled - if_shuffled.mean()
    # What comes close to zero may reach it, and so may any feature where zeros are common, as after a ReLU.
    never_zero = (ordered[0] > 1e-3 * high) & ((instances == 0).mean() < 0.01)
    return {
        "mean": mean,
        "scale": scale,
        "never_negative": ordered[0] >= 0,
        "never_zero": never_zero,
        "per_low": _rounded(1 / np.minimum((low - mean) * scale, -2), bits=3).astype(np.float16),
        "per_high": _rounded(1 / np.maximum((high - mean) * scale, 2), bits=3).astype(np.float16),
        "disorder": _rounded(disorder / max(np.abs(disorder).sum(), 1), bits=3).astype(np.float16),
        "directions": directions,
        **_cluster(scaled @ (directions.T / lengths), random),
    }


def _rounded(values: Doubles, bits: int) -> Doubles:
    """To few significant bits, which compress well. The reference bags are measured with what is stored."""
    fraction, exponent = np.frexp(values)
    rounded: Doubles = np.ldexp(np.round(fraction * 2**bits), exponent - bits)
    return rounded


def _main_directions(scaled: Floats, random: np.random.Generator) -> NDArray[np.int8]:
    """[directions, d], by subspace iteration and of any length. With few features they are the features themselves."""
    width = scaled.shape[1]
    if width <= _DIRECTIONS:
        return np.eye(_DIRECTIONS, width, dtype=np.int8)
    basis = random.standard_normal((width, _DIRECTIONS), np.float32)
    for _ in range(8):
        basis = np.linalg.qr(scaled.T @ (scaled @ basis))[0]
    length = min(127 / np.abs(basis).max(), max(256, 8 * np.sqrt(width)))  # few levels compress well
    levels: NDArray[np.int8] = np.round(basis.T * length).astype(np.int8)
    return levels


def _cluster(points: Floats, random: np.random.Generator) -> Arrays:
    """A mixture of Gaussians with full covariances, by hard assignment, laid out with a cluster to a lane."""
    count = int(np.clip(len(points) // (5 * _FEWEST_MEMBERS), 1, _CLUSTERS))
    seeds = points[random.choice(len(points), count, replace=False)]
    owners = ((points[:, None] - seeds) ** 2).sum(axis=2).argmin(axis=1)
    prior = np.diag(0.3 * points.var(axis=0) + 1e-3)  # as if each cluster had seen a few more points
    with_ones = np.c_[points, np.ones(len(points), np.float32)]
    for _ in range(8):
        sizes = np.bincount(owners)
        kept = np.flatnonzero(sizes >= min(_FEWEST_MEMBERS, sizes.max()))
        gaussians = [_whiten(points[owners == cluster], prior) for cluster in kept]
        whitening = np.stack([matrix for matrix, _ in gaussians])
        penalties = np.array([penalty for _, penalty in gaussians])
        whitened = with_ones @ whitening.astype(np.float32).transpose(0, 2, 1)
        owners = (np.einsum("knd,knd->nk", whitened, whitened) + penalties).argmin(axis=1)
    lanes = np.resize(np.arange(len(kept)), _CLUSTERS)  # spare lanes repeat a cluster
    return {
        "whitening": whitening[lanes].transpose(1, 2, 0).astype(np.float16),
        "penalties": penalties[lanes] - penalties.min(),
    }


def _whiten(members: Floats, prior: Doubles) -> tuple[Doubles, float]:
    """The lower triangular map that makes `members` standard normal, with its shift as a last column.

    With it comes what must be added to a squared distance to make it -2 log density, up to a constant.
    """
    centre = members.mean(axis=0, dtype=float)
    centred = members - centre
    root = np.linalg.cholesky((centred.T @ centred + _DIRECTIONS * prior) / (len(members) + _DIRECTIONS))
    inverse = np.tril(np.linalg.inv(root))
    return np.c_[inverse, -inverse @ centre], 2 * (np.log(root.diagonal()).sum() - np.log(len(members)))


def _calibrate(measures: Floats) -> Arrays:
    """How to scale each measure, and the quantiles of the largest among the reference bags."""
    measures = np.nan_to_num(measures, nan=100, posinf=100, neginf=-100)

    # No bag helps to scale its own measures, just as a new one will not.
    folds = np.arange(len(measures)) % 20
    scores = np.empty(len(measures))
    for fold in np.unique(folds):
        usual, spread = _scaling(measures[folds != fold])
        scores[folds == fold] = ((measures[folds == fold] - usual) / spread).max(axis=1)
    usual, spread = _scaling(measures)
    return {"usual": usual, "spread": spread, **_quantile_table(np.sort(scores))}


def _scaling(measures: Floats) -> tuple[Floats, Floats]:
    """From the median to the far tail is 1 in every measure, so that each raises as few false alarms."""
    usual = np.median(measures, axis=0)
    tail = np.sort(measures, axis=0)[-max(3, len(measures) // 200) :].mean(axis=0)
    return usual, np.maximum(tail - usual, _LEAST_SPREAD)


def _quantile_table(scores: Doubles) -> Arrays:
    """Knots lie closer towards the top. Beyond the last bag, the tail is taken to fall off exponentially."""
    count = len(scores)
    from_top = np.geomspace(1, count, _KNOTS // 2), np.linspace(1, count, _KNOTS // 2)
    ranks = np.unique(count - np.concatenate(from_top).round().astype(int))
    top = scores[-max(5, count // 10) :]
    decay = max((top[1:] - top[0]).mean(), 0.1)
    beyond = np.arange(1, 9)
    return {
        "knots": np.r_[scores[ranks], scores[-1] + decay * beyond],
        "quantiles": np.r_[(ranks + 1) / (count + 1), 1 - np.exp(-beyond) / (count + 1)],
    }
