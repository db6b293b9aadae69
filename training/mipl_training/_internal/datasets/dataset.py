"""A collection of bags, and its numbered divisions into training and test bags."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import Indices, InputError, as_integers, naming, open_file
from mipl_runtime._internal.io import read_variables
from mipl_training._internal.datasets.splitting import draw_split

_TRAINING_SHARE = 0.7
_INDEX_NAMES = ["trainIndex", "testIndex"]


def data_folder() -> Path:
    return Path(os.environ.get("MIPL_DATA") or "data")


def split_folder(path: Path) -> Path | None:
    """The official layout keeps `index/index1.mat` and so on beside the bags."""
    folder = path.parent / "index"
    return folder if path.suffix.lower() == ".mat" and folder.is_dir() else None


class Parts(NamedTuple):
    """The bags of one run, by what they are for."""

    training: Bags
    test: Bags | None
    calibration: Bags | None
    separation: str | None = None  # what the test bags share with the training bags, as a sentence

    def map(self, change: Callable[[Bags], Bags]) -> "Parts":
        test, calibration = (None if bags is None else change(bags) for bags in (self.test, self.calibration))
        return Parts(change(self.training), test, calibration, self.separation)


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str  # as the user gave it
    bags: Bags
    split_folder: Path | None = None
    official: bool = False  # the published benchmark, so that published figures compare with ours
    unit: str = "patient"  # what a group of its bags is

    def split(self, number: int) -> tuple[Bags, Bags]:
        training, test = self.positions(number)
        return self.bags.select(training), self.bags.select(test)

    def positions(self, number: int) -> tuple[Indices, Indices]:
        """Training and test bags: from the split file, else a 70/30 draw that depends on `number` alone."""
        if self.split_folder is not None:
            return _read_split(self.split_folder / f"index{number}.mat", len(self.bags))
        with naming(self.name):
            return draw_split(self.bags, _TRAINING_SHARE, number)


def _read_split(path: Path, bag_count: int) -> tuple[Indices, Indices]:
    open_file(path).close()
    with naming(path):
        variables = read_variables(path, _INDEX_NAMES)
        if missing := [name for name in _INDEX_NAMES if np.size(variables.get(name, [])) == 0]:
            raise InputError(f"has no {missing[0]}")
        training, test = (as_integers(np.ravel(variables[name]), name, "[n]") for name in _INDEX_NAMES)
        named = np.concatenate([training, test])
        if (outside := named[(named < 1) | (named > bag_count)]).size:
            raise InputError(f"names bag {outside[0]}, but the bags run from 1 to {bag_count}")
        if (shared := np.intersect1d(training, test)).size:
            raise InputError(f"puts bag {shared[0]} among both the training and the test bags")
    if unused := bag_count - len(np.unique(named)):
        warnings.warn(f"{path} leaves out {unused} of the {bag_count} bags", stacklevel=1)
    return training - 1, test - 1
