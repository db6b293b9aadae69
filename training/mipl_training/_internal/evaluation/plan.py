"""Which bags each run trains and tests on: numbered splits, or folds that test every bag once."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import Indices, InputError, naming
from mipl_runtime._internal.scores import kept_apart
from mipl_training._internal.datasets import Dataset


class Division(NamedTuple):
    """Positions among a data set's bags."""

    training: Indices
    test: Indices


@dataclass(frozen=True, eq=False)
class Plan:
    dataset: Dataset
    divisions: Sequence[Division]
    folds: bool
    benchmark: bool  # so the report has the paper's figures

    @property
    def unit(self) -> str:
        return "fold" if self.folds else "split"

    def separation(self) -> str:
        groups = self.dataset.bags.groups
        if groups is None:
            return kept_apart([(None, None)])
        return kept_apart((groups[training], groups[test]) for training, test in self.divisions)


def plan_splits(dataset: Dataset, count: int, *, benchmark: bool) -> Plan:
    divisions = [Division(*dataset.positions(number)) for number in range(1, count + 1)]
    return Plan(dataset, divisions, folds=False, benchmark=benchmark)


def plan_folds(dataset: Dataset, count: int) -> Plan:
    with naming(dataset.name):
        fold = draw_folds(dataset.bags, count)
    divisions = [Division(np.flatnonzero(fold != own), np.flatnonzero(fold == own)) for own in range(count)]
    _warn_of_unseen_classes(dataset, divisions)
    return Plan(dataset, divisions, folds=True, benchmark=False)


def draw_folds(bags: Bags, count: int) -> Indices:
    """Each bag's fold, from 0. Groups stay whole, and each fold gets a like share of the bags and of every class.

    A bag counts evenly towards each of its candidates, so true labels play no part. Groups are dealt out one by
    one, those that are the largest share of something first, each to the fold that has least of what it brings.
    """
    assert bags.candidates is not None
    group = np.arange(len(bags)) if bags.groups is None else np.unique(bags.groups, return_inverse=True)[1]
    sizes = np.bincount(group)
    if len(sizes) < count:
        kind = "bags" if bags.groups is None else "groups"
        raise InputError(f"has {len(sizes):,} {kind}, which cannot fill {count:,} folds")
    shares = np.zeros((len(sizes), bags.candidates.shape[1] + 1))
    np.add.at(shares[:, :-1], group, bags.candidates / bags.candidates.sum(axis=1, keepdims=True))
    shares[:, -1] = sizes
    shares /= np.maximum(shares.sum(axis=0), np.finfo(float).tiny)

    shuffled = np.random.default_rng(0).permutation(len(sizes))
    held, fold = np.zeros((count, shares.shape[1])), np.empty(len(sizes), np.int64)
    for one in shuffled[np.argsort(-shares.max(axis=1)[shuffled], kind="stable")]:
        fold[one] = (held * shares[one]).sum(axis=1).argmin()  # the least growth in the sum of squared shares
        held[fold[one]] += shares[one]
    return fold[group]


def _warn_of_unseen_classes(dataset: Dataset, divisions: Sequence[Division]) -> None:
    candidates, classes = dataset.bags.candidates, dataset.bags.class_names()
    assert candidates is not None
    for number, (training, test) in enumerate(divisions, 1):
        unseen = np.flatnonzero(candidates[test].any(axis=0) & ~candidates[training].any(axis=0))
        if unseen.size:
            warnings.warn(
                f"{dataset.name}: only the test bags of fold {number} have the candidate {classes[unseen[0]]!r}, "
                "so that fold's model cannot learn it",
                stacklevel=1,
            )
