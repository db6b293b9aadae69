"""How well the readers agree with each other, and the model with them."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from mipl_runtime._internal.bags import UNKNOWN, Readings
from mipl_runtime._internal.base import Doubles, Indices
from mipl_runtime._internal.scores.cohort import Cohort, CohortScores
from mipl_runtime._internal.scores.intervals import Estimate
from mipl_runtime._internal.scores.measures import as_ratings, kappa

MOST_PAIRED = 8  # readers

_MOST_VALUES = 1 << 24  # readings times classes


class ReaderScores(NamedTuple):
    """Kappas with one reader. The first two are of the same bags: those that another read too, if there are any."""

    name: str
    readings: int
    model: Estimate | None
    others: Estimate | None
    truth: Estimate | None
    offset: Estimate | None  # for grades: by how many the reader's lie above the others', on average

    @property
    def difference(self) -> Estimate | None:
        return self.model - self.others if self.model and self.others else None

    def as_json(self) -> dict[str, Any]:
        kappas = {
            "model": self.model,
            "others": self.others,
            "truth": self.truth,
            "difference": self.difference,
        }
        estimates = {f"kappa_{name}": one for name, one in kappas.items()} | {"grade_offset": self.offset}
        return {"readings": self.readings} | {name: one and one.as_json() for name, one in estimates.items()}


class Agreement(NamedTuple):
    readers: list[ReaderScores]
    pooled: ReaderScores  # of all the readings; `others` is Fleiss's kappa if everyone read every bag
    pairs: dict[tuple[str, str], Estimate]  # if there are few readers

    def as_json(self) -> dict[str, Any]:
        return {
            "all_readers": self.pooled.as_json(),
            "by_reader": {reader.name: reader.as_json() for reader in self.readers},
            "pairs": [{"readers": pair, "kappa": one.as_json()} for pair, one in self.pairs.items()],
        }


def shared_out(readings: Readings) -> Doubles:
    """[V, k]: a hedge counts evenly towards each class that it names."""
    ratings: Doubles = readings.named / readings.named.sum(axis=1, keepdims=True)
    return ratings


def count_votes(readings: Readings, bag_count: int) -> Doubles:
    """[B, k]."""
    votes = np.zeros((bag_count, readings.named.shape[1]))
    np.add.at(votes, readings.bags, shared_out(readings))
    return votes


def majority(cohort: Cohort) -> Indices:
    """[B]: the class with most votes, or else the only candidate. It is `UNKNOWN` where classes tie."""
    count = len(cohort.probabilities)
    if cohort.candidates is None:
        return np.full(count, UNKNOWN)
    votes = cohort.candidates.astype(np.float64)
    if (readings := cohort.readings) is not None:
        votes[readings.bags] = count_votes(readings, count)[readings.bags]
    leading = np.isclose(votes, votes.max(axis=1, keepdims=True))
    return np.where(leading.sum(axis=1) == 1, votes.argmax(axis=1), UNKNOWN)


def rows_by_reader(readings: Readings) -> dict[str, Indices]:
    """Each reader's rows of `readings`, in the order of the bags. Those who read nothing are left out."""
    order = np.argsort(readings.readers, kind="stable")
    readers, starts = np.unique(readings.readers[order], return_index=True)
    return dict(zip(readings.names[readers].tolist(), np.split(order, starts[1:]), strict=True))


def score_readers(scores: CohortScores) -> Agreement | None:
    """None unless it is known who said what."""
    cohort, ordinal = scores.cohort, scores.ordinal
    if (readings := cohort.readings) is None or not 0 < readings.named.size <= _MOST_VALUES:
        return None
    count, class_count = cohort.probabilities.shape
    bags, said = readings.bags, shared_out(readings)
    groups = cohort.sampled_groups().of(bags)
    peers = np.bincount(bags)[bags] - 1
    others = (count_votes(readings, count)[bags] - said) / np.maximum(peers, 1)[:, None]
    model = as_ratings(cohort.probabilities.argmax(axis=1)[bags], class_count)
    labels = (
        np.full(len(bags), UNKNOWN) if cohort.labels is None or scores.lone_reader else cohort.labels[bags]
    )

    def against(ratings: Doubles, rows: Indices) -> Estimate | None:
        return kappa(said[rows], ratings, groups.of(rows), ordinal=ordinal) if len(rows) else None

    def score(name: str, rows: Indices) -> ReaderScores:
        shared, known = rows[peers[rows] > 0], rows[labels[rows] != UNKNOWN]
        compared = shared if len(shared) else rows
        truth = against(as_ratings(labels[known], class_count), known)
        offset = None
        if ordinal and len(shared) > 0 and len(rows) < len(bags):  # all the readers together have none
            gaps = (said[shared] - others[shared]) @ np.arange(class_count)
            offset = groups.of(shared).mean(gaps, span=(1 - class_count, class_count - 1))
        kappas = against(model[compared], compared), against(others[shared], shared), truth
        return ReaderScores(name, len(rows), *kappas, offset)

    own, pairs = rows_by_reader(readings), {}
    for first, second in combinations(own, 2) if len(own) <= MOST_PAIRED else ():
        _, in_first, in_second = np.intersect1d(bags[own[first]], bags[own[second]], return_indices=True)
        if pair := against(said[own[second][in_second]], own[first][in_first]):
            pairs[first, second] = pair
    readers = [score(name, rows) for name, rows in own.items()]
    return Agreement(readers, score("all readers", np.arange(len(bags))), pairs)
