"""How far a backend's results are from PyTorch's, and how far they may be."""

from typing import NamedTuple

import numpy as np

from mipl_runtime._internal.base import Floats
from mipl_runtime._internal.model.prediction import Backend, Prediction
from mipl_runtime._internal.model.probes import Probes
from mipl_runtime._internal.model.schema import PRECISIONS, Precision

# Rounding is luck, and a backend's exp and tanh are not PyTorch's, so it gets this multiple of PyTorch's own.
_ROUNDING_FACTOR = 10
_ATTENTION_SLACK = 1e-2  # in a bag's sum of weights


class Tolerance(NamedTuple):
    by_bag: Floats
    mean: float


class Difference(NamedTuple):
    """Over bags, of the largest difference in any of a bag's probabilities or its posterior."""

    largest: float
    mean: float
    allowed: bool


def tolerance(probes: Probes, precision: Precision) -> Tolerance:
    """The precision's limits, widened only for those bags on which PyTorch's own fp32 strays as far."""
    rules, rounding = PRECISIONS[precision], _ROUNDING_FACTOR * probes.rounding
    return Tolerance(np.maximum(rules.largest, rounding), max(rules.mean, float(rounding.mean())))


def measure_parity(backend: Backend, probes: Probes, precision: Precision) -> Difference:
    """With and without candidates, since a backend may take another path for each."""
    plain = backend.predict(probes.instances, probes.offsets, None, False)
    full = backend.predict(probes.instances, probes.offsets, probes.candidates, True)
    assert full.posterior is not None
    results = np.hstack([plain.probabilities, full.probabilities, full.posterior])
    expected = np.hstack([probes.probabilities, probes.probabilities, probes.posterior])
    by_bag = np.abs(results - expected).max(axis=1)
    if np.isfinite(by_bag).all():
        _check_consistent(plain, probes)
        _check_consistent(full, probes)
    limits = tolerance(probes, precision)
    allowed = (by_bag <= limits.by_bag).all() and by_bag.mean() <= limits.mean
    return Difference(float(by_bag.max()), float(by_bag.mean()), bool(allowed))


def _check_consistent(prediction: Prediction, probes: Probes) -> None:
    """The outputs for which the probes hold no result must at least be what they claim."""
    probabilities = prediction.probabilities
    chosen = probabilities[np.arange(len(probabilities)), prediction.labels]
    if (chosen != probabilities.max(axis=1)).any():
        raise ValueError("its labels are not its most probable classes")
    if prediction.attention is not None:
        sums = np.add.reduceat(prediction.attention, probes.offsets[:-1], dtype=np.float64)
        if not (np.abs(sums - 1) < _ATTENTION_SLACK).all():
            raise ValueError("its attention weights do not sum to one")
