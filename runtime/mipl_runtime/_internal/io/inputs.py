"""Files in, checked `Bags` out. Every command reads through here."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from mipl_runtime._internal import diagnostics, sheets  # these load each name on first use
from mipl_runtime._internal.bags import Bags, ModelClasses, check_each_bag, naming_bags
from mipl_runtime._internal.base import InputError, StrPath, naming
from mipl_runtime._internal.io.folder import read_feature_files
from mipl_runtime._internal.io.mat import read_mat
from mipl_runtime._internal.io.npz import read_npz
from mipl_runtime._internal.io.opening import TABLES, Input, Kind, open_input
from mipl_runtime._internal.io.screening import Found, Problems, screen
from mipl_runtime._internal.sheets import PublishedSplit, ReadOptions, Sheet


def read_bags(
    path: StrPath,
    *,
    labels: StrPath | Sequence[StrPath] | None = None,
    bag_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    classes: Sequence[str] | None = None,
    skip_bad: bool = False,
    id_column: str | None = None,
    truth_column: str | None = None,
    group_column: str | None = None,
    class_map: StrPath | None = None,
    bag_by: str | None = None,
    reader_column: str | None = None,
    site_column: str | None = None,
    alias: Sequence[str] = (),
) -> Bags:
    """Read a bag file (.npz, .mat), a folder of per-bag feature files, or a table with a row for each instance.

    `labels` is a sheet of candidates by id, or several to be joined; bags that they do not list are left out.
    With a model's `classes` those are kept, with every class a candidate, and all candidates and labels follow
    that order. With `skip_bad`, bags that cannot be used go into `skipped` instead of raising. The other
    keywords are the commands' options of the same names.
    """
    keywords = {name: given for name, given in locals().items() if name not in ("path", "classes")}
    for name in ("labels", "label_column", "exclude", "alias"):
        given = keywords[name]
        keywords[name] = list(filter(None, [given] if isinstance(given, str | os.PathLike) else given or ()))
    keywords |= {"labels": list(map(Path, keywords["labels"])), "class_map": class_map and Path(class_map)}
    return read_source(Path(path), ReadOptions(**keywords), classes)


def read_source(path: Path, options: ReadOptions, classes: Sequence[str] | None = None) -> Bags:
    """As `read_bags`."""
    found, _ = find_bags(open_input(path, options), options, classes)
    return accept_bags(str(path), *found, classes=classes, skip_bad=options.skip_bad)


def read_with_sides(path: Path, options: ReadOptions, split: PublishedSplit) -> tuple[Bags, list[str]]:
    """As `read_bags`, with each bag's side: train, validation, test, a fold's name, or nothing."""
    found, said = find_bags(open_input(path, options), options, None, split)
    bags = accept_bags(str(path), *found, classes=None, skip_bad=options.skip_bad)
    return bags, sheets.sides_of(bags, said)


def is_sheet(path: Path, options: ReadOptions, data: Path) -> bool:
    """Whether a second file that is given beside `data` lists some of its bags, or holds bags of its own."""
    suffix = sheets.file_and_worksheet(path)[0].suffix.lower()
    if suffix not in TABLES or path.is_dir() or not options.bag_column:
        return suffix in (*sheets.WORKBOOKS, *TABLES) and not path.is_dir()
    table = next(iter(open_input(data, options).files.values()))
    return sheets.lacks_features(path, table, options.bag_column)


def find_bags(
    source: Input, options: ReadOptions, classes: Sequence[str] | None, split: PublishedSplit | None = None
) -> tuple[Found, list[Sheet]]:
    """The first half of `read_bags`, which reads only the headers of feature files."""
    if source.kind is Kind.TABLES:
        from mipl_runtime._internal.io.long_table import read_tables

        (bags, problems), said = read_tables(source.name, source.files, options, classes, split)
    else:
        with naming(source.name):
            options.check_has_sheet(split)
            bags, problems = _read_arrays(source)
            if options.exclude and (columns := bags.columns):  # a bag file that was made from a table
                excluded = {sheets.require_column(columns, name) for name in options.exclude}
                bags = bags.with_columns([name for name in columns if name not in excluded])
            else:
                bags = bags.without_columns(options.exclude)
        said = []
        if options.labels or (split and split.sheet):
            said.append(sheets.read_sheet(options, bags.ids.tolist(), classes, split=split, own=bags))

    with nullcontext() if said else naming(source.name):  # a sheet's errors name the sheet
        bags = sheets.label_bags(bags, said, options.bag_by)
    with naming(source.name):
        for slide in (bags.slides or bags).ids.tolist() if problems and not options.skip_bad else ():
            if slide in problems:
                raise InputError(f"bag {slide!r} {problems[slide]}")
        if options.alias:
            bags = diagnostics.with_aliases(bags, options.alias)
        if isinstance(classes, ModelClasses):  # first, since the columns that it drops need not pass checks
            bags = classes.adapt(bags)
        if source.kind is Kind.TABLES and classes is None:  # a model takes the columns that it was trained on
            diagnostics.check_table_features(bags)
    return (bags, problems), said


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


def _read_arrays(source: Input) -> Found:
    paths = list(source.files.values())
    if source.kind is Kind.FEATURE_FILES:
        return read_feature_files(paths, ids=list(source.files))
    if source.kind is Kind.IMAGES:
        raise InputError(
            "holds images: make bags of them with `mipl-data build`, or of slides with `mipl-data extract`"
        )
    if source.folder:
        raise InputError(
            f"holds {len(paths):,} bag files, such as {paths[0].name}: name one, or if each is one bag, "
            "save its array as `features`"
        )
    try:
        return read_npz(paths[0]) if paths[0].suffix.lower() == ".npz" else read_mat(paths[0])
    except MemoryError:
        raise InputError("its arrays do not fit in memory") from None
