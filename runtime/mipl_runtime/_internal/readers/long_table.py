"""A table with a row for each instance, and a column that says which bag it belongs to."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mipl_runtime._internal.bags import COLUMNS, assemble
from mipl_runtime._internal.base import InputError, naming, needing, offsets_from_sizes, open_input
from mipl_runtime._internal.readers import roles, sheet, tables
from mipl_runtime._internal.readers.screening import Found
from mipl_runtime._internal.readers.tables import Table, find_column, plain

with needing("cohort"):
    import pandas

_COORDS = ("coordx", "coordy")


def read_long_table(
    path: Path,
    bag_column: str | None,
    label_column: str | None,
    exclude: Sequence[str],
    classes: Sequence[str] | None = None,
) -> Found:
    """Bags come in the order of their first rows. Columns are given by name, or by number from 1.

    Where the table gives candidates, bags without any are left out; or given a model's `classes`, kept.
    """
    open_input(path).close()
    with naming(path):
        if bag_column is None:
            raise InputError("is a table: say which column names the bag, with --bag-column")
        named = [bag_column, *([label_column] if label_column else []), *exclude]
        table, has_names = (
            _read_parquet(path) if path.suffix.lower() == ".parquet" else _read_csv(path, named)
        )
        bag_column, *others = (tables.require_column(table, name) for name in named)
        label_column = others.pop(0) if label_column else None
        if {bag_column, label_column} & {*others} or bag_column == label_column:
            raise InputError("one column is given to two options")
        table = table.drop(columns=others)
        about = [
            name for name in table.columns if name in (bag_column, label_column) or roles.describes_bag(name)
        ]
        coords = [name for wanted in _COORDS if (name := find_column(table, [wanted]))]
        if len(coords) == 1:
            raise InputError(
                f"has only one of coord_x and coord_y: add the other, or --exclude {coords[0]!r}"
            )
        features = table.drop(columns=[*about, *coords])
        roles.refuse_non_features(features)

        texts = tables.as_text(table[about])
        if (nameless := texts[bag_column] == "").any():
            raise InputError(f"row {nameless.idxmax()} has nothing in column {bag_column!r}")
        members, ids = texts[bag_column].factorize()
        order = np.argsort(members, kind="stable")
        bags = assemble(
            tables.as_features(features)[order],
            offsets_from_sizes(np.bincount(members)),
            ids=list(ids),
            coords=tables.as_features(table[coords])[order] if coords else None,
            extractor=COLUMNS + ", ".join(map(plain, features.columns)) if has_names else None,
        )
        rows = texts.drop_duplicates()
        found = roles.find_roles(rows, bag_column, label_column)
        if found.opinions:
            bags = sheet.annotate(bags, sheet.gather(rows, found, list(ids), path), classes)
        elif found.truth or found.group:  # no candidates, so these bags are for classifying
            if (twice := rows[bag_column].duplicated()).any():
                raise InputError(
                    f"row {twice.idxmax()}: bag {rows[bag_column][twice].iloc[0]!r} differs from its rows above"
                )
            if found.group:
                bags = replace(bags, groups=rows[found.group].to_numpy(np.str_))
            if found.truth:
                labels, names = rows[found.truth].mask(rows[found.truth] == "").factorize(sort=True)
                bags = replace(bags, labels=labels.astype(np.int64), classes=np.array(names, np.str_))
    return bags, {}


def _read_parquet(path: Path) -> tuple[Table, bool]:
    with tables.parsing():
        table = pandas.read_parquet(path, dtype_backend="numpy_nullable")
    if named := [name for name in table.index.names if name is not None and name not in table.columns]:
        table = table.reset_index(named)
    table = table.reset_index(drop=True)
    return tables.with_header(
        table.set_axis(table.index + 1), [tables.clean(str(name)) for name in table]
    ), True


def _read_csv(path: Path, named: list[str]) -> tuple[Table, bool]:
    """The table, and whether its features have names."""
    first = tables.as_text(tables.read_cells(path, nrows=1, dtype=str))
    header = list(first.iloc[0])
    headless = _is_instance(header, named)
    if headless:
        header = [str(number) for number in range(1, len(header) + 1)]
    wanted = set(map(plain, named))
    by_number = [str(number + (header[0] != "")) for number in range(len(header))]
    as_text = {
        index: str
        for index, name in enumerate(header)
        if plain(name) in wanted or roles.describes_bag(name) or by_number[index] in named
    }
    table = tables.read_cells(
        path, after=0 if headless else int(first.index[0]), dtype=as_text, na_values=[""], low_memory=False
    )
    table = table.dropna(how="all")
    # A separator at the end of every line.
    while header and not first.iloc[0, len(header) - 1] and table.iloc[:, -1].isna().all():
        header, table = header[:-1], table.iloc[:, :-1]
    # One caption over all the features.
    if len(header) == 2 and table.shape[1] > 2 and header[1].startswith("["):
        return tables.with_header(
            table, [header[0], *(f"feature {number}" for number in range(1, table.shape[1]))]
        ), False
    if len(header) != table.shape[1]:
        raise InputError(
            f"has {len(header)} cells in its first row, {header[:4]}, and {table.shape[1]} in the next"
        )
    return tables.with_header(table, header), not headless


def _is_instance(row: list[str], named: list[str]) -> bool:
    """A first row is no header if every column was given by number, its bag's cell is no name of a
    column, and its other cells are numbers, present or missing, that do not just count the columns."""
    if not row[0] or not all(name.isdecimal() for name in named):
        return False
    bag = next((cell for number, cell in enumerate(row, 1) if str(number) == named[0]), "")
    if roles.names_bag(bag) or roles.describes_bag(bag):
        return False
    rest = [cell for number, cell in enumerate(row, 1) if str(number) not in named]
    given = [cell for cell in rest if cell.lower() not in tables.MISSING]
    if any(cells[1:] and cells == [str(number) for number in range(len(cells))] for cells in (row, rest)):
        return False
    return bool(pandas.to_numeric(pandas.Series(given), errors="coerce").notna().all())
