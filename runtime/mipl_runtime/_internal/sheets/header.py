"""Which row of a grid is the header, the names that it may have, and the columns under it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median_low

from mipl_runtime._internal.bags import plain
from mipl_runtime._internal.base import InputError, naming
from mipl_runtime._internal.sheets.grid import LEADING_ROWS, Grid, read_grid

SIDE = "(side)"  # a column of our own, for the side of a published split

# The documented names, as `plain` spells them.
ID = re.compile("id|(bag|slide|image)(id)?|file(name)?|path")
ONE_READER = re.compile(r"(reader|pathologist|rater|annotator)(\d+|[a-rt-z])")
LIST_ITEM = re.compile(r"(candidates?|labels)\d*")  # several of these are one list, and no readers
LABELS = re.compile(rf"{LIST_ITEM.pattern}|diagnosis\d*|{ONE_READER.pattern}")
LONE_LABEL = re.compile("class|(class|slide|bag|instance)label")  # only where nothing else gives labels
TRUTH = re.compile("truelabel|truth|label")
READER = re.compile(
    "(reader|pathologist|rater|annotator|observer|worker|doctor|expert|reviewer|grader)(id|name)?"
)
_NUMBERING = r"(ids?|no|nr|num|number|#|name|code|ref|barcode|uuid|key|identifier|pseudonym)"
_PERSON = "(patient(en)?|case|subject|participant|donor|animal|person|individual|mouse|rat)"
PATIENT = re.compile(
    rf"{_PERSON}s?{_NUMBERING}?(\((anon|pseudo|code|id).*\))?|.*(patient|subject|participant|donor)('s)?{_NUMBERING}"
    rf"|(.*{_PERSON})?submitterid|mrn|pid|pat|pseudonym|(pat|pt|subj){_NUMBERING}"
)
NUMBERED = re.compile(  # as it is written, such as "Biopsy no" or BlockID
    r"(?i:(?!.*(class|label|grade|diagnos|fold|split)).+[\s_-](id|no|nr|num|number|ref|#)\.?)|.+[a-z](ID|No)"
)
STUDY = re.compile(r"study(no|nr|num|number|#)")  # a patient's, unless a column has the patients
GROUP = re.compile(rf"group(id)?|{STUDY.pattern}|{PATIENT.pattern}")
SITE = re.compile("(site|centre|center|hospital)(id|name)?")
ROLE_NAMES = {"reader": READER, "truth": TRUTH, "group": GROUP, "site": SITE}  # each has its --ROLE-column

_PUNCTUATION = re.compile(r"\.|#(?=.)|[:*]+$")  # as in R's Patient.ID, Reader #1 and Label:
UNNAMED = re.compile(r"(?:(.*) )?\(column \d+\)")  # ours, for a column with no name or with an earlier one's


def is_called(column: str, *patterns: re.Pattern[str]) -> bool:
    name = _PUNCTUATION.sub("", plain(column))
    return any(pattern.fullmatch(name) for pattern in patterns)


def only_one(found: Sequence[str], role: str, remedy: str = "") -> str | None:
    """Two candidates for a role are never chosen between."""
    if found[1:]:
        remedy = remedy or f"name one with --{role}-column"
        raise InputError(f"columns {found[0]!r} and {found[1]!r} could both give the {role}: {remedy}")
    return found[0] if found else None


def gives_labels(column: str) -> bool:
    return is_called(column, LABELS, TRUTH, READER)


def describes_bag(column: str) -> bool:
    return is_called(column, LABELS, *ROLE_NAMES.values())


@dataclass(frozen=True, eq=False)
class TextTable:
    """A sheet, with every cell as text. A first column with no name, such as pandas writes, is under ""."""

    name: str
    header_row: int | None
    columns: dict[str, list[str]]
    numbers: list[int]  # of the rows

    def header(self) -> list[str]:
        return [name for name in self.columns if name != SIDE][:12]


def find_header(grid: Grid, named: Collection[str]) -> int:
    """The row with the most `named` or documented names. Of equals, the first that is no title."""
    leading = dict(islice(grid.items(), LEADING_ROWS))
    reach = {number: max(at for at, cell in enumerate(row, 1) if cell) for number, row in leading.items()}
    usual = median_low(list(reach.values())[-5:])
    wanted = {plain(name) for name in named if not name.isdecimal()}
    repeats = Counter(cell for row in leading.values() for cell in set(row))  # a cell may say Reader 1 too

    def rank(number: int) -> tuple[int, bool]:
        cells = set(leading[number][: reach[number]])
        names = {cell for cell in cells if not cell.lstrip("-")[:1].isdecimal() or cell in named}
        known = {plain(name) for name in names if repeats[name] < 3}
        score = 2 * len(known & wanted) + sum(is_called(name, ID) or gives_labels(name) for name in known)
        is_one_text = len(cells) == 1 and usual > 1 and bool(names)  # perhaps merged across the table
        return score, 2 * reach[number] > usual and not is_one_text

    return max(leading, key=rank)


def read_table(path: Path, named: Collection[str] = (), *, may_be_one_row: bool = False) -> TextTable:
    """`named` are the columns that the user's options name."""
    name, grid = read_grid(path)
    with naming(name):
        top = find_header(grid, named) if grid else 0
        rows = {number: row for number, row in grid.items() if number > top and row != grid[top]}
        if not rows and not (grid and may_be_one_row):
            raise InputError("has no rows under its header")
        header = grid[top]
        for number, row in rows.items():
            if row[0] == header[0] and is_called(row[0], ID):
                raise InputError(f"row {number} begins a second table: give each table a sheet of its own")
            if any(row[len(header) :]):
                raise InputError(
                    f"row {number} has more cells than the {len(header)} of its header, in row {top}: "
                    "put quotes around a cell that holds the separator"
                )
    columns: dict[str, list[str]] = {}
    seen: dict[str, str] = {}
    for index, title in enumerate(header):
        cells = [row[index] if index < len(row) else "" for row in rows.values()]
        if title or any(cells):
            if plain(title) in seen or (columns and not title):
                title = f"{seen.get(plain(title), '')} (column {index + 1})".strip()
            columns[seen.setdefault(plain(title), title)] = cells
    return TextTable(name, top, columns, list(rows))
