"""Label sets with a guaranteed coverage, by split conformal prediction. A class's score is -log p."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mipl_runtime._internal.bags import UNKNOWN, Bags
from mipl_runtime._internal.base import Floats, InputError, Mask

CalibrationKind = Literal["strict", "posterior"]

CALIBRATED_ON = "calibration.kind"  # among a model's texts; a model without it is strict

_WEIGHT_TOLERANCE = (
    1e-3  # of one bag, so that the last score is not that of some class with next to no posterior
)


def _scores(probabilities: ArrayLike) -> NDArray[np.float64]:
    scores: NDArray[np.float64] = -np.log(np.maximum(np.asarray(probabilities, np.float64), 1e-30))
    return scores


def calibration_scores(probabilities: Floats, bags: Bags) -> tuple[float, ...]:
    """Sorted. A bag scores by its true label; without one, by its worst candidate, which is never lower."""
    assert bags.candidates is not None
    scores = _scores(probabilities)
    by_bag = np.where(bags.candidates, scores, 0).max(axis=1)
    if bags.labels is not None:
        by_bag = np.where(bags.labels == UNKNOWN, by_bag, scores[np.arange(len(scores)), bags.labels])
    return tuple(np.sort(by_bag).tolist())


def posterior_calibration_scores(probabilities: Floats, posterior: Floats) -> tuple[float, ...]:
    """As `calibration_scores`, with each bag spread over its classes by its posterior (Stutz et al., TMLR 2023).

    The j-th is the lowest score that has j bags' worth of posterior at or below it.
    """
    possible = posterior > 0
    scores = _scores(probabilities[possible])
    shares = (posterior / posterior.sum(axis=1, keepdims=True, dtype=np.float64))[possible]
    order = scores.argsort()
    positions = shares[order].cumsum().searchsorted(np.arange(1, len(posterior) + 1) - _WEIGHT_TOLERANCE)
    return tuple(scores[order][positions].tolist())


def threshold(calibration: Sequence[float], coverage: float) -> float:
    """The ceil((n + 1) coverage)-th of the n scores."""
    if not 0 < coverage < 1:
        raise InputError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage}")
    if not calibration:
        raise InputError("the model is not calibrated: train it with --calibrate 0.2, and export it again")
    rank = max(1, math.ceil(round((len(calibration) + 1) * coverage, 9)))
    if rank > len(calibration):
        needed = math.ceil(round(coverage / (1 - coverage), 6))
        raise InputError(
            f"coverage {coverage} needs {needed} calibration bags, and the model has {len(calibration)}"
        )
    return calibration[rank - 1]


def conformal_sets(probabilities: ArrayLike, calibration: Sequence[float], coverage: float) -> Mask:
    return _scores(probabilities) <= threshold(calibration, coverage)
