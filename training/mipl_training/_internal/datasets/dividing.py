"""Which bags a run trains on, tests on and calibrates on."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mipl_runtime._internal.bags import Bags, quoted
from mipl_runtime._internal.base import Indices, InputError, Texts, counted, naming, say
from mipl_runtime._internal.cli import report_skipped
from mipl_runtime._internal.diagnostics import Provenance, check_label_codes, diagnose_training_bags
from mipl_runtime._internal.io import is_sheet, read_source, read_with_sides, screen
from mipl_runtime._internal.model import screen_outliers
from mipl_runtime._internal.scores import describe_split
from mipl_runtime._internal.sheets import PublishedSplit, ReadOptions, warn_of
from mipl_training._internal.datasets.dataset import Dataset, Parts
from mipl_training._internal.datasets.opening import NAMED_SETS, open_dataset
from mipl_training._internal.datasets.splitting import check_split, describe_sides, draw_split

_SIDES = ("train", "validation", "test")


class Sides(NamedTuple):
    """A published split: train, validation and test, or folds or sites with names of their own."""

    bags: Bags
    sides: Texts  # [B]; empty for a bag that has none
    source: str

    def folds(self) -> list[str]:
        """None, for a single split."""
        names = self._names()
        return names if set(names).isdisjoint(_SIDES) else []

    def division(self, fold: str | None) -> tuple[Indices, Indices]:
        """The positions of the training and of the test bags, with this fold held out."""
        sides, names = self.sides, self._names()
        with naming(self.source):
            if fold is not None:
                tested, trained = fold, (sides != fold) & (sides != "")
            elif others := [name for name in names if name not in _SIDES]:
                raise InputError(f"has sides that are not train, validation or test: {quoted(others)}")
            else:
                tested, trained = "test" if "test" in names else "validation", sides == "train"
                unused = self.bags.ids[sides == "validation"].tolist() if tested == "test" else []
                warn_of(
                    self.source,
                    "validation bags, which are left out",
                    unused,
                    "mark them train to train on them",
                )
            if not trained.any() or tested not in names:
                raise InputError(f"leaves no bags to {'test' if trained.any() else 'train'} on")
            division = np.flatnonzero(trained), np.flatnonzero(sides == tested)
            check_split(*map(self.bags.select, division))
        return division

    def _names(self) -> list[str]:
        return sorted(
            set(self.sides) - {""}, key=lambda name: (len(name), name) if name.isdecimal() else (0, name)
        )


def divide(
    data: str,
    read_options: ReadOptions,
    *,
    split: str | None,
    split_column: str | None,
    test: Path | None,
    calibrate: float | None,
    ordinal: bool = False,
) -> tuple[Parts, str]:
    """By the options of `mipl-train`. The text names the split, for messages and the run's record."""
    if calibrate is not None and not 0 < calibrate < 1:
        raise InputError(f"--calibrate must lie between 0 and 1, such as 0.2, not {calibrate}")
    published = _published(data, read_options, split, split_column, test)
    dataset, sides = open_for_training(data, read_options, published, ordinal=ordinal)
    division: tuple[Indices, Indices] | None
    if sides is not None:
        division, split = _chosen(sides, split)
    else:
        split = split or ("1" if test is None else "all")
        division = None if split == "all" else dataset.positions(int(split))

    training, held_out, separation = dataset.bags, None, None
    if division is not None:
        training, held_out = map(dataset.bags.select, division)
        separation = describe_sides(dataset.bags, [division], dataset.unit)
    if test is not None and not published:
        held_out = _read_test(test, read_options, training, data)
        separation = describe_split([(training.groups, held_out.groups)], dataset.unit)

    with naming(data):
        training = screened_bags(training, None, read_options)
    if held_out is not None:
        with naming(test or data):
            held_out = screened_bags(held_out, training, read_options)

    calibration = None
    if calibrate is not None:
        with naming(data):
            training, calibration = map(training.select, draw_split(training, 1 - calibrate, seed=0))
    for bags in (held_out, calibration):  # a bad file should stop the run now, not once it has trained
        if bags and not read_options.skip_bad and (bad := screen(bags, {}).skipped):
            raise InputError(bad[0].reason)
    for finding in diagnose_training_bags(training):
        warnings.warn(f"{data}: {finding}", stacklevel=1)
    return Parts(training, held_out, calibration, separation), split


def screened_bags(bags: Bags, reference: Bags | None, read_options: ReadOptions) -> Bags:
    """Refuse, or with `--skip-bad` leave out, the bags with a value far beyond those of `reference` or their own.

    With no `reference` they are to be trained on, so a feature that is their label's code is refused too.
    """
    screened = screen_outliers(bags, reference, skip_bad=read_options.skip_bad)
    if reference is None:
        check_label_codes(screened)
    reported = {entry.id for entry in bags.skipped}
    report_skipped([entry for entry in screened.skipped if entry.id not in reported])
    return screened


def in_grade_order(bags: Bags, data: str) -> Bags:
    """For `--ordinal`."""
    with naming(data):
        ordered = bags.in_grade_order()
    say(f"grades, from the lowest: {' < '.join(name[:80] for name in ordered.class_names())}")
    return ordered


def _published(
    data: str, read_options: ReadOptions, split: str | None, column: str | None, test: Path | None
) -> PublishedSplit | None:
    ways = {"--split-column": PublishedSplit(column=column)} if column else {}
    if split and split != "all" and not (split.isdecimal() and int(split) > 0):
        if not Path(split).suffix:
            raise InputError(f"--split must be a number from 1, or all, or a sheet, not {split!r}")
        ways["--split"] = PublishedSplit(sheet=Path(split))
    if test is not None and (ways or is_sheet(test, read_options, Path(data))):
        ways["--test"] = PublishedSplit(sheet=test, is_test=True)
    if not ways:
        return None
    options = [*ways, "--split all"] if split == "all" and "--test" not in ways else list(ways)
    if options[1:]:
        raise InputError(f"{options[0]} and {options[1]} each say which bags are held out: give one")
    return ways[options[0]]


def open_for_training(
    data: str, read_options: ReadOptions, split: PublishedSplit | None, *, ordinal: bool
) -> tuple[Dataset, Sides | None]:
    """It says what was skipped and how the sheets were read. With a published `split` come the bags' sides."""
    if split is None:
        dataset = open_dataset(data, read_options)
    elif data in NAMED_SETS:
        raise InputError(
            f"{data}: is a named data set, with splits of its own: a published split needs a path"
        )
    else:
        bags, given = read_with_sides(Path(data), read_options, split)
        dataset = Dataset(data, bags)
    report_skipped(dataset.bags.skipped)
    for schema in dataset.bags.schemas:
        say(str(schema))
    if ordinal:
        dataset = replace(dataset, bags=in_grade_order(dataset.bags, data))
    if split is None:
        return dataset, None
    source, sides = str(split.sheet or f"column {split.column!r}"), np.array(given, object)
    warn_of(source, "bags that are left out, since they have no side", bags.ids[sides == ""].tolist())
    return dataset, Sides(dataset.bags, sides, source)


def _chosen(sides: Sides, split: str | None) -> tuple[tuple[Indices, Indices], str]:
    number = int(split) if split and split.isdecimal() else None
    folds = sides.folds()
    with naming(sides.source):
        if number is not None and not folds:
            raise InputError(f"is a single split, so --split {number} does not apply")
        if number is not None and number > len(folds):
            raise InputError(f"has {counted(len(folds), 'fold')}, so there is no split {number}")
    if not folds:
        return sides.division(None), f"by {sides.source}"
    fold = folds[(number or 1) - 1]
    return sides.division(fold), f"{fold!r} of {sides.source} held out"


def _read_test(test: Path, read_options: ReadOptions, training: Bags, data: str) -> Bags:
    bags = read_source(test, read_options)
    report_skipped(bags.skipped)
    with naming(test):
        bags = Provenance.of(training).adapt(bags)
        if bags.width != training.width:
            raise InputError(
                f"instances have {bags.width} features, but those of {data} have {training.width}"
            )
        bags = bags.with_classes(training.class_names())
        check_split(training, bags)
    return bags
