"""A file as the grid of text that its author saw."""

import csv
import gzip
import math
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from mipl_runtime._internal.bags import clean
from mipl_runtime._internal.base import InputError, first_line, naming, needing, open_file
from mipl_runtime._internal.sheets.options import WORKBOOKS, file_and_worksheet

Grid = dict[int, list[str]]  # the rows that are not empty, by the numbers that a spreadsheet shows

LEADING_ROWS = 100  # the header is among these
TOO_LARGE = "does not fit in memory: divide it, or save a feature file for each bag, which stays on disk"

_ENCODINGS = ("utf_8", "utf_16", "cp1252")  # by preference. Allowed more, short sheets are taken for others.
_SAMPLE_LETTERS = 1 << 14
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*')  # Excel's
_KEPT_AS_TEXT = re.compile(r'="(.*)"')  # how exports stop Excel from taking 007 for 7
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".json", ".yaml", ".yml", ".toml", ".sav", ".dta", ".rds")


class TextFormat(NamedTuple):
    encoding: str
    separator: str


@contextmanager
def parsing() -> Iterator[None]:
    """Reword what a library raises for a bad table."""
    try:
        with needing("cohort"):
            yield
    except InputError:
        raise
    except UnicodeError:
        raise InputError("is not UTF-8, UTF-16 or Windows-1252 text: save it as CSV UTF-8") from None
    except MemoryError:
        raise InputError(TOO_LARGE) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"is cut off or damaged ({first_line(error)})") from None
    except (ValueError, csv.Error, OSError, ImportError) as error:
        if "out of memory" in str(error):  # pandas's parser calls that a fault of the file
            raise InputError(TOO_LARGE) from None
        raise InputError(f"cannot be read as a table ({first_line(error)})") from None


def read_grid(path: Path, *, only_top: bool = False) -> tuple[str, Grid]:
    """What messages call the sheet, and its cells, or enough of them to find the header by."""
    file, worksheet = file_and_worksheet(path)
    open_file(file).close()
    with naming(path):
        if (suffix := file.suffix.lower()) in _UNREAD:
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
        return str(path), read_text(file, text_format(file), only_top=only_top)


def as_text(cell: Any) -> str:
    """A Parquet file's cell, which may be a list."""
    if cell is None or isinstance(cell, str):
        return clean(cell or "")
    return str(list(map(str, cell))) if hasattr(cell, "__len__") else "" if cell != cell else str(cell)


def text_format(path: Path) -> TextFormat:
    with parsing():
        from charset_normalizer import from_bytes
        from clevercsv import Detector

        matches = from_bytes(_telling_bytes(path), cp_isolation=list(_ENCODINGS), threshold=math.inf)
        possible = {name for match in matches for name in match.could_be_from_charset}
        encoding = next((name for name in _ENCODINGS if name in possible), "utf_8").replace("_8", "_8_sig")
        with open_text(path, "rt", encoding=encoding) as file:
            lines = [line for line in file.read(_SAMPLE_LETTERS).splitlines() if line.strip()]
        if not lines or "\0" in lines[0]:
            raise InputError(f"is not a table: it is {'no text' if lines else 'empty'}")
        if declared := _SEPARATOR_LINE.fullmatch(lines[0]):
            return TextFormat(encoding, declared[1])
        # A separator is in every row, the header too. The ; of a list of classes is not.
        marks = ",;\t|" if {".csv", ".tsv"} & {*map(str.lower, path.suffixes)} else ",;\t| "
        counts = {mark: sum(mark in line for line in lines) - (mark == " ") for mark in marks}
        usual = [mark for mark in marks if counts[mark] == max(counts.values())]
        dialect = Detector().detect("\n".join(lines), delimiters=usual) if usual[1:] else None
        return TextFormat(encoding, (dialect and dialect.delimiter) or usual[0])


def read_text(path: Path, form: TextFormat, *, only_top: bool = False) -> Grid:
    with parsing(), open_text(path, "rt", encoding=form.encoding, newline="") as file:
        rows = enumerate(csv.reader(file, delimiter=form.separator, skipinitialspace=True), 1)
        filled = ((number, row) for number, row in rows if any(map(clean, row)))
        raw = dict(_top(filled) if only_top else filled)
    if not raw:
        raise InputError("is not a table: it is empty")
    if (last := raw[max(raw)][-1]).rstrip().count("\n") and last.endswith("\n"):
        raise InputError(f"row {max(raw)} has a quote that is never closed")
    grid = {number: [_KEPT_AS_TEXT.sub(r"\1", clean(cell)) for cell in row] for number, row in raw.items()}
    first, *rest = grid.values()
    is_from_r = form.separator in "\t " and {len(row) for row in rest} == {len(first) + 1}
    if is_from_r and any(row[-1] for row in rest):  # its header has no cell over the row names
        first.insert(0, "")
    return grid


def open_text(path: Path, mode: str, **options: Any) -> IO[Any]:
    opener: Callable[..., Any] = gzip.open if path.suffix.lower() == ".gz" else open
    return cast(IO[Any], opener(path, mode, **options))


def _top(rows: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
    """Enough to find the header by. Of wide rows, a few are."""
    wide = 0
    for number, row in islice(rows, LEADING_ROWS):
        yield number, row
        if (wide := wide + (len(row) - row.count("") > LEADING_ROWS)) > 4:
            return


def _telling_bytes(path: Path) -> bytes:
    """The first block that is not plain ASCII, without cutting a letter in two."""
    with open_text(path, "rb") as file:
        while (block := file.read(1 << 20)) and block.isascii():
            pass
        while block[-1:] > b"\x7f" and len(block) < 1 << 21 and (more := file.read(2)):
            block += more
    return bytes(block)
