"""The data sets of the MIPL papers, from their authors' archives."""

import warnings
from pathlib import Path
from typing import NamedTuple

from mipl_runtime.errors import InputError
from mipl_runtime.readers import read_bags
from mipl_training.datasets.dataset import Dataset, data_folder, split_folder
from mipl_training.datasets.download import fetch_archive, unpack

_BASE_ADDRESS = "https://palm.seu.edu.cn/zhangml/files/"


class Shape(NamedTuple):
    bags: int
    instances: int
    features: int
    classes: int


class OfficialSet(NamedTuple):
    archive: str  # without ".zip"
    pattern: str  # of the bag file's name
    shape: Shape  # from Table I of the paper; the archives have no published checksum


def _crc(generator: str, instances: int, features: int) -> OfficialSet:
    return OfficialSet(f"CRC-MIPL-{generator}", f"CRC*{generator}.mat", Shape(7000, instances, features, 7))


def _benchmark(name: str, shape: Shape) -> dict[str, OfficialSet]:
    return {
        f"{name.lower()}-r{r}": OfficialSet(f"{name}_MIPL", f"{name}_*r{r}.mat", shape) for r in (1, 2, 3)
    }


SETS = {
    "crc-row": _crc("Row", 56000, 9),
    "crc-sbn": _crc("SBN", 63000, 15),
    "crc-kmeans": _crc("KMeansSeg", 30178, 6),
    "crc-sift": _crc("SIFT", 175000, 128),
    **_benchmark("MNIST", Shape(500, 20664, 784, 5)),
    **_benchmark("FMNIST", Shape(500, 20810, 784, 5)),
    **_benchmark("Birdsong", Shape(1300, 48425, 38, 13)),
    **_benchmark("SIVAL", Shape(1500, 47414, 30, 25)),
}


def find_unpacked(name: str) -> Path | None:
    """By search, since the archives' inner folders vary. Hidden folders hold half-unpacked archives."""
    root = data_folder()
    matches = [*root.glob(SETS[name].pattern), *root.glob(f"[!.]*/**/{SETS[name].pattern}")]
    return min(matches, default=None)


def open_official(name: str) -> Dataset:
    entry = SETS[name]
    path = find_unpacked(name)
    if path is None:
        folder = unpack(fetch_archive(_BASE_ADDRESS, f"{entry.archive}.zip"))
        # A lone bag file in the set's own archive is the set, whatever it is called.
        others = [file for file in folder.rglob("[!.]*.mat") if not file.name.startswith("index")]
        path = find_unpacked(name) or (others[0] if len(others) == 1 and name.startswith("crc") else None)
        if path is None:
            raise InputError(
                f"{folder}: holds no file like {entry.pattern}: give the bag file's path instead"
            )
    bags = read_bags(path)
    shape = Shape(len(bags), len(bags.instances), bags.width, len(bags.class_names()))
    if shape != entry.shape:
        found, expected = (
            "{} bags, {} instances, {} features and {} classes".format(*one) for one in (shape, entry.shape)
        )
        warnings.warn(f"{path} is not the official {name}: it has {found}, not {expected}", stacklevel=1)
    splits = split_folder(path)
    return Dataset(name, bags, splits, official=shape == entry.shape and splits is not None)
