"""Which bags each run trains and tests on: numbered splits, or folds that test every bag once."""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mipl_runtime._internal.bags import Bags, quoted
from mipl_runtime._internal.base import Indices, InputError, naming, say
from mipl_runtime._internal.diagnostics import diagnose_training_bags
from mipl_runtime._internal.sheets import PublishedSplit, ReadOptions
from mipl_training._internal.datasets import (
    Dataset,
    Sides,
    describe_sides,
    describe_units,
    open_for_training,
    screened_bags,
    split_units,
)
from mipl_training._internal.evaluation.variants import Variant
from mipl_training._internal.runs import fingerprint


class Division(NamedTuple):
    """Positions among a data set's bags."""

    training: Indices
    test: Indices


@dataclass(frozen=True, eq=False)
class Plan:
    dataset: Dataset
    divisions: Sequence[Division]
    folds: bool
    benchmark: bool = False  # so the report has the paper's figures
    protocol: str = ""  # for folds: a sentence on how they were made
    fold_names: Sequence[str] | None = None  # if a sheet gives the folds
    ordinal: bool = False  # so every method's scores follow the grades, whichever of them trains by those

    @property
    def unit(self) -> str:
        return "fold" if self.folds else "split"

    @cached_property
    def separation(self) -> str:
        return describe_sides(self.dataset.bags, self.divisions, self.dataset.unit)

    @cached_property
    def digests(self) -> list[str]:
        """For each division, a hash of all that training and testing see, but for the true labels."""
        content = fingerprint(self.dataset.bags, readings=True)
        return [digest(content, [side.tolist() for side in division]) for division in self.divisions]

    def keys(self, variant: Variant) -> list[str]:
        """What the user asked for in each run. Unlike a record's name, this outlasts an upgrade."""
        return [digest(own, self.folds, variant.name, sorted(variant.chosen.items())) for own in self.digests]


def digest(*causes: object) -> str:
    return hashlib.sha256(repr(causes).encode()).hexdigest()[:16]


def open_plan(
    name: str, read_options: ReadOptions, splits: int, folds: int | None, column: str | None, *, ordinal: bool
) -> Plan:
    """By the options of `mipl-eval`: the folds of a `column`, else so many `folds`, else so many `splits`."""
    published = None if column is None else PublishedSplit(column=column)
    dataset, sides = open_for_training(name, read_options, published, ordinal=ordinal)
    if dataset.bags.candidates is None:
        raise InputError(f"{name}: training needs `candidates` [B, k], or a sheet of them as --labels")
    for finding in diagnose_training_bags(dataset.bags):
        say(f"warning: {name}: {finding}")
    with naming(name):
        screened = screened_bags(dataset.bags, None, read_options)
    kept = np.ones(len(dataset.bags), np.bool_)
    if len(screened) < len(kept):
        kept = np.isin(dataset.bags.ids, screened.ids)
        if dataset.split_folder is not None or (sides is not None and kept.sum() != len(screened)):
            raise InputError(
                f"{name}: its splits go by position, so no bag can be left out: mend the bad bags"
            )
    dataset = replace(dataset, bags=screened)
    if sides is not None:
        plan = _plan_published(dataset, sides._replace(bags=screened, sides=sides.sides[kept]))
        return replace(plan, ordinal=ordinal)
    if folds is not None:
        return replace(plan_folds(dataset, folds), ordinal=ordinal)
    path = Path(name)
    cohort = path.exists() and (path.is_dir() or read_options.labels or dataset.bags.groups is not None)
    return plan_splits(dataset, splits, benchmark=not cohort)


def plan_splits(dataset: Dataset, count: int, *, benchmark: bool) -> Plan:
    divisions = [Division(*dataset.positions(number)) for number in range(1, count + 1)]
    return Plan(dataset, divisions, folds=False, benchmark=benchmark)


def plan_folds(dataset: Dataset, count: int) -> Plan:
    with naming(dataset.name):
        fold = draw_folds(dataset.bags, count)
    divisions = [Division(np.flatnonzero(fold != own), np.flatnonzero(fold == own)) for own in range(count)]
    _warn_of_unseen_classes(dataset, divisions)
    protocol = (
        f"The bags were drawn into {count} folds, balanced by their candidate labels. "
        "Each was predicted once, by the model that did not train on its fold."
    )
    return Plan(dataset, divisions, folds=True, protocol=protocol)


def _plan_published(dataset: Dataset, sides: Sides) -> Plan:
    names = sides.folds()
    divisions = [Division(*sides.division(name)) for name in names] or [Division(*sides.division(None))]
    _warn_of_unseen_classes(dataset, divisions)
    if not names:
        protocol = f"The training and test bags were those of {sides.source}."
        return Plan(dataset, divisions, folds=True, protocol=protocol)
    if dataset.bags.sites is None and not any(character.isdigit() for character in "".join(names)):
        dataset = replace(dataset, bags=replace(dataset.bags, sites=sides.sides))  # so each gets its results
    protocol = f"Each of the {len(names):,} values of {sides.source} was held out in turn: {quoted(names)}."
    return Plan(dataset, divisions, folds=True, protocol=protocol, fold_names=names)


def draw_folds(bags: Bags, count: int) -> Indices:
    """Each bag's fold, from 0. Each fold gets whole `split_units`, and a like share of the bags and of every class.

    A bag counts evenly towards each of its candidates, so true labels play no part. Units are placed one by
    one, those that are the largest share of something first, each to the fold that has least of what it brings.
    """
    assert bags.candidates is not None
    group = split_units(bags)
    sizes = np.bincount(group)
    if len(sizes) < count:
        raise InputError(f"has {describe_units(bags, group).rstrip(',')}, which cannot fill {count:,} folds")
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
