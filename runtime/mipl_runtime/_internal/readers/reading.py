"""Files in, checked `Bags` out. Every command reads through here."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mipl_runtime._internal.bags import FEATURE_SUFFIXES, Bags, check_each_bag, naming_bags
from mipl_runtime._internal.base import InputError, StrPath, naming, open_input
from mipl_runtime._internal.readers.folder import check_distinct, find_feature_files, read_feature_files
from mipl_runtime._internal.readers.mat import read_mat
from mipl_runtime._internal.readers.npz import read_npz
from mipl_runtime._internal.readers.options import Reading
from mipl_runtime._internal.readers.screening import Found, Problems, screen

BAG_FILES = (".npz", ".mat")

_TABLES = (".csv", ".tsv", ".txt", ".gz", ".parquet")


def read_bags(
    path: StrPath,
    *,
    labels: StrPath | None = None,
    bag_column: str | None = None,
    label_column: str | None = None,
    exclude: Sequence[str] = (),
    classes: Sequence[str] | None = None,
    skip_bad: bool = False,
) -> Bags:
    """Read a bag file (.npz, .mat), a folder of per-bag feature files, or a table with a row for each instance.

    `labels` is a sheet of candidates by id; bags that it does not list are left out. With a model's `classes`
    they are kept, with every class a candidate, and all candidates and labels follow that order. The column
    options are for a table. With `skip_bad`, bags that cannot be used go into `skipped` instead of raising.
    """
    reading = Reading(
        labels=[] if labels is None else [Path(labels)],
        bag_column=bag_column,
        label_column=[label_column] if label_column else [],
        exclude=exclude,
        skip_bad=skip_bad,
    )
    return read_source(Path(path), reading, classes)


def read_source(path: Path, reading: Reading, classes: Sequence[str] | None = None) -> Bags:
    """As `read_bags`."""
    found = find_bags(str(path), [path], reading, classes)
    return accept_bags(str(path), *found, classes=classes, skip_bad=reading.skip_bad)


def find_bags(name: str, paths: Sequence[Path], reading: Reading, classes: Sequence[str] | None) -> Found:
    """The first half of `read_bags`, which reads only the headers of feature files. Several `paths` are such."""
    path = paths[0]
    if reading.given("labels", "bag_column", "label_column", "exclude", "skip_bad") or any(
        many[1:] for many in (reading.labels, reading.label_column)
    ):
        raise InputError("only one --labels, --bag-column, --label-column and --exclude are read")
    labels, label_column = next(iter(reading.labels), None), next(iter(reading.label_column), None)
    bag_column, exclude, skip_bad = reading.bag_column, reading.exclude, reading.skip_bad
    if path.suffix.lower() in _TABLES and not path.is_dir():
        from mipl_runtime._internal.readers.long_table import read_long_table

        bags, problems = read_long_table(path, bag_column, label_column, exclude, classes)
    elif bag_column or label_column or exclude:
        raise InputError(f"{name}: is not a table, so it has no columns to name")
    else:
        bags, problems = _read_arrays(name, paths)

    if labels is not None:
        from mipl_runtime._internal.readers.sheet import apply_sheet

        bags = apply_sheet(bags, Path(labels), classes)
    if problems and not skip_bad and (bad := [bag for bag in bags.ids.tolist() if bag in problems]):
        raise InputError(f"{name}: bag {bad[0]!r} {problems[bad[0]]}")
    return bags, problems


def accept_bags(
    name: str, bags: Bags, problems: Problems, *, classes: Sequence[str] | None, skip_bad: bool
) -> Bags:
    """The second half, for all that was found or any part of it: each bag is checked."""
    with naming(name):
        if skip_bad:
            bags = screen(bags, problems)
        else:
            with naming_bags(bags.ids):
                check_each_bag(bags)
        if bags.labels is not None and np.all(bags.labels < 0):
            bags = replace(bags, labels=None)
        return bags if classes is None else bags.with_classes(classes)


def _read_arrays(name: str, paths: Sequence[Path]) -> Found:
    path, suffix = paths[0], paths[0].suffix.lower()
    if path.is_dir():
        with naming(name):
            return read_feature_files(find_feature_files(path))
    with open_input(path) as file, naming(name):
        if suffix in FEATURE_SUFFIXES:
            return read_feature_files(check_distinct(paths))
        if suffix not in BAG_FILES:
            raise InputError(
                "bags are read from .npz, .mat, .csv and .parquet files, and .h5, .npy and .pt files or folders"
            )
        return read_npz(file) if suffix == ".npz" else read_mat(file)
