"""A worksheet of an .xlsx workbook, as its cells are shown."""

import datetime
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from mipl_runtime._internal.bags import blaming_damage, clean, plain
from mipl_runtime._internal.base import InputError, check_limit, needing
from mipl_runtime._internal.sheets.grid import NO_RESULT, Grid
from mipl_runtime._internal.sheets.names import warn_of

with needing("cohort"):
    import openpyxl
    from openpyxl.utils import coordinate_to_tuple, escape, range_boundaries

_MOST_BYTES = 1 << 30  # once inflated
_MOST_CELLS = 50_000_000  # in the rows and columns that are not empty
_UNCALCULATED = re.compile(
    r'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_MERGED_RANGE = re.compile(r'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_STYLING = re.compile(r"\[[^\]]*\]|[_*].")  # colours, locales and padding
_FORMAT_PART = re.compile(r'"([^"]*)"|\\(.)|(y+|m+|d+|[0#]+(?:,[0#]+)*(?:\.[0#]+)?|.)', re.IGNORECASE)
_DATE_PARTS = {"yyyy": "%Y", "yy": "%y", "mmmm": "%B", "mmm": "%b", "mm": "%m", "dd": "%d"}


def read_worksheet(path: Path, wanted: str | None) -> tuple[str, Grid]:
    """The `wanted` one, or else the first that is shown and could be a table. Notes have a single column."""
    # The warnings are of styles and other things that are not read.
    with blaming_damage(".xlsx"), warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        archive = zipfile.ZipFile(file)
        check_limit(sum(part.file_size for part in archive.infolist()), _MOST_BYTES, "bytes of cells")
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        grids = {
            page.title: _read_cells(page, archive)
            for page in book.worksheets
            if (plain(page.title) == plain(wanted) if wanted else page.sheet_state == "visible")
        }
    if not grids:
        raise InputError(f"has no such worksheet, only {book.sheetnames}")
    tables = [name for name, grid in grids.items() if len(grid) > 1 and len(grid[min(grid)]) > 1]
    first, *others = tables or [max(grids, key=lambda name: len(grids[name]))]
    warn_of(path, "worksheets that are not used", others, f"{first!r} is read; name any as {path.name}:NAME")
    return first, grids[first]


def _read_cells(page: Any, archive: zipfile.ZipFile) -> Grid:
    page.reset_dimensions()  # or every row is padded to the farthest cell of any
    cells: dict[int, dict[int, str]] = {}  # by row and column, so a stray note far away costs nothing
    for number, row in enumerate(page.iter_rows(), 1):
        if texts := {cell.column: text for cell in row if cell.value is not None and (text := _shown(cell))}:
            cells[number] = texts
    # Read in this way, openpyxl tells neither which cells are merged nor which formulas lack a result.
    source = archive.read(page._worksheet_path).decode(errors="replace")
    for number, column in map(coordinate_to_tuple, _UNCALCULATED.findall(source)):
        cells.setdefault(number, {})[column] = NO_RESULT
    columns = {column for texts in cells.values() for column in texts}
    check_limit(len(cells) * len(columns), _MOST_CELLS, "cells")
    last = max(cells, default=0)
    for left, top, right, bottom in map(range_boundaries, _MERGED_RANGE.findall(source)):
        if merged := cells.get(top, {}).get(left):
            for number in cells.keys() & range(top, min(bottom, last) + 1):
                cells[number] |= dict.fromkeys(columns.intersection(range(left, right + 1)), merged)
    order = sorted(columns)
    return {number: [cells[number].get(column, "") for column in order] for number in sorted(cells)}


def _shown(cell: Any) -> str:
    """By the cell's number format. Forms that depend on the viewer's region, or lose digits, are given in full."""
    value = cell.value
    if isinstance(value, str | bool):
        return clean(escape.unescape(value)) if isinstance(value, str) else str(value).upper()
    code = _STYLING.sub("", cell.number_format.partition(";")[0])
    parts = _FORMAT_PART.findall(code)
    if isinstance(value, datetime.datetime) and ("h" not in code.lower() or value.time() == datetime.time()):
        if code == "mm-dd-yy" or re.search("h|ddd", code.lower()):
            return value.date().isoformat()
        names = {"m": str(value.month), "d": str(value.day)}
        names |= {part: value.strftime(directive) for part, directive in _DATE_PARTS.items()}
        return "".join(quoted + escaped + names.get(part.lower(), part) for quoted, escaped, part in parts)
    if not isinstance(value, int | float):
        return str(value)
    symbols = "".join(part for _, _, part in parts)
    if value < 0 or "0" not in symbols or re.search(r"[Ee%/?]", symbols):
        return f"{value:.15g}"

    # The whole number fills the places from the right, as in 00-0000.
    whole, _, fraction = re.sub(r"[^0#.]", "", symbols).partition(".")
    digits, _, decimals = f"{value:.{len(fraction)}f}".partition(".")
    decimals = decimals.rstrip("0").ljust(fraction.count("0"), "0")
    digits, places, shown = digits.zfill(whole.count("0")), len(whole), ""
    for quoted, escaped, part in parts:
        if part[:1] in ("0", "#"):
            places -= len(part.partition(".")[0].replace(",", ""))
            cut = max(len(digits) - places, 0)
            part, digits = digits[:cut] + ("." + decimals if "." in part and decimals else ""), digits[cut:]
        shown += quoted + escaped + part
    return clean(shown)
