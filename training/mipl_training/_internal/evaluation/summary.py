"""From the records of single splits to what is reported: means, deviations and paired tests."""

import csv
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
from scipy import stats

from mipl_training._internal.datasets import Dataset
from mipl_training._internal.evaluation.variants import Variant
from mipl_training._internal.runs import SCORE_NAMES

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Spread:
    mean: float
    std: float  # of the population, as the MIPL papers report it

    def __format__(self, digits: str) -> str:
        return f"{self.mean:{digits}} ± {self.std:{digits}}"


@dataclass(frozen=True)
class MethodResult:
    name: str
    method: str
    position: int  # among the command's methods, of which a data set lacks those that failed on it
    scores: dict[str, Spread | None]  # SCORE_NAMES and "seconds"
    p_value: float | None  # of the paired t-test of accuracy against the first method
    published: Spread | None
    splits: list[dict[str, Any]]

    def total(self, name: str) -> np.ndarray[Any, Any]:
        """A table of counts, summed over the splits."""
        return np.asarray([record[name] for record in self.splits]).sum(axis=0)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class DatasetResult:
    data: str
    official: bool
    bags: int
    classes: tuple[str, ...]
    false_labels: float  # r, the mean
    methods: list[MethodResult]

    @property
    def labelled(self) -> bool:
        return self.methods[0].scores["accuracy"] is not None


def summarise(
    dataset: Dataset, variants: list[Variant], records: dict[str, list[dict[str, Any]]]
) -> DatasetResult:
    def column(variant: Variant, name: str) -> list[Any]:
        return [record[name] for record in records[variant.name]]

    finished = [variant for variant in variants if variant.name in records]
    methods = [
        MethodResult(
            variant.name,
            variant.method,
            variants.index(variant),
            {name: _spread(column(variant, name)) for name in (*SCORE_NAMES, "seconds")},
            None
            if variant is finished[0]
            else paired_p_value(column(variant, "accuracy"), column(finished[0], "accuracy")),
            _published(dataset.name, variant.name) if dataset.official else None,
            records[variant.name],
        )
        for variant in finished
    ]
    bags = dataset.bags
    assert bags.candidates is not None
    false_labels = float(bags.candidates.sum() / len(bags) - 1)
    return DatasetResult(dataset.name, dataset.official, len(bags), bags.class_names(), false_labels, methods)


def paired_p_value(first: list[float | None], second: list[float | None]) -> float | None:
    """Two-sided. None with one split, with no true labels, or with no spread to test a difference against."""
    if len(first) < 2 or None in first:
        return None
    differences = np.array(first, float) - np.array(second, float)
    if np.ptp(differences) < 1e-12:  # accuracies are counts, so a few splits can agree by chance
        return 1.0 if abs(differences[0]) < 1e-12 else None
    return float(stats.ttest_1samp(differences, 0).pvalue)


def _spread(values: list[Any]) -> Spread | None:
    return None if None in values else Spread(float(np.mean(values)), float(np.std(values)))


def _published(data: str, name: str) -> Spread | None:
    """Of the method as published: a variant with settings of its own has no such figure."""
    lines = files(__package__).joinpath("published.csv").read_text().splitlines()
    method = "promipl-paper" if name == "promipl" else name
    for row in csv.DictReader(line for line in lines if not line.startswith("#")):
        if row["method"] == method and row[data]:
            return Spread(*map(float, row[data].split()))
    return None
