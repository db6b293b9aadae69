"""A cohort's scores with their intervals, from a bootstrap that draws whole groups."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mipl_runtime._internal.bags import UNKNOWN
from mipl_runtime._internal.base import Floats, Indices
from mipl_runtime._internal.scores import measures
from mipl_runtime._internal.scores.measures import Doubles, Known
from mipl_runtime._internal.scores.without_labels import chances_of_being_right

RESAMPLES = 1000
MOST_RESAMPLED = 250_000  # bags times classes, at which the bootstrap takes a few seconds

_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    resampled: Doubles  # its value in each resample; empty if there were none

    @property
    def interval(self) -> tuple[float, float] | None:
        """The middle 95% of the resamples in which it is defined."""
        defined = self.resampled[np.isfinite(self.resampled)]
        if not len(defined):
            return None
        low, high = np.percentile(defined, [2.5, 97.5])
        return float(low), float(high)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Paired, if both are of the same bags: those always get the same resamples."""
        return Estimate(self.value - other.value, self.resampled - other.resampled)

    def __format__(self, digits: str) -> str:
        value = format(self.value, digits)
        return (
            value
            if (ends := self.interval) is None
            else f"{value} ({ends[0]:{digits}} to {ends[1]:{digits}})"
        )

    def as_json(self) -> dict[str, Any]:
        return {"value": self.value, "interval": self.interval}


@dataclass(frozen=True, eq=False)
class ClassScores:
    """One class against the rest."""

    position: int
    bags: int  # that truly have it
    auroc: Estimate | None  # None if every labelled bag has it
    auprc: Estimate


@dataclass(frozen=True, eq=False)
class CohortScores:
    classes: Sequence[str]
    bags: int
    groups: int | None  # None if none were given, so that bags were resampled
    undecided: int  # the bags that have every class as a candidate
    overall: dict[str, Estimate]  # those that these bags can give
    by_class: list[ClassScores]  # of the classes that are some bag's true label
    probabilities: Floats  # of the bags with a true label
    labels: Indices

    def confusion(self) -> Indices:
        return measures.confusion(self.probabilities, self.labels)

    def as_json(self) -> dict[str, Any]:
        by_class = {
            self.classes[one.position]: {
                "bags": one.bags,
                "auroc": one.auroc and one.auroc.as_json(),
                "auprc": one.auprc.as_json(),
            }
            for one in self.by_class
        }
        return {
            "bags": self.bags,
            "labelled_bags": len(self.labels),
            "groups": self.groups,
            **{name: estimate.as_json() for name, estimate in self.overall.items()},
            "by_class": by_class,
            "confusion": measures.confusion_lists(self.probabilities, self.labels),
        }


def score_cohort(
    probabilities: Floats, bags: Known, classes: Sequence[str], posterior: Floats | None = None
) -> CohortScores:
    """With a `posterior`, the accuracy is also estimated without the true labels."""
    count = len(probabilities)
    group = np.arange(count) if bags.groups is None else np.unique(bags.groups, return_inverse=True)[1]
    values = _measure(probabilities, bags, None)
    resamples = _resamples(group, len(classes)) if values else ()
    blocks = [_measure(probabilities, bags, weights) for weights in resamples]
    estimates = {
        key: Estimate(float(value[0]), np.concatenate([np.empty(0), *(block[key] for block in blocks)]))
        for key, value in values.items()
        if np.isfinite(value[0])
    }
    if estimated := estimate_accuracy(probabilities, posterior, bags):
        estimates["estimated_accuracy", None] = estimated
    known, labels = measures.labelled(probabilities, bags)
    by_class = [
        ClassScores(label, size, estimates.get(("auroc", label)), estimates["auprc", label])
        for label, size in enumerate(np.bincount(labels).tolist())
        if size
    ]
    return CohortScores(
        classes,
        count,
        None if bags.groups is None else int(group.max()) + 1,
        0 if bags.candidates is None else int(bags.candidates.all(axis=1).sum()),
        {name: estimate for (name, label), estimate in estimates.items() if label is None},
        by_class,
        known,
        labels,
    )


def estimate_accuracy(probabilities: Floats, posterior: Floats | None, bags: Known) -> Estimate | None:
    """From the bags whose candidates say something, or from an even sample of them if they are very many.

    Each resample also draws which predictions are right, since that is not known either.
    """
    if posterior is None or bags.candidates is None:
        return None
    class_count = probabilities.shape[1]
    telling = np.flatnonzero(~bags.candidates.all(axis=1))
    if not len(telling):
        return None
    rows = telling[:: math.ceil(len(telling) / max(1, MOST_RESAMPLED // class_count))]
    chances = chances_of_being_right(probabilities[rows], posterior[rows], bags.candidates[rows])
    group = (
        np.arange(len(rows)) if bags.groups is None else np.unique(bags.groups[rows], return_inverse=True)[1]
    )
    random = np.random.default_rng(1)
    resampled = [np.empty(0)]
    for weights in _resamples(group, class_count) if len(rows) == len(telling) else ():
        right = random.binomial(weights.astype(np.int64), chances[:, None])
        resampled.append(right.sum(axis=0) / weights.sum(axis=0))
    return Estimate(float(chances.mean()), np.concatenate(resampled))


def _resamples(group: Indices, class_count: int) -> Iterator[Doubles]:
    """Blocks [B, some resamples] of how often each bag is drawn, when as many groups are drawn as there are."""
    groups = int(group.max()) + 1
    if groups < 2 or len(group) * class_count > MOST_RESAMPLED:
        return
    random = np.random.default_rng(0)
    step = max(1, _BLOCK_VALUES // len(group))
    for start in range(0, RESAMPLES, step):
        draws = random.integers(groups, size=(min(step, RESAMPLES - start), groups))
        counts = np.stack([np.bincount(draw, minlength=groups) for draw in draws], axis=1, dtype=np.float64)
        yield counts[group]


def _measure(
    probabilities: Floats, bags: Known, resamples: Doubles | None
) -> dict[tuple[str, int | None], Doubles]:
    """Each score in each resample, or in the cohort itself, by its name and its class if it has one."""
    weights = np.ones((len(probabilities), 1)) if resamples is None else resamples
    scores: dict[tuple[str, int | None], Doubles] = {}
    known, labels = measures.labelled(probabilities, bags)
    if len(labels):
        assert bags.labels is not None
        own = weights[bags.labels != UNKNOWN]
        right = known.argmax(axis=1) == labels
        scores["balanced_accuracy", None] = measures.balanced_accuracy(right, labels, own)
        scores["accuracy", None] = measures.weighted_mean(right, own)
        present = np.flatnonzero(np.bincount(labels)).tolist()
        for label in present:
            areas = measures.areas(known[:, label], labels == label, None if resamples is None else own)
            scores["auroc", label], scores["auprc", label] = areas
        for name in ("auroc", "auprc"):
            by_class = np.array([scores[name, label] for label in present])
            scores[f"mean_{name}", None] = measures.mean_of_defined(by_class)
    if bags.candidates is not None:
        likelihoods = measures.log_likelihoods(probabilities, bags.candidates)
        scores["candidate_likelihood", None] = measures.weighted_mean(likelihoods, weights)
        among = measures.among_candidates(probabilities, bags.candidates)
        scores["candidate_rate", None] = measures.weighted_mean(among, weights)
    return scores
