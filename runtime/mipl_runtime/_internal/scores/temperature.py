"""Fitting a model's confidence to what is known of some bags' labels. It needs no true label."""

import math

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.base import Doubles, Floats, Mask

STRAY = 0.002  # the share of bags presumed to defy any model, so that no single one decides a fit

_LOG_TEMPERATURES = np.linspace(-math.log(8), math.log(8), 201)
_LOG_TEMPERATURE_PRIOR = 0.7  # its standard deviation, which matters only when few bags are wrong
# How likely it is beforehand that suspect labels are right after all, are random, or name a runner-up.
_RIGHT, _RANDOM, _RUNNER_UP = 0.1, 0.35, 0.55
_COARSE = 10  # steps of the grid between the points of the first search
_AVERAGED = 4  # steps of the grid between the points of a mean
_SMALLEST = 1e-30


def fit_temperature(
    logits: NDArray[np.floating], support: NDArray[np.floating], *, suspect: float = 0.0
) -> float:
    """The most probable divisor of the logits [B, k], from 1/8 to 8.

    `support` [B, k] is the log likelihood of what is known of each bag's label, for each class that it may be.
    The share `suspect` of the labels may be random, or name a class like the right one. A model is then not
    blamed for errors that fall on its sure bags as often as on the others, and the result is the posterior's
    geometric mean.
    """
    # Classes run down the first axis, along which NumPy sums a few long rows many times faster.
    centred = np.ascontiguousarray((logits - logits.max(axis=1, keepdims=True)).T, np.float32)
    # The softmax drops a factor that no temperature changes.
    shares = np.ascontiguousarray(softmax(support).T, np.float32)
    cases: list[tuple[float, Doubles | float, float]] = [(1 - STRAY, STRAY / len(centred), 0.0)]
    if suspect:
        is_best = np.arange(len(centred)) == logits.argmax(axis=1)[:, None]
        by_runner_up = (softmax(np.where(is_best, -np.inf, logits)) * shares.T).sum(axis=1)
        cases = [
            (
                1 - STRAY - random - near,
                (STRAY + random) / len(centred) + near * by_runner_up,
                math.log(prior),
            )
            for random, near, prior in ((0, 0, _RIGHT), (suspect, 0, _RANDOM), (0, suspect, _RUNNER_UP))
        ]

    def log_probability(point: int) -> float:
        log_temperature = float(_LOG_TEMPERATURES[point])
        powers = np.exp(centred * math.exp(-log_temperature))
        explained = np.nan_to_num((powers * shares).sum(axis=0) / powers.sum(axis=0))
        likelihood = np.logaddexp.reduce(
            [np.log(right * explained + wrong).sum(dtype=np.float64) + prior for right, wrong, prior in cases]
        )
        return float(likelihood) - (log_temperature / _LOG_TEMPERATURE_PRIOR) ** 2 / 2

    points = range(len(_LOG_TEMPERATURES))
    if suspect:  # a sure model with wrong labels, and an unsure one with right labels, make two peaks
        weights = softmax(np.array([[log_probability(point) for point in points[::_AVERAGED]]]))[0]
        return math.exp(weights @ _LOG_TEMPERATURES[::_AVERAGED])
    near = max(points[::_COARSE], key=log_probability)
    best = max(points[max(near - _COARSE + 1, 0) : near + _COARSE], key=log_probability)
    return math.exp(_LOG_TEMPERATURES[best])


def chances_of_agreeing(probabilities: Floats, posterior: Floats, candidates: Mask) -> Doubles:
    """[B]: the posterior of each predicted class, once the model's confidence is corrected.

    An under-confident model would underrate itself. So the probabilities get the temperature that makes these
    bags' candidate sets most likely, and the posterior moves with them.
    """
    logits = safe_log(probabilities)
    sharpness = 1 / fit_temperature(logits, np.where(candidates, 0.0, -np.inf))
    corrected = np.where(posterior > 0, safe_log(posterior) + (sharpness - 1) * logits, -np.inf)
    chances: Doubles = softmax(corrected)[np.arange(len(probabilities)), probabilities.argmax(axis=1)]
    return chances


def safe_log(probabilities: NDArray[np.floating]) -> Doubles:
    logarithms: Doubles = np.log(np.maximum(probabilities, _SMALLEST), dtype=np.float64)
    return logarithms


def softmax(logits: NDArray[np.floating]) -> Doubles:
    powers: Doubles = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    powers /= powers.sum(axis=1, keepdims=True)
    return powers
