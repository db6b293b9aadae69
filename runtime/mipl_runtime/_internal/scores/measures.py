"""Scores of predicted probabilities. Only the candidates' scores need no true labels."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.bags import UNKNOWN
from mipl_runtime._internal.base import Doubles, Floats, Indices, Mask, Texts
from mipl_runtime._internal.scores.intervals import Estimate, Groups, average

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


def labelled(probabilities: Floats, bags: Known) -> tuple[Floats, Indices]:
    """The probabilities and labels of the bags whose true class is known."""
    labels = np.full(len(probabilities), UNKNOWN) if bags.labels is None else bags.labels
    known = labels != UNKNOWN
    return (probabilities, labels) if known.all() else (probabilities[known], labels[known])


def candidate_likelihood(probabilities: Floats, candidates: Mask, groups: Groups) -> Estimate:
    """The mean log of the probability that a bag's candidates get together."""
    mass = probabilities.sum(axis=1, dtype=np.float64, where=candidates)
    likelihoods = np.log(np.maximum(mass, np.finfo(np.float32).tiny))
    # It has no lower limit, and its tail is long: a bag that was not met is taken to be up to twice as bad.
    worst = min(float(likelihoods.min()), -np.log(2 * probabilities.shape[1]))
    return replace(groups.mean(likelihoods, span=(2 * worst, 0.0)), bounded=False)


def reliability(probabilities: Floats, labels: Indices, bins: int = _BINS) -> Doubles:
    """[3, bins]: for each even bin of confidence, its bags, their summed confidence, and how many are right."""
    confidence = probabilities.max(axis=1)
    places = np.clip(np.ceil(confidence * bins).astype(np.int64) - 1, 0, bins - 1)
    weights = (None, confidence, probabilities.argmax(axis=1) == labels)
    return np.stack([np.bincount(places, weight, bins) for weight in weights], dtype=np.float64)


def calibration_error(probabilities: Floats, labels: Indices) -> float:
    _, confidence, correct = reliability(probabilities, labels)
    return float(np.abs(confidence - correct).sum() / len(labels))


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


def balanced_accuracy(right: Mask, labels: Indices, groups: Groups) -> Estimate:
    """The mean recall of the classes that occur."""
    members = (labels == label for label in np.flatnonzero(np.bincount(labels)))
    return average([groups.mean(right[own], own) for own in members])


def areas(scores: NDArray[Any], positive: Mask, groups: Groups) -> tuple[Estimate | None, Estimate]:
    """AUROC, in which a tie counts half, and AUPRC as average precision. With no negative there is no AUROC."""
    hits, misses = np.sort(scores[positive]), np.sort(scores[~positive])
    if not len(misses):
        return None, groups.mean(np.ones(len(hits)))
    outranked = _share_below(misses, hits)
    true, false = (len(side) - side.searchsorted(hits) for side in (hits, misses))
    precision = true / (true + false)
    auroc, auprc = float(outranked.mean()), float(precision.mean())
    if groups.codes is None:
        return Estimate(auroc), Estimate(auprc)

    # A bag moves the precision at each positive that it equals or outranks.
    reached = hits.searchsorted(scores, "right")
    gains, losses = (np.r_[0, np.cumsum(count / (true + false) ** 2)] for count in (false, true))
    own = reached[positive] - 1
    on_auroc = outranked[own] - auroc, 1 - _share_below(hits, scores[~positive]) - auroc
    raised, lowered = precision[own] + gains[own + 1], -losses[reached[~positive]] * len(misses) / len(hits)
    on_auprc = raised - raised.mean(), lowered - lowered.mean()
    bias = (1 - auprc) / len(hits)  # about how much too high average precision is with few positives
    average_precision = replace(groups.estimate_of_two(auprc, positive, *on_auprc), noise=bias**2)
    return groups.estimate_of_two(auroc, positive, *on_auroc), average_precision


def _share_below(ranked: NDArray[Any], scores: NDArray[Any]) -> Doubles:
    shares: Doubles = (ranked.searchsorted(scores) + ranked.searchsorted(scores, "right")) / (2 * len(ranked))
    return shares


def as_ratings(labels: Indices, class_count: int) -> Doubles:
    """[n, k], with a 1 at each label."""
    ratings: Doubles = (labels[:, None] == np.arange(class_count)).astype(np.float64)
    return ratings


def kappa(first: Doubles, second: Doubles, groups: Groups, *, ordinal: bool) -> Estimate | None:
    """Cohen's, with quadratic weights if the classes are `ordinal`. None where chance alone agrees fully.

    Each side's ratings [n, k] sum to 1 in every row, so a hedge or a panel's vote can be shared among classes.
    """
    first_shares, second_shares = first.mean(axis=0), second.mean(axis=0)
    observed = (first * _distances(second, ordinal)).sum(axis=1)
    by_chance = first @ _distances(second_shares, ordinal) + second @ _distances(first_shares, ordinal)
    disagreement, chance = float(observed.mean()), float(by_chance.mean()) / 2
    if chance < 1e-12:
        return None
    influence = (disagreement / chance * (by_chance - 2 * chance) - (observed - disagreement)) / chance
    # Where chance rarely disagrees, or grades can lie far apart, a single disagreement moves kappa far.
    reach = max(2, ((first.shape[1] - 1) ** 2 if ordinal else 1) / chance)
    return replace(groups.estimate(1 - disagreement / chance, influence, span=(1 - reach, 1.0)), floor=-1.0)


def _distances(ratings: Doubles, ordinal: bool) -> Doubles:
    """How far each class is, on average, from the classes of a rating."""
    if not ordinal:
        return 1 - ratings
    grades = np.arange(ratings.shape[-1], dtype=np.float64)
    mean, square = (ratings @ grades)[..., None], (ratings @ grades**2)[..., None]
    distances: Doubles = grades**2 - 2 * grades * mean + square
    return distances
