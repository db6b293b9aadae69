"""How likely each prediction is to be right, judged with no true labels."""

import numpy as np

from mipl_runtime._internal.base import Floats, Mask
from mipl_runtime._internal.scores.measures import Doubles

_LOG_SHARPNESSES = np.linspace(-np.log(8), np.log(8), 41)
_LOG_SHARPNESS_PRIOR = 0.5  # its standard deviation, which matters only for a few dozen bags
_STRAY = 0.005  # the share of bags that may lack their true class among their candidates
_SMALLEST = 1e-30


def chances_of_being_right(probabilities: Floats, posterior: Floats, candidates: Mask) -> Doubles:
    """[B]: the posterior of each predicted class, once the model's confidence is corrected.

    An under-confident model would underrate itself. So the probabilities are raised to the power that
    makes these bags' candidate sets most likely, and the posterior moves with them.
    """
    log_probabilities = _log(probabilities)
    fits = [
        _log_likelihood(_softmax(np.exp(power) * log_probabilities), candidates)
        - (power / _LOG_SHARPNESS_PRIOR) ** 2 / 2
        for power in _LOG_SHARPNESSES
    ]
    sharpness = np.exp(_LOG_SHARPNESSES[np.argmax(fits)])
    corrected = np.where(posterior > 0, _log(posterior) + (sharpness - 1) * log_probabilities, -np.inf)
    chances: Doubles = _softmax(corrected)[np.arange(len(probabilities)), probabilities.argmax(axis=1)]
    return chances


def _log_likelihood(probabilities: Doubles, candidates: Mask) -> float:
    among = probabilities.sum(axis=1, where=candidates)
    return float(np.log((1 - _STRAY) * among + _STRAY * candidates.mean(axis=1)).sum())


def _log(probabilities: Floats) -> Doubles:
    return np.log(np.maximum(probabilities, _SMALLEST), dtype=np.float64)


def _softmax(logits: Doubles) -> Doubles:
    powers: Doubles = np.exp(logits - logits.max(axis=1, keepdims=True))
    powers /= powers.sum(axis=1, keepdims=True)
    return powers
