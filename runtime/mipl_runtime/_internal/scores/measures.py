"""Scores of predicted probabilities, as single numbers. Only the candidates' scores need no true labels."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.bags import UNKNOWN
from mipl_runtime._internal.base import Floats, Indices, Mask, Texts

Doubles = NDArray[np.float64]
Scores = dict[str, float | None]

SCORE_NAMES = ("accuracy", "balanced_accuracy", "calibration_error", "candidate_likelihood", "candidate_rate")

_BINS = 15
_MOST_LISTED = 1000  # classes


class Known(Protocol):
    """What is known about some bags, as `Bags` holds it."""

    @property
    def candidates(self) -> Mask | None: ...
    @property
    def labels(self) -> Indices | None: ...
    @property
    def groups(self) -> Texts | None: ...


def score_predictions(probabilities: Floats, bags: Known) -> Scores:
    """`candidate_likelihood` is the mean log probability of the candidate set, and `candidate_rate` is how
    often the prediction is a candidate. A score that these bags cannot give is None."""
    scores: Scores = dict.fromkeys(SCORE_NAMES)
    known, labels = labelled(probabilities, bags)
    if len(labels):
        _, confidence, correct = reliability(known, labels)
        right = known.argmax(axis=1) == labels
        scores["accuracy"] = float(right.mean())
        scores["balanced_accuracy"] = float(balanced_accuracy(right, labels, np.ones((len(labels), 1)))[0])
        scores["calibration_error"] = float(np.abs(confidence - correct).sum() / len(labels))
    if bags.candidates is not None:
        scores["candidate_likelihood"] = float(log_likelihoods(probabilities, bags.candidates).mean())
        scores["candidate_rate"] = float(among_candidates(probabilities, bags.candidates).mean())
    return scores


def describe_scores(scores: Scores) -> str:
    known = [f"{name.replace('_', ' ')} {value:.4f}" for name, value in scores.items() if value is not None]
    return ", ".join(known) or "not scored, as they have neither labels nor candidates"


def labelled(probabilities: Floats, bags: Known) -> tuple[Floats, Indices]:
    """The probabilities and labels of the bags whose true class is known."""
    labels = np.full(len(probabilities), UNKNOWN) if bags.labels is None else bags.labels
    known = labels != UNKNOWN
    return (probabilities, labels) if known.all() else (probabilities[known], labels[known])


def log_likelihoods(probabilities: Floats, candidates: Mask) -> Doubles:
    """[B]: the log of the probability that each bag's candidates get together."""
    mass = probabilities.sum(axis=1, dtype=np.float64, where=candidates)
    likelihoods: Doubles = np.log(np.maximum(mass, np.finfo(np.float32).tiny))
    return likelihoods


def among_candidates(probabilities: Floats, candidates: Mask) -> Mask:
    among: Mask = candidates[np.arange(len(candidates)), probabilities.argmax(axis=1)]
    return among


def reliability(probabilities: Floats, labels: Indices) -> Doubles:
    """[3, 15]: for each even bin of confidence, its bags, their summed confidence, and how many are right."""
    confidence = probabilities.max(axis=1)
    bins = np.clip(np.ceil(confidence * _BINS).astype(np.int64) - 1, 0, _BINS - 1)
    weights = (None, confidence, probabilities.argmax(axis=1) == labels)
    return np.stack([np.bincount(bins, weight, _BINS) for weight in weights], dtype=np.float64)


def confusion(probabilities: Floats, labels: Indices) -> Indices:
    """Counts [true class, predicted class]."""
    classes = probabilities.shape[1]
    cells = labels * classes + probabilities.argmax(axis=1)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def confusion_lists(probabilities: Floats, labels: Indices) -> list[list[int]] | None:
    """For JSON. None for so many classes that the counts would outweigh everything else."""
    if probabilities.shape[1] > _MOST_LISTED:
        return None
    counts: list[list[int]] = confusion(probabilities, labels).tolist()
    return counts


def roc_curve(scores: Floats, positive: Mask) -> tuple[Doubles, Doubles]:
    """The false and the true positive rate at each threshold, from the highest."""
    thresholds = np.r_[np.inf, np.unique(scores)[::-1]]
    false, true = (_weight_above(scores[side], thresholds, None)[1][:, 0] for side in (~positive, positive))
    return false / false[-1], true / true[-1]


# In what follows, `weights` [B, R] say how often each bag counts in each of R resamples, and a score comes back
# for each resample. It is NaN where a resample lacks the bags that it needs.


@np.errstate(invalid="ignore")
def weighted_mean(values: Doubles | Mask, weights: Doubles) -> Doubles:
    mean: Doubles = values @ weights / weights.sum(axis=0)
    return mean


@np.errstate(invalid="ignore")
def mean_of_defined(scores: Doubles) -> Doubles:
    """[classes, R] to [R]."""
    mean: Doubles = np.nansum(scores, axis=0) / np.isfinite(scores).sum(axis=0)
    return mean


def balanced_accuracy(right: Mask, labels: Indices, weights: Doubles) -> Doubles:
    """The mean recall of the classes that occur."""
    members = (labels == label for label in np.flatnonzero(np.bincount(labels)))
    return mean_of_defined(np.array([weighted_mean(right[own], weights[own]) for own in members]))


@np.errstate(invalid="ignore")
def areas(scores: Floats, positive: Mask, weights: Doubles | None) -> tuple[Doubles, Doubles]:
    """AUROC, in which a tie counts half, and AUPRC as average precision. With no weights, each bag counts once."""
    members = np.flatnonzero(positive)
    members = members[scores[members].argsort()]  # a search for rising thresholds is many times faster
    own, others = (None, None) if weights is None else (weights[members], weights[~positive])
    thresholds = scores[members]
    false_above, false_positives = _weight_above(scores[~positive], thresholds, others)
    _, true_positives = _weight_above(thresholds, thresholds, own)
    negatives = np.count_nonzero(~positive) if others is None else others.sum(axis=0)
    outranked = 1 - (false_above + false_positives) / (2 * negatives)
    precision = true_positives / np.maximum(true_positives + false_positives, 1)
    if own is None:
        return outranked.mean(axis=0), precision.mean(axis=0)
    return (own * outranked).sum(axis=0) / own.sum(axis=0), (own * precision).sum(axis=0) / own.sum(axis=0)


def _weight_above(scores: Floats, thresholds: Floats, weights: Doubles | None) -> tuple[Doubles, Doubles]:
    """[thresholds, R] each: the weight of the scores above each threshold, and of those at or above it."""
    if weights is None:  # a plain sort is many times faster than one that keeps the order
        ranked, running = np.sort(scores), np.arange(len(scores) + 1.0)[:, None]
    else:
        order = scores.argsort()
        ranked, running = scores[order], np.zeros((len(scores) + 1, weights.shape[1]))
        np.cumsum(weights[order], axis=0, out=running[1:])
    total = running[-1]
    return (
        total - running[ranked.searchsorted(thresholds, "right")],
        total - running[ranked.searchsorted(thresholds, "left")],
    )
