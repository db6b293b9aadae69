"""Scores of predicted probabilities. Only accuracy and calibration need true labels."""

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.bags import UNKNOWN, Bags
from mipl_runtime._internal.base import Floats, Indices

Scores = dict[str, float | None]

SCORE_NAMES = ("accuracy", "calibration_error", "candidate_likelihood", "candidate_rate")

_BINS = 15


def score_predictions(probabilities: Floats, bags: Bags) -> Scores:
    """`candidate_likelihood` is the mean log probability of the candidate set, and `candidate_rate` is how
    often the prediction is a candidate. A score that these bags cannot give is None."""
    scores: Scores = dict.fromkeys(SCORE_NAMES)
    predicted = probabilities.argmax(axis=1)
    known, labels = labelled(probabilities, bags)
    if len(labels):
        _, confidence, correct = reliability(known, labels)
        scores["accuracy"] = float(correct.sum() / len(labels))
        scores["calibration_error"] = float(np.abs(confidence - correct).sum() / len(labels))
    if bags.candidates is not None:
        mass = (probabilities * bags.candidates).sum(axis=1, dtype=np.float64)
        scores["candidate_likelihood"] = float(np.log(np.maximum(mass, np.finfo(np.float32).tiny)).mean())
        scores["candidate_rate"] = float(bags.candidates[np.arange(len(bags)), predicted].mean())
    return scores


def labelled(probabilities: Floats, bags: Bags) -> tuple[Floats, Indices]:
    """The probabilities and labels of the bags whose true class is known."""
    labels = np.full(len(bags), UNKNOWN) if bags.labels is None else bags.labels
    return probabilities[labels != UNKNOWN], labels[labels != UNKNOWN]


def reliability(probabilities: Floats, labels: Indices) -> NDArray[np.float64]:
    """[3, 15]: for each even bin of confidence, its bags, their summed confidence, and how many are right."""
    confidence = probabilities.max(axis=1)
    bins = np.clip(np.ceil(confidence * _BINS).astype(np.int64) - 1, 0, _BINS - 1)
    weights = (None, confidence, probabilities.argmax(axis=1) == labels)
    return np.stack([np.bincount(bins, weight, _BINS) for weight in weights], dtype=np.float64)


def confusion(probabilities: Floats, labels: Indices) -> Indices:
    """[true class, predicted class]."""
    classes = probabilities.shape[1]
    return np.bincount(labels * classes + probabilities.argmax(axis=1), minlength=classes**2).reshape(
        classes, -1
    )


def describe_scores(scores: Scores) -> str:
    known = [f"{name.replace('_', ' ')} {value:.4f}" for name, value in scores.items() if value is not None]
    return ", ".join(known) or "not scored, as they have neither labels nor candidates"
