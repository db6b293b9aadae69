"""The one scorer: all that predictions of a cohort can be scored by, with intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mipl_runtime._internal.bags import UNKNOWN, Readings
from mipl_runtime._internal.base import Floats, Indices, Mask, Texts
from mipl_runtime._internal.scores import measures
from mipl_runtime._internal.scores.intervals import Estimate, Groups, average
from mipl_runtime._internal.scores.measures import Known
from mipl_runtime._internal.scores.temperature import chances_of_agreeing

Scores = dict[str, float | None]

SCORE_NAMES = ("accuracy", "balanced_accuracy", "calibration_error", "candidate_likelihood", "candidate_rate")
# Bags times classes; beyond it intervals would be narrow, and cost more than predicting.
MOST_VALUES = 250_000
MOST_SITES = 100

_TITLES = {
    "mean_auroc": "mean AUROC",
    "mean_auprc": "mean AUPRC",
    "reading_rate": "agreement with the readers",
}
_LONE_READER_TITLES = {"accuracy": "agreement with the reader", "balanced_accuracy": "balanced agreement"}


@dataclass(frozen=True, eq=False)
class Cohort:
    """Some bags' predictions, and all that is known of those bags."""

    probabilities: Floats
    posterior: Floats | None
    candidates: Mask | None
    labels: Indices | None
    groups: Texts | None
    sites: Texts | None
    readings: Readings | None

    def sampled_groups(self) -> Groups:
        """From which intervals are made. Very many bags get none."""
        too_many = self.probabilities.size > MOST_VALUES
        return Groups(None) if too_many else Groups.named(self.groups, len(self.probabilities))

    def select(self, chosen: Mask) -> "Cohort":
        arrays = {name: array[chosen] for name, array in vars(self).items() if isinstance(array, np.ndarray)}
        readings = None if self.readings is None else self.readings.select(np.flatnonzero(chosen))
        return replace(self, readings=readings, **arrays)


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
    ordinal: bool
    cohort: Cohort  # the bags that were scored
    groups: int | None  # None if none were given
    lone_reader: bool  # the labels are no truth, but what the only reader said
    overall: dict[str, Estimate]  # those that these bags can give
    by_class: list[ClassScores]  # of the classes that are some bag's true label
    probabilities: Floats  # of the bags with a true label
    labels: Indices
    predicted: Floats  # the probabilities of every bag, scored or not
    by_site: dict[str, "CohortScores"] = field(default_factory=dict)

    @property
    def bags(self) -> int:
        return len(self.cohort.probabilities)

    @cached_property
    def estimated_accuracy(self) -> Estimate | None:
        """For JSON only. It takes the model's word wherever the readers are split, so no person is shown it."""
        cohort = self.cohort
        return None if self.lone_reader else estimate_accuracy(cohort.probabilities, cohort.posterior, cohort)

    def title(self, name: str) -> str:
        """What a person is shown for the score that JSON calls `name`."""
        if name == "kappa" and self.ordinal:
            return "weighted kappa"
        return score_title(name, lone_reader=self.lone_reader)

    def confusion(self) -> Indices:
        return measures.confusion(self.probabilities, self.labels)

    def numbers(self) -> Scores:
        """`SCORE_NAMES`, without intervals. A score that these bags cannot give is None."""
        numbers: Scores = {
            name: one.value if (one := self.overall.get(name)) else None for name in SCORE_NAMES
        }
        if len(self.labels):
            numbers["calibration_error"] = measures.calibration_error(self.probabilities, self.labels)
        return numbers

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
            "lone_reader": self.lone_reader,
            **{name: estimate.as_json() for name, estimate in self.overall.items()},
            **({"estimated_accuracy": guess.as_json()} if (guess := self.estimated_accuracy) else {}),
            "by_class": by_class,
            "confusion": measures.confusion_lists(self.probabilities, self.labels),
            **(
                {"by_site": {site: own.as_json() for site, own in self.by_site.items()}}
                if self.by_site
                else {}
            ),
        }


def score_title(name: str, *, lone_reader: bool) -> str:
    titles = _TITLES | _LONE_READER_TITLES if lone_reader else _TITLES
    return titles.get(name, name.replace("_", " "))


def score_cohort(
    probabilities: Floats,
    bags: Known,
    classes: Sequence[str],
    posterior: Floats | None = None,
    *,
    ordinal: bool = False,
    sites: Texts | None = None,
    readings: Readings | None = None,
    scored: Mask | None = None,
) -> CohortScores:
    """Of the bags `scored`, or of all. A `posterior` adds the estimated accuracy."""
    cohort = Cohort(probabilities, posterior, bags.candidates, bags.labels, bags.groups, sites, readings)
    if scored is not None and not scored.all():
        cohort = cohort.select(scored)
    lone_reader = has_lone_reader(cohort, cohort.readings)
    scores = replace(_score(cohort, classes, ordinal, lone_reader), predicted=probabilities)
    names = [] if cohort.sites is None else sorted(set(cohort.sites.tolist()))
    if not scores.overall or not any(names) or len(names) > MOST_SITES:
        return scores
    by_site = {
        name: _score(cohort.select(cohort.sites == name), classes, ordinal, lone_reader) for name in names
    }
    return replace(scores, by_site=by_site)


def score_predictions(probabilities: Floats, bags: Known) -> Scores:
    """`CohortScores.numbers`, without the cost of the rest."""
    cohort = Cohort(probabilities, None, bags.candidates, bags.labels, None, None, None)
    return _score(cohort, (), ordinal=False, lone_reader=False, brief=True).numbers()


def has_lone_reader(bags: Known, readings: Readings | None) -> bool:
    """Whether the labels just repeat the candidates, as when a sheet has one column of labels."""
    if bags.labels is None or bags.candidates is None:
        return False
    known = np.flatnonzero(bags.labels != UNKNOWN)
    if not len(known) or (readings is not None and len(readings) > len(np.unique(readings.bags))):
        return False
    return bool(
        bags.candidates[known, bags.labels[known]].all() and bags.candidates[known].sum() == len(known)
    )


def estimate_accuracy(probabilities: Floats, posterior: Floats | None, bags: Known) -> Estimate | None:
    """The mean posterior of the predicted class. It holds if false candidates are unrelated to the model's errors.

    It is of the bags whose candidates say something, or of an even sample of them if they are very many.
    """
    if posterior is None or bags.candidates is None:
        return None
    telling = np.flatnonzero(~bags.candidates.all(axis=1))
    if not len(telling):
        return None
    rows = telling[:: math.ceil(len(telling) / max(1, MOST_VALUES // probabilities.shape[1]))]
    chances = chances_of_agreeing(probabilities[rows], posterior[rows], bags.candidates[rows])
    if probabilities.size > MOST_VALUES:
        return Estimate(float(chances.mean()))
    groups = Groups.named(None if bags.groups is None else bags.groups[rows], len(rows))
    # Which of a bag's candidates is meant is not known either.
    return replace(groups.mean(chances), noise=float(chances @ (1 - chances)) / len(rows) ** 2)


def _reading_rate(cohort: Cohort, groups: Groups) -> Estimate | None:
    """How often a reading names the predicted class. A hedge counts evenly towards each class that it names."""
    if (readings := cohort.readings) is None or not len(readings):
        return None
    predicted = cohort.probabilities.argmax(axis=1)[readings.bags]
    agrees = readings.named[np.arange(len(readings)), predicted] / readings.named.sum(axis=1)
    return groups.of(readings.bags).mean(agrees)


def _score(
    cohort: Cohort, classes: Sequence[str], ordinal: bool, lone_reader: bool, *, brief: bool = False
) -> CohortScores:
    probabilities, candidates = cohort.probabilities, cohort.candidates
    count, class_count = probabilities.shape
    groups = Groups(None) if brief else cohort.sampled_groups()
    overall: dict[str, Estimate | None] = {}
    by_class = []
    known, labels = measures.labelled(probabilities, cohort)
    if len(labels):
        assert cohort.labels is not None
        own, predicted = groups.of(cohort.labels != UNKNOWN), known.argmax(axis=1)
        overall["balanced_accuracy"] = measures.balanced_accuracy(predicted == labels, labels, own)
        overall["accuracy"] = own.mean(predicted == labels)
        if not brief:
            if ordinal or groups.codes is not None:
                first, second = (measures.as_ratings(side, class_count) for side in (predicted, labels))
                overall["kappa"] = measures.kappa(first, second, own, ordinal=ordinal)
            by_class = [
                ClassScores(label, size, *measures.areas(known[:, label], labels == label, own))
                for label, size in enumerate(np.bincount(labels).tolist())
                if size
            ]
            aurocs = [one.auroc for one in by_class if one.auroc]
            overall["mean_auroc"] = average(aurocs) if aurocs else None
            overall["mean_auprc"] = average([one.auprc for one in by_class])
    if candidates is not None and count:
        overall["candidate_likelihood"] = measures.candidate_likelihood(probabilities, candidates, groups)
        overall["candidate_rate"] = groups.mean(candidates[np.arange(count), probabilities.argmax(axis=1)])
        if not lone_reader:  # it would only repeat the accuracy
            overall["reading_rate"] = _reading_rate(cohort, groups)
    return CohortScores(
        classes,
        ordinal,
        cohort,
        None if cohort.groups is None else len(set(cohort.groups.tolist())),
        lone_reader,
        {name: estimate for name, estimate in overall.items() if estimate is not None},
        by_class,
        known,
        labels,
        probabilities,
    )
