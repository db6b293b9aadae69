"""A published split in a sheet of its own: a list of test bags, or each bag with its side."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

from mipl_runtime._internal.bags import Bags, fold, plain
from mipl_runtime._internal.base import InputError, naming
from mipl_runtime._internal.sheets import header
from mipl_runtime._internal.sheets.ambiguous_names import looks_blank
from mipl_runtime._internal.sheets.grid import read_grid
from mipl_runtime._internal.sheets.header import SIDE, TextTable, gives_labels, only_one, read_table
from mipl_runtime._internal.sheets.labelling import Sheet
from mipl_runtime._internal.sheets.matching import Matcher
from mipl_runtime._internal.sheets.roles import FLAGS

_SIDE_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "tune", "tuning"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
}
_SIDE_COLUMNS = ("split", "set", "subset", "partition", "fold")
LISTED = "(listed)"  # the side of a bag in a plain list, beside which all others are for training


def side_named(text: str) -> str | None:
    """Which of train, validation and test `text` spells."""
    return _SIDE_NAMES.get(plain(text).removesuffix("set"))


def read_sides(column: str, cells: Sequence[str]) -> list[str]:
    """Each cell's side or fold. A column such as `is_test` says yes or no."""
    if (named := side_named(plain(column).removeprefix("is"))) and set(map(fold, cells)) <= FLAGS.keys():
        other = "test" if named == "train" else "train"
        return [named if FLAGS[fold(cell)] else other for cell in cells]
    return ["" if looks_blank(cell) else side_named(cell) or cell for cell in cells]


def lacks_features(path: Path, table: Path, key: str) -> bool:
    """Whether a file is narrower than a `table` of instances, and has none of its features. `key` names the bags."""
    grids = (read_grid(file, only_top=True)[1] for file in (path, table))
    own, theirs = (set(map(plain, grid[header.find_header(grid, [key])])) for grid in grids)
    shared = [name for name in own & theirs - {plain(key), ""} if not header.is_called(name, header.ID)]
    return len(own) < len(theirs) and all(map(header.describes_bag, shared))


def stack_sides(table: TextTable, *, with_sides: bool) -> TextTable:
    """CLAM's and TransMIL's files have a column of ids for each side, and TransMIL's have labels beside them."""
    sides = [name for name in table.columns if side_named(name)]
    if not sides[1:] or all(fold(cell) in FLAGS for side in sides for cell in table.columns[side]):
        return table
    labels = {plain(name): cells for name, cells in table.columns.items()}
    places = [(side, row) for side in sides for row, cell in enumerate(table.columns[side]) if cell]
    columns = {"id": [table.columns[side][row] for side, row in places]}
    if all(f"{plain(side)}label" in labels for side in sides):
        columns["label"] = [labels[f"{plain(side)}label"][row] for side, row in places]
    if with_sides:
        columns[SIDE] = [side for side, _ in places]
    return replace(table, columns=columns, numbers=[table.numbers[row] for _, row in places])


def read_split_sheet(path: Path, matcher: Matcher, *, with_labels: bool, is_test: bool) -> TextTable:
    """With each row's side in the column `SIDE`. `is_test` says that it was given as the test bags."""
    table = stack_sides(read_table(path, _SIDE_COLUMNS, may_be_one_row=True), with_sides=True)
    columns = {name: cells for name, cells in table.columns.items() if with_labels or not gives_labels(name)}
    sides = [name for name in columns if side_named(name)]
    said = {name: set(map(side_named, set(cells))) - {None} for name, cells in columns.items()}
    holders = [name for name in columns if said[name] > {"train"}]  # alone, that word may be a class
    holders = holders or [name for name in columns if plain(name) in _SIDE_COLUMNS and not is_test]
    with naming(path):
        only_one(holders, "split", "give the file to --labels instead, and name one with --split-column")
    if not (holders or sides[1:] or is_test) and "train" in map(side_named, [path.stem, *columns]):
        raise InputError(f"{path}: lists only training bags: list the test bags, and give those to --test")

    if len(columns) == 1 and matcher.meanings(first := next(iter(columns))):  # a list with no header
        ids = [first, *columns[first]]
        return TextTable(table.name, None, {"id": ids, SIDE: [LISTED] * len(ids)}, [1, *table.numbers])
    if sides[1:]:  # CLAM's splits_0_bool
        rows = zip(*(columns.pop(name) for name in sides), strict=True)
        found = [" ".join(compress(sides, (FLAGS[fold(cell)] for cell in row))) for row in rows]
    elif holders:
        found = columns.pop(holders[0])
    else:
        found = columns.get(SIDE, [LISTED] * len(table.numbers))
    return replace(table, columns=columns | {SIDE: found})


def sides_of(bags: Bags, sheets: Sequence[Sheet]) -> list[str]:
    """For each bag. The slides of one bag must agree."""
    given = {bag: entry.side for sheet in sheets for bag, entry in sheet.entries.items() if entry.side}
    unlisted = "train" if LISTED in given.values() else ""
    sides = []
    for position, name in enumerate(bags.ids.tolist()):
        own = {given.get(slide.id, unlisted) for slide in bags.slides_of(position)} - {""}
        own = {"test" if side == LISTED else side for side in own}
        if len(own) > 1:
            raise InputError(f"group {name!r} has slides on more than one side of the split: {sorted(own)}")
        sides.append(own.pop() if own else "")
    return sides
