"""Finding the bag that each row of the sheets is about: by its id, or through a column shared with a slide table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mipl_runtime._internal.bags import SheetSchema, fold, plain
from mipl_runtime._internal.base import InputError, naming
from mipl_runtime._internal.sheets import header
from mipl_runtime._internal.sheets.header import GROUP, ID, SIDE, TextTable, gives_labels, is_called, only_one
from mipl_runtime._internal.sheets.matching import Matcher
from mipl_runtime._internal.sheets.names import find_column, name_key, require_column, warn_of

_OF_SLIDES = re.compile("(slide|sample|image|scan|file|bag|task|wsi)(id|name|path|no|nr|num|number|#)?")
_LIKE_ID = re.compile(r".*(id|name|no|nr|num|number|#|code)|.*(slide|sample|image|scan|file|bag|task|wsi).*")
_OF_CASES = re.compile("biopsy|specimen|accession|block")
_LONG_ID = re.compile(r"[/\\]|\.[0-9A-Fa-f]+-")  # has folders or a UUID that the bag's id may lack


@dataclass
class SheetRows:
    """The sheets' rows that are about a bag, one under another. A cell that a row's own sheet lacks is empty."""

    columns: dict[str, list[str]] = field(default_factory=dict)  # as the first sheet with each one spells it
    bags: list[str] = field(default_factory=list)  # the id that each row is about
    places: list[str] = field(default_factory=list)  # of each row, for messages
    keys: list[str] = field(default_factory=list)  # the columns that gave ids, or on which sheets were joined
    links: list[str] = field(default_factory=list)  # those among them that may be the patients
    sheets: list[tuple[SheetSchema, dict[str, str]]] = field(default_factory=list)  # each with its spellings
    _spellings: dict[str, str] = field(default_factory=dict)

    def add(self, table: TextTable, pairs: Sequence[tuple[int, str]], **key: Any) -> None:
        """`pairs` are rows of the table, each with its bag. `key` is the schema's `id` or `joined_on`."""
        spellings = {self._spellings.setdefault(plain(name), name): name for name in table.columns}
        for spelling, name in spellings.items():
            column = self.columns.setdefault(spelling, [""] * len(self.bags))
            column += [table.columns[name][row] for row, _ in pairs]
        self.bags += [bag for _, bag in pairs]
        self.places += [f"{table.name}: row {table.numbers[row]}" for row, _ in pairs]
        for column in self.columns.values():
            column += [""] * (len(self.bags) - len(column))
        self.keys += map(self.spelling, key.values())
        self.sheets.append((SheetSchema(table.name, table.header_row, **key), spellings | {SIDE: ""}))

    def spelling(self, name: str) -> str:
        return self._spellings.get(plain(name), name)


class _IdColumn(NamedTuple):
    name: str
    bags: list[str | None]  # for each row
    matched: int  # how many bags
    distinct: int  # how many different cells
    overlap: float  # of its cells and the bags, as a share of both together
    is_accident: bool  # where bags are numbered, any column of ages or counts matches some


def join_sheets(tables: Sequence[TextTable], matcher: Matcher, given: SheetSchema) -> SheetRows:
    """A sheet that does not name the bags, such as a patient table, gets a row for each slide that it is about."""
    if given.id and not any(find_column(table.columns, given.id) for table in tables):
        with naming(tables[0].name):
            require_column(tables[0].header(), given.id)
    found = [_find_id_column(table, matcher, given) for table in tables]
    ranks = [(key.matched, not is_called(key.name, GROUP)) if key else (0, False) for key in found]
    best = ranks.index(max(ranks))
    if (main := found[best]) is None:
        raise InputError(f"{tables[best].name}: {_why_no_ids(tables[best], matcher.ids[0], given.id)}")

    rows, waiting = SheetRows(), []
    others = {plain(name) for name in tables[best].columns if name != main.name}
    for table, key in zip(tables, found, strict=True):
        # Patients' numbers may happen to be slides' numbers too.
        if key is None or (plain(key.name) in others and not is_called(key.name, ID)):
            waiting.append(table)
        else:
            _add_by_id(rows, table, key, matcher, given.reader)
    while waiting:
        table = next((table for table in waiting if _shared(table, rows)), waiting[0])
        waiting.remove(table)
        with naming(table.name):
            _add_by_link(rows, table, given.group)
    return rows


def _find_id_column(table: TextTable, matcher: Matcher, given: SheetSchema) -> _IdColumn | None:
    """The one that matches the most bags, if no other that would give a row another bag comes near.

    A tie is always refused, so one more row cannot hand the ids from one column to another.
    """

    def measure(name: str, may_be_number: bool = True) -> _IdColumn:
        cells = {cell for cell in table.columns[name] if cell and (may_be_number or not cell.isdecimal())}
        meant = {cell: found[0] for cell in cells if (found := matcher.meanings(cell))}
        matched = len(set(meant.values()))
        overlap = matched / (len(matcher.ids) + len(cells) - len(meant))
        is_numbers = all(fold(cell).isdecimal() for cell in cells) and not is_called(name, _LIKE_ID, GROUP)
        bags = list(map(meant.get, table.columns[name]))
        return _IdColumn(name, bags, matched, len(cells), overlap, is_numbers and overlap <= 0.9)

    if given.id and (chosen := find_column(table.columns, given.id)):
        return key if (key := measure(chosen)).matched else None
    taken = {SIDE, *(find_column(table.columns, name) for name in given.columns() if name != given.group)}
    names = [
        name
        for name in table.columns
        if not (name in taken or gives_labels(name) or is_called(name, header.SITE))
    ]
    keys = [measure(name, bool(name) or not names[1:]) for name in names]  # pandas numbers rows under no name
    if all(key.is_accident or not key.matched for key in keys):
        return None
    best = max(keys, key=lambda key: (key.matched, not key.is_accident, is_called(key.name, ID)))
    rivals = [key.name for key in keys if _is_rival(table, key, best)]
    with naming(table.name):
        only_one([best.name, *rivals], "ids", "name one with --id-column")
    return best


def _is_rival(table: TextTable, key: _IdColumn, best: _IdColumn) -> bool:
    """A running number matches numbered bags in any sheet, so its lead counts only against names that are no ids'."""
    cells = table.columns[best.name]
    is_counter = set(map(fold, cells)) <= {"", *map(str, range(2 * len(cells) + 1))}
    is_counter = is_counter and not is_called(best.name, _OF_SLIDES)
    differs = any(one and one != other for one, other in zip(key.bags, best.bags, strict=True))
    repeats = key.distinct < 0.9 * best.distinct and not is_called(key.name, ID)
    if is_counter and is_called(key.name, _OF_SLIDES):  # even if its cells, such as S4, match no bag
        pairs = (
            (own, cell) for own, cell in zip(cells, table.columns[key.name], strict=True) if own and cell
        )
        disagrees = any(fold(own) not in re.findall(r"0*(\d+)", cell) for own, cell in pairs)
        return differs or (disagrees and not repeats)
    is_numbering = is_called(key.name, GROUP, _OF_CASES) or header.NUMBERED.fullmatch(key.name)
    if is_counter and is_numbering and key.matched > max(2, best.matched / 10):
        return differs  # its cases may have a row for each reading
    is_far_behind = 2 * key.matched < best.matched or (best.overlap == 1 and not is_counter)
    return differs and (best.is_accident or key.matched == best.matched or not (repeats or is_far_behind))


def _why_no_ids(table: TextTable, example: str, given: str | None) -> str:
    usual = (name for name in table.columns if is_called(name, ID))
    if table.numbers and (key := find_column(table.columns, given) if given else next(usual, None)):
        return f"none of its ids, such as {table.columns[key][0]!r}, is a bag's, such as {example!r}"
    return (
        f"has no column that holds the bags' ids, such as {example!r}: its header is {table.header()}; name it "
        "with --id-column, or if the rows are patients, add a second --labels with each slide's patient"
    )


def _add_by_id(
    rows: SheetRows, table: TextTable, key: _IdColumn, matcher: Matcher, reader: str | None
) -> None:
    if key.name and table.header_row and matcher.meanings(key.name) and not is_called(key.name, ID):
        raise InputError(
            f"{table.name}: has no header, for its first row is a bag's: add a row of column names"
        )
    meant = dict(zip(cells := table.columns[key.name], key.bags, strict=True))
    readers = [
        name
        for name in table.columns
        if is_called(name, header.READER) or plain(name) == plain(reader or "?")
    ]
    paths: dict[str, str] = {}
    for cell, bag in meant.items():
        if bag and (found := matcher.meanings(cell))[1:]:
            cause = f"{cell!r} could be {found[0]} or {found[1]}: give its whole name"
        elif bag and _LONG_ID.search(cell) and fold(other := paths.setdefault(bag, cell)) != fold(cell):
            cause = f"{other!r} and {cell!r} would both be bag {bag!r}: name the files apart"
        elif not cell and readers and table.columns[readers[0]][cells.index(cell)]:
            cause = f"has a reader but nothing under {key.name!r}: repeat the id in each reading's row"
        else:
            continue
        raise InputError(f"{table.name}: row {table.numbers[cells.index(cell)]}: {cause}")
    warn_of(table.name, "ids that match no bag", [cell for cell, bag in meant.items() if bag is None])
    rows.add(table, [(row, bag) for row, bag in enumerate(key.bags) if bag], id=key.name)


def _shared(table: TextTable, rows: SheetRows) -> list[str]:
    names = [name for name in table.columns if name not in ("", SIDE) and not gives_labels(name)]
    return [name for name in names if rows.spelling(name) in rows.columns]


def _add_by_link(rows: SheetRows, table: TextTable, group: str | None) -> None:
    if not (shared := _shared(table, rows)):
        raise InputError(
            "names no bag, and shares no column with the other sheets: its header is "
            f"{table.header()}; give the column of patients the same name in both"
        )
    named = [name for name in shared if group and plain(name) == plain(group)]
    link, *rivals = named or [name for name in shared if is_called(name, GROUP)] or shared
    if rivals:
        raise InputError(f"could be joined on any of {shared}: name one with --group-column")
    slides: dict[str, dict[str, None]] = defaultdict(dict)
    theirs, cells = rows.columns[rows.spelling(link)], table.columns[link]
    for cell, bag in zip(theirs, rows.bags, strict=True):
        slides[name_key(cell)][bag] = None
    pairs = [(row, bag) for row, cell in enumerate(cells) if cell for bag in slides.get(name_key(cell), ())]
    if not pairs:
        raise InputError(f"no {link} of its own, such as {cells[:1]}, is a bag's, such as {theirs[:1]}")
    strangers = [cell for cell in dict.fromkeys(cells) if name_key(cell) not in slides]
    warn_of(table.name, f"rows whose {link} has no bag", strangers)
    rows.add(table, pairs, joined_on=link)
    if SIDE not in table.columns or is_called(link, GROUP):
        rows.links.append(rows.spelling(link))
