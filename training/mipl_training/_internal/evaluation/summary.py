"""From the records of single splits or folds to what is reported: means, deviations and paired tests."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from mipl_runtime._internal.base import counted, printable
from mipl_runtime._internal.scores import SCORE_NAMES, has_lone_reader
from mipl_training._internal.evaluation.plan import Plan
from mipl_training._internal.evaluation.variants import Variant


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
    p_value: float | None  # of the paired t-test of accuracy against the first method, as the papers make it
    corrected_p_value: float | None  # the same, allowing for the bags that splits share
    published: Spread | None
    splits: list[dict[str, Any]]

    def total(self, name: str) -> NDArray[Any]:
        """A table of counts, summed over the splits."""
        counts: NDArray[Any] = np.sum([record[name] for record in self.splits], axis=0)
        return counts


@dataclass(frozen=True)
class DatasetResult:
    data: str
    official: bool
    bags: int
    classes: tuple[str, ...]
    false_labels: float  # r, the mean
    kept_apart: str  # `Plan.separation`, under its key in results.json
    benchmark: bool
    lone_reader: bool
    methods: list[MethodResult]

    @property
    def labelled(self) -> bool:
        return self.methods[0].scores["accuracy"] is not None

    def remarks(self) -> list[str]:
        """On runs whose scores say nothing of their method."""
        failed = {
            method.name: sum(bool(run.get("learned_nothing")) for run in method.splits)
            for method in self.methods
        }
        return [
            f"In {count} of {counted(len(self.methods[0].splits), 'run')}, {printable(name)} predicted its "
            "validation bags no better than the class shares do. Either it learned nothing, or they were too few "
            "to tell."
            for name, count in failed.items()
            if count
        ]


def summarise(
    plan: Plan, variants: Sequence[Variant], records: Mapping[str, list[dict[str, Any]]]
) -> DatasetResult:
    """`records` lacks the variants that failed."""

    def column(variant: Variant, name: str) -> list[Any]:
        return [record[name] for record in records[variant.name]]

    dataset, bags = plan.dataset, plan.dataset.bags
    finished = [variant for variant in variants if variant.name in records]
    overlap = float(np.mean([len(test) / len(training) for training, test in plan.divisions]))
    methods = []
    for variant in finished:
        scores = {name: _spread(column(variant, name)) for name in (*SCORE_NAMES, "seconds")}
        p_value = corrected = None
        if variant is not finished[0]:
            accuracies = column(variant, "accuracy"), column(finished[0], "accuracy")
            p_value, corrected = paired_p_value(*accuracies), paired_p_value(*accuracies, overlap)
        published = _published(dataset.name, variant.name) if dataset.official and not plan.folds else None
        position, own = variants.index(variant), records[variant.name]
        methods.append(
            MethodResult(variant.name, variant.method, position, scores, p_value, corrected, published, own)
        )
    assert bags.candidates is not None
    return DatasetResult(
        data=dataset.name,
        official=dataset.official,
        bags=len(bags),
        classes=bags.class_names(),
        false_labels=float(bags.candidates.sum() / len(bags) - 1),
        kept_apart=plan.separation,
        benchmark=plan.benchmark,
        lone_reader=has_lone_reader(bags, bags.readings),
        methods=methods,
    )


def paired_p_value(
    first: list[float | None], second: list[float | None], overlap: float = 0.0
) -> float | None:
    """Two-sided. None with one split, with no true labels, or with no spread to test a difference against.

    `overlap` is the test bags for each training bag. It widens the variance as Nadeau and Bengio do (2003).
    """
    if len(first) < 2 or None in first or None in second:
        return None
    differences = np.array(first, float) - np.array(second, float)
    if np.ptp(differences) < 1e-12:  # accuracies are counts, so a few splits can agree by chance
        return 1.0 if abs(differences[0]) < 1e-12 else None
    statistic = stats.ttest_1samp(differences, 0).statistic / np.sqrt(1 + len(first) * overlap)
    return float(2 * stats.t.sf(abs(statistic), len(first) - 1))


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
