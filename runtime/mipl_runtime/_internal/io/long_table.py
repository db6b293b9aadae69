"""Bags from tables with a row for each instance: one for a cohort, that one in shards, or one for each bag."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mipl_runtime._internal import sheets
from mipl_runtime._internal.bags import Bags, SheetSchema, assemble, fold, plain, quoted, steady_columns
from mipl_runtime._internal.base import InputError, naming, offsets_from_sizes
from mipl_runtime._internal.io.screening import Found, Problems, reason
from mipl_runtime._internal.io.table_file import ShardError, TablePart, read_table_part
from mipl_runtime._internal.sheets import PublishedSplit, ReadOptions, Sheet, SheetRows

_SHARD = re.compile(r"(part[-.]|shard[-_]?|.*\d-of-)\d.*")  # as Spark, Dask and Hugging Face name them


def read_tables(
    name: str,
    files: Mapping[str, Path],
    options: ReadOptions,
    classes: Sequence[str] | None,
    split: PublishedSplit | None,
) -> tuple[Found, list[Sheet]]:
    """The bags, and what the tables and then any sheets say of them. With no `bag_column`, `files` are bags by id."""
    given = options.named_columns(split)
    with naming(name):
        bags, problems, rows, first = _read_parts(files, options, given.columns())
        spellings = first.spellings
        if not options.labels and (absent := [column for column, found in spellings.items() if not found]):
            raise InputError(f"has no column named {absent[0]}")
        if not options.labels and options.id_column and not (split and split.sheet):
            raise InputError("--id-column goes with --labels: a table's bags are named by --bag-column")
    ids, said = bags.ids.tolist(), []
    own = [*filter(spellings.get, spellings), *filter(sheets.gives_labels, rows.columns)]
    if options.labels or (split and split.sheet):
        said.append(sheets.read_sheet(options, ids, classes, split=split, elsewhere=own))

    given = replace(given.renamed(spellings), sheet=name, id=None)
    labels = {*filter(sheets.gives_labels, rows.columns), *given.labels, given.truth}
    cells = {cell for column, texts in rows.columns.items() if column in labels for cell in texts}
    known = {part for cell in cells for part in cell.replace("|", ";").split(";")}
    known |= {*(classes or ()), *(named for sheet in said for named in sheet.classes())}
    known |= set(sheets.read_class_map(options.class_map).meanings if options.class_map else ())
    bags, flags = _without_flags(bags, set(map(fold, known)) - {""})
    if not any(sheet.gives_candidates for sheet in said):
        rows.columns |= {column: [ticks[bag] for bag in rows.bags] for column, ticks in flags.items()}
    schema = SheetSchema(name, first.about.header_row, first.key or None)
    rows.sheets = [(schema, {column: column for column in rows.columns})]
    if rows.columns.keys() - {first.key} or given.columns():
        said.insert(0, sheets.interpret(rows, given, ids, options, classes))
    elif first.key:
        bags = replace(bags, schemas=(schema,))
    return (bags, problems), said


def _read_parts(
    files: Mapping[str, Path], options: ReadOptions, named: Sequence[str]
) -> tuple[Bags, Problems, SheetRows, TablePart]:
    parts: list[TablePart] = []
    problems: Problems = {}
    for bag, path in files.items():
        try:
            parts.append(read_table_part(path, options.bag_column, named, options.exclude, bag))
        except InputError as error:
            problems[bag] = f"in {path.name} {reason(error)}" if len(files) > 1 else reason(error)
            if options.bag_column or isinstance(error, ShardError) or len(problems) == len(files):
                raise InputError(problems[bag]) from None
    if not options.bag_column and all(map(_SHARD.fullmatch, files)):
        raise InputError("holds the shards of one table: say which column names the bag, with --bag-column")
    usual = Counter(frozenset(map(plain, part.names)) for part in parts).most_common(1)[0][0]
    first = next(part for part in parts if set(map(plain, part.names)) == usual)

    numbers = {} if options.bag_column else {bag: number for number, bag in enumerate(files)}
    rows, features, members, coords = SheetRows(), [], [], []
    for part in parts:
        position = {plain(name): index for index, name in enumerate(part.names)}
        if odd := position.keys() ^ usual:
            cause = f"in {Path(part.about.name).name} has other columns than the rest: {quoted(sorted(odd))}"
            if options.bag_column:
                raise InputError(cause)
            problems[part.ids[0]] = cause
            continue
        columns = [position[plain(name)] for name in first.names]
        features.append(part.features if part.names == first.names else part.features[:, columns])
        places = np.array([numbers.setdefault(bag, len(numbers)) for bag in part.ids], np.int64)
        members.append(places[part.members])
        coords.append(part.coords)
        rows.add(part.about, list(enumerate(part.about.columns[part.key])), id=part.key)
    for bag, usual_id in sheets.usual_spellings(numbers if options.bag_column else ()).items():
        if bag != usual_id:
            raise InputError(
                f"bags {usual_id!r} and {bag!r} may be one: spell them alike, or name them apart"
            )
    owners = np.concatenate(members)
    order = np.argsort(owners, kind="stable")
    placed = [points for points in coords if points is not None]
    bags = assemble(
        (np.concatenate(features) if features[1:] else features[0])[order],
        offsets_from_sizes(np.bincount(owners, minlength=len(numbers))),
        ids=list(numbers),
        coords=np.concatenate(placed)[order] if len(placed) == len(coords) else None,
        columns=first.names if first.has_names else None,
        excluded=first.excluded,
    )
    return bags, problems, rows, first


def _without_flags(bags: Bags, classes: Collection[str]) -> tuple[Bags, dict[str, dict[str, str]]]:
    """Columns of 0 and 1 that are classes would give the answer. Each is returned with its cell for each bag."""
    if bags.columns is None:
        return bags, {}
    features, ids = np.asarray(bags.instances), bags.ids[np.diff(bags.offsets) > 0].tolist()
    found = steady_columns(features, bags.offsets).items()
    steady = {bags.columns[index]: values == 1 for index, values in found if np.isin(values, (0, 1)).all()}
    varying = [name for name, values in steady.items() if values.any() and not values.all()]
    # Pandas numbers the columns that have no names, and classes are often numbered too.
    are_classes = all(name in steady and name in classes for name in bags.columns if name.isdecimal())
    flags = [
        name
        for name in steady
        if fold(name) in classes and (not name.isdecimal() or (are_classes and name in varying))
    ]
    if not classes and 1 < len(varying) < bags.width and len(ids) < len(features):
        flags = varying if np.any([steady[name] for name in varying], axis=0).all() else []
    cells = {name: dict(zip(ids, map(str, steady[name].astype(int)), strict=True)) for name in flags}
    if len(flags) == bags.width:
        raise InputError("has no columns left for features")
    return bags.with_columns([name for name in bags.columns if name not in flags]), cells
