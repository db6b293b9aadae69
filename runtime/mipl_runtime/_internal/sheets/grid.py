"""A file as the grid of text that its author saw."""

import csv
import gzip
import io
import math
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from mipl_runtime._internal.bags import clean
from mipl_runtime._internal.base import InputError, first_line, naming, needing, open_file
from mipl_runtime._internal.sheets.options import WORKBOOKS, file_and_worksheet

Grid = dict[int, list[str]]  # the rows that are not empty, by the numbers that a spreadsheet shows

LEADING_ROWS = 100  # the header is among these
NO_RESULT = "#FORMULA!"  # stands for a formula that a program wrote without its result

_ENCODINGS = ("utf_8", "utf_16", "cp1252")  # by preference. Allowed more, short sheets are taken for others.
# Nearly any bytes pass for Windows-1252. Other encodings then show as words with no plain letter, as long runs of
# accents, as signs before letters, or by the first bytes of Japanese kana.
_NOT_WESTERN = re.compile(
    r"{0}(?<![A-Za-z].)(?<!{0}.){0}+(?![A-Za-z])|{0}{{4}}|[£-¨¬¯³¹¼¾][A-Za-z]|[\u201a\u0192]".format(
        r"[^\0-\x7f\xa0]"
    )
)
_SAMPLE_LETTERS = 1 << 14
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*')  # Excel's
_KEPT_AS_TEXT = re.compile(r'=".*"')  # how exports stop Excel from taking 007 for 7
_UNREAD = re.compile(r"\.(xlsb?|ods|numbers|jsonl?|ya?ml|toml|xml|html?|sav|dta|rds|rdata|feather|pkl|zip)")
_MEMORY_PER_LETTER = 4  # bytes that parsing takes at the least


class TextFile(NamedTuple):
    content: bytes
    encoding: str
    separator: str

    def open(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.content), self.encoding)

    def grid(self, *, only_top: bool = False) -> Grid:
        """`only_top` gives enough to find the header by. Of wide rows, a few are."""
        grid, wide, last = Grid(), 0, ""
        rows = csv.reader(self.open(), delimiter=self.separator, skipinitialspace=True)
        with parsing():
            for number, row in enumerate(rows, 1):
                if any(cells := list(map(as_text, row))):
                    grid[number], last = cells, row[-1]
                    wide += len(cells) - cells.count("") > LEADING_ROWS
                if only_top and (wide > 4 or len(grid) == LEADING_ROWS):
                    break
        if not grid:
            raise InputError("is not a table: it is empty")
        if "\n" in last.rstrip() and last.endswith("\n"):
            raise InputError(f"row {max(grid)} has a quote that is never closed")
        first, *rest = grid.values()
        is_from_r = self.separator in "\t " and {len(row) for row in rest} == {len(first) + 1}
        if is_from_r and any(row[-1] for row in rest):  # its header has no cell over the row names
            first.insert(0, "")
        return grid


@contextmanager
def parsing() -> Iterator[None]:
    """Reword what a library raises for a bad table."""
    try:
        with needing("cohort"):
            yield
    except InputError:
        raise
    except (ValueError, csv.Error, OSError, ImportError, EOFError, zlib.error, MemoryError) as error:
        if isinstance(error, MemoryError) or "out of memory" in str(error):  # as pandas's parser says it
            raise InputError(
                "does not fit in memory: divide it, or save a feature file for each bag, which stays on disk"
            ) from None
        raise InputError(f"cannot be read as a table ({first_line(error)})") from None


def read_grid(path: Path, *, only_top: bool = False) -> tuple[str, Grid]:
    """What messages call the sheet, and its cells, or enough of them to find the header by."""
    file, worksheet = file_and_worksheet(path)
    open_file(file).close()
    with naming(path):
        if _UNREAD.fullmatch(suffix := file.suffix.lower()):
            raise InputError(f"is a {suffix} file, which is not read: save the sheet as .xlsx or CSV")
        if suffix in WORKBOOKS:
            from mipl_runtime._internal.sheets.workbook import read_worksheet

            worksheet, grid = read_worksheet(file, worksheet)
            return f"{file}:{worksheet}", grid
        if suffix == ".parquet":
            with parsing():
                from pyarrow.parquet import read_schema, read_table

                columns = (read_schema(file).empty_table() if only_top else read_table(file)).to_pydict()
            rows = [columns, *zip(*columns.values(), strict=True)]
            return str(path), {number: list(map(as_text, row)) for number, row in enumerate(rows, 1)}
        return str(path), read_text(file).grid(only_top=only_top)


def as_text(cell: Any) -> str:
    """A Parquet file's cell may also be bytes, a number or a list."""
    if cell is None or isinstance(cell, str | bytes):
        text = clean(cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell or "")
        return text[2:-1] if _KEPT_AS_TEXT.fullmatch(text) else text
    return str(list(map(str, cell))) if hasattr(cell, "__len__") else "" if cell != cell else str(cell)


def read_text(path: Path) -> TextFile:
    is_compressed = path.suffix.lower() == ".gz"
    with parsing(), gzip.open(path) if is_compressed else path.open("rb") as file:
        from charset_normalizer import from_bytes
        from clevercsv import Detector

        room = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // _MEMORY_PER_LETTER
        if (file.seek(room + 1) if is_compressed else path.stat().st_size) > room:
            raise MemoryError  # before the system ends the process for it
        file.seek(0)
        matches = from_bytes(content := file.read(), cp_isolation=list(_ENCODINGS), threshold=math.inf)
        possible = {name for match in matches for name in match.could_be_from_charset}
        encoding = next((name for name in _ENCODINGS if name in possible), None)
        if not encoding or (encoding == "cp1252" and _NOT_WESTERN.search(content.decode(encoding))):
            raise InputError("is not UTF-8, UTF-16 or Western European text: save it as CSV UTF-8")
        text = TextFile(content, encoding.replace("_8", "_8_sig"), ",")
        lines = [line for line in text.open().read(_SAMPLE_LETTERS).splitlines() if line.strip()]
        if not lines or "\0" in lines[0]:
            raise InputError(f"is not a table: it is {'no text: save it as CSV UTF-8' if lines else 'empty'}")
        if declared := _SEPARATOR_LINE.fullmatch(lines[0]):
            return text._replace(separator=declared[1])
        # A separator is in every row, the header too. The ; of a list of classes is not.
        marks = ",;\t|" if {".csv", ".tsv"} & {*map(str.lower, path.suffixes)} else ",;\t| "
        counts = {mark: sum(mark in line for line in lines) - (mark == " ") for mark in marks}
        usual = [mark for mark in marks if counts[mark] == max(counts.values())]
        dialect = Detector().detect("\n".join(lines), delimiters=usual) if usual[1:] else None
        return text._replace(separator=(dialect and dialect.delimiter) or usual[0])
