"""Label sets with a guaranteed coverage, by split conformal prediction. A class's score is -log p."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from mipl_ext import _cpu
from mipl_runtime._internal.bags import UNKNOWN, Bags
from mipl_runtime._internal.base import Doubles, Floats, InputError, Mask, NotCoveredError, as_numbers

CalibrationKind = Literal["strict", "posterior"]

CALIBRATED_ON = "calibration.kind"  # among a model's texts; a model without it is strict

CLASS_ORDER = "class_order"  # among them too: ("ordinal",) if its classes are grades, in their order

# Of one bag, so that the last score is not that of some class with next to no posterior.
_WEIGHT_TOLERANCE = 1e-3


def _scores(probabilities: ArrayLike) -> Doubles:
    scores: Doubles = -np.log(np.maximum(np.asarray(probabilities, np.float64), 1e-30))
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


def conformal_sets(
    probabilities: ArrayLike,
    calibration: Sequence[float],
    coverage: float,
    *,
    class_count: int | None = None,
    ordinal: bool = False,
) -> Mask:
    """[B, k] flags, by csrc/core/label_sets.h. The sets of an `ordinal` model have no gaps."""
    given = as_numbers(probabilities, "probabilities", "[B, k]")
    if class_count not in (None, given.shape[1]):
        raise InputError(f"probabilities have {given.shape[1]} classes, but the model has {class_count}")
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(given, np.float32)
    try:
        flags = _cpu.label_sets(np.array(calibration, np.float64), coverage, rows, ordinal)
    except NotCoveredError as error:  # the caller can ask for less, so nothing is unavailable
        raise InputError(str(error)) from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{error}, not {coverage}") from None
    return np.frombuffer(flags, np.bool_).reshape(rows.shape)
