"""Opening a CSV or Parquet table with pandas, and making sense of its header."""

import csv
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mipl_runtime._internal.base import Floats, InputError, first_line, needing

with needing("cohort"):
    import pandas

MISSING = ("", "nan", "na")  # in lower case: cells that stand for a missing number

_LEADING_ROWS = 100

Table = pandas.DataFrame  # indexed by the row numbers that a spreadsheet shows


def clean(text: str) -> str:
    """Without padding, and with accents composed: macOS stores them apart from their letters."""
    return unicodedata.normalize("NFC", text).strip()


def plain(name: str) -> str:
    """A column's name as it is looked up: "Slide ID" and "slide_id" are both slideid."""
    return re.sub(r"[\s_-]+", "", clean(name).casefold())


def find_column(table: Table, names: Sequence[str]) -> str | None:
    """The first of these plain `names` that the table has, as the table spells it."""
    spellings = {plain(column): column for column in table.columns}
    return next((spellings[name] for name in names if name in spellings), None)


def require_column(table: Table, given: str) -> str:
    """The column that a user gave by its name, or by its number from 1."""
    if found := find_column(table, [plain(given)]):
        return found
    if given.isdecimal() and 1 <= int(given) <= table.shape[1]:
        return str(table.columns[int(given) - 1])
    raise InputError(f"has no column named {given}: its first row is {list(table.columns)[:8]}")


@contextmanager
def parsing() -> Iterator[None]:
    try:
        with needing("cohort"):
            yield
    except InputError:
        raise
    except UnicodeError:
        raise InputError("is not UTF-8 text: save it as CSV UTF-8") from None
    except (ValueError, csv.Error, OSError, EOFError, zlib.error, ImportError) as error:
        raise InputError(f"is not a table with its header in the first row ({first_line(error)})") from None


def read_cells(path: Path, after: int = 0, **options: Any) -> Table:
    """A CSV file's rows from the first that is not empty and comes `after` this row number.

    The separator is whichever of comma, semicolon and tab the file's first such row uses.
    """
    shared: dict[str, Any] = {
        "encoding": "utf-8-sig",
        "header": None,
        "keep_default_na": False,
        "skip_blank_lines": False,
    }
    with parsing():
        whole = pandas.read_csv(
            path, sep="\x1f", names=[0], quoting=csv.QUOTE_NONE, nrows=_LEADING_ROWS, dtype=str, **shared
        )
        lines = {index: line for index, line in enumerate(whole[0].fillna("")) if line.strip(",;\t ")}
        if not (starts := [index for index in lines if index >= after]):
            raise InputError("has no rows under its header" if lines else "is not a table: it is empty")
        separator = csv.Sniffer().sniff(lines[min(lines)], ",;\t").delimiter
        cells: Table = pandas.read_csv(
            path, sep=separator, skiprows=starts[0], skipinitialspace=True, **shared | options
        )
    return cells.set_axis(cells.index + 1 + starts[0])


def as_text(table: Table) -> Table:
    """Every cell as text, so that 007 and NA stay what they are."""
    return table.astype(object).where(table.notna(), "").map(_text)


def _text(cell: object) -> str:
    return str(list(map(str, cell))) if isinstance(cell, list | np.ndarray) else clean(str(cell))


def read_text_table(path: Path) -> Table:
    cells = as_text(read_cells(path, dtype=str))
    cells = cells.loc[(cells != "").any(axis=1), (cells != "").any(axis=0)]
    if len(cells) < 2:
        raise InputError("has no rows under its header")
    return with_header(cells.iloc[1:], list(cells.iloc[0]))


def with_header(table: Table, header: list[str]) -> Table:
    """Name the columns. A first one with no name is the index that pandas and R write, and is dropped."""
    if "" in header[1:]:
        raise InputError(f"needs a name for every column in its first row, which is {header[:8]}")
    folded = [plain(name) for name in header]
    if len(set(folded)) < len(folded):
        repeated = next(name for name in folded if folded.count(name) > 1)
        raise InputError(f"has more than one column named {repeated!r} in its first row")
    return table.set_axis(header, axis=1).drop(columns=[""], errors="ignore")


def as_features(table: Table) -> Floats:
    """An empty cell becomes NaN, and so a fault of its bag. Any other text is a fault of the table."""
    features = np.empty(table.shape, np.float32)
    for index, (name, cells) in enumerate(table.items()):
        if cells.dtype.kind not in "biuf":
            texts = as_text(cells.to_frame()).iloc[:, 0]
            cells = pandas.to_numeric(texts, errors="coerce")
            if (wrong := cells.isna() & ~texts.str.lower().isin(MISSING)).any():
                text = texts[wrong].iloc[0]
                comma = re.fullmatch(r"[-+]?[\d.\s]*,\d+(?:[eE][-+]?\d+)?", text)
                remedy = (
                    "save numbers with a decimal point"
                    if comma
                    else "mend it, or leave the column out with --exclude"
                )
                raise InputError(
                    f"row {wrong.idxmax()}, column {name!r}: {text!r} is not a number like -1234.5: {remedy}"
                )
        with np.errstate(over="ignore"):
            features[:, index] = cells.to_numpy(np.float64, na_value=np.nan)
    return features
