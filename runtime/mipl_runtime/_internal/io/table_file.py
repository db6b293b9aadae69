"""One CSV or Parquet file with a row for each instance, as numbers and texts."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from mipl_runtime._internal import sheets
from mipl_runtime._internal.bags import clean, fold, plain
from mipl_runtime._internal.base import Floats, Indices, InputError, needing
from mipl_runtime._internal.sheets import FLAGS, TextTable, find_column, is_called, parsing, require_column

with needing("cohort"):
    import pandas

_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none")  # folded cells that stand for a missing number
_COORDS = ("coord_x", "coord_y", "coords")
_SUMMARIES = ("total", "totals", "grandtotal", "sum", "mean", "average")  # in a last row
_NAMES_SLIDES = re.compile("(bag|slide|image|wsi)(id)?|(slide|wsi)name")
_FRACTION = re.compile(r"-?\d*\.\d*[1-9]\d*")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# 1,234 could have a decimal comma or a thousands separator, and so could 1.234 beside it.
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|[\d.\s']+,(\d\d?|\d{4,})|\d{4,},\d+)([eE][-+]?\d+)?")
_IN_THOUSANDS = r"[-+]?[1-9]\d{{0,2}}(([{0}]\d{{3}})+[{1}]\d+|([ ']\d{{3}})+([{1}]\d+)?)"
_IN_MILLIONS = r"-?[1-9]\d{0,2}([, ]\d{3})+([.,]\d+)?$"
_VECTOR = re.compile(rf"\[.*\]|(?!{_IN_MILLIONS})[-+.\deE]+([,; ]+[-+.\deE]+){{2,}}", re.DOTALL)


class ShardError(InputError):
    """A file that was taken for one bag holds several."""


class TablePart(NamedTuple):
    """A whole table, or one file of several."""

    features: Floats  # [N, d]
    names: list[str]  # [d]
    has_names: bool  # or else they are only numbers
    coords: Floats | None
    ids: list[str]  # in the order of their first rows
    members: Indices  # [N], each row's position in `ids`
    key: str  # the column of the ids
    about: TextTable  # the distinct rows of that, and of the columns that describe bags
    spellings: dict[str, str | None]  # of the columns that the user named, if it has them
    excluded: list[str]  # by name, or where features have none by their numbers among those


def read_table_part(
    path: Path, key: str | None, named: Sequence[str] = (), exclude: Sequence[str] = (), bag: str = ""
) -> TablePart:
    """With no column `key` of ids, the file is one `bag`. Any `named` columns that it has are no features."""
    if path.suffix.lower() == ".parquet":
        cells, header_row, has_names, decimal = _read_parquet(path, key), None, True, "."
    else:
        cells, header_row, has_names, decimal = _read_text(path, key, [*named, *exclude])
    excluded = [require_column(cells.columns, given) for given in exclude]
    spellings = {given: find_column(cells.columns, given) for given in named}
    chosen = set(spellings.values())
    if key is None:
        excluded += _slide_columns(cells)
    else:
        key = require_column(cells.columns, key)
    if both := {key, *chosen}.intersection(excluded):
        raise InputError(f"column {both.pop()!r} is given to two options")
    left = [name for name in cells.columns if name not in excluded]
    about = [name for name in left if name in (*chosen, key) or sheets.describes_bag(name)]
    coords = [name for wanted in _COORDS if (name := find_column(left, wanted))]
    if len(coords) == 1 and plain(coords[0]) != "coords":
        raise InputError(f"has only one of coord_x and coord_y: add the other, or --exclude {coords[0]!r}")

    texts = pandas.DataFrame({name: _texts(cells[name]) for name in about}, cells.index)
    for name in set(about) - chosen - {key}:
        if is_called(name, sheets.READER, sheets.SITE) and any(
            map(_FRACTION.fullmatch, texts[name].unique())
        ):
            raise InputError(f"column {name!r} holds fractions, and names no one: rename it, or --exclude it")
    if key is None:
        texts[key := ""] = bag
    if (nameless := texts[key] == "").any():
        raise InputError(f"row {nameless.idxmax()} has nothing in column {key!r}")
    members, ids = texts[key].factorize()
    is_summary = (
        ids[1:].size and plain(ids[-1]).rstrip(":") in _SUMMARIES and (members == len(ids) - 1).sum() == 1
    )
    if is_summary or (key in ids and not key.isdecimal()):
        stray, kind = (ids[-1], "summary") if is_summary else (key, "second header")
        raise InputError(f"row {(texts[key] == stray).idxmax()}, {stray!r}, looks like a {kind}: delete it")
    distinct = texts.drop_duplicates()
    said = {name: distinct[name].tolist() for name in map(str, distinct)}
    rows = TextTable(str(path), header_row, said, list(distinct.index))

    numbers = [name for name in cells.columns if name not in (*about, *coords)]
    left_out = excluded if has_names else [str(numbers.index(name) + 1) for name in excluded]
    if not (kept := [name for name in numbers if name not in excluded]):
        raise InputError("has no columns left for features")
    with np.errstate(over="ignore"):  # what float32 cannot hold becomes a fault of its bag
        features, names, repeats = _as_features(cells[kept + coords], decimal)
    points = None
    if coords:
        if names[-2] not in (coords[0], f"{coords[0]} 1"):
            raise InputError(f"has no pairs of x and y in column {coords[-1]!r}: mend it, or --exclude it")
        features, points, names = features[:, :-2], features[:, -2:], names[:-2]
    members = np.repeat(members, repeats)
    return TablePart(features, names, has_names, points, list(ids), members, key, rows, spellings, left_out)


def _slide_columns(cells: pandas.DataFrame) -> list[str]:
    """In a file that is taken for one bag: those that only repeat its name."""
    counts = {name: cells[name].nunique() for name in cells.columns if is_called(name, _NAMES_SLIDES)}
    if several := [name for name, count in counts.items() if count > 1]:
        raise ShardError(f"has several bags in column {several[0]!r}: give --bag-column {several[0]!r}")
    return list(counts)


def _read_parquet(path: Path, key: str | None) -> pandas.DataFrame:
    with parsing():
        cells = pandas.read_parquet(path, dtype_backend="numpy_nullable")
    if indexes := [name for name in cells.index.names if name is not None and name not in cells.columns]:
        cells = cells.reset_index(indexes)
    for name, equals, bag in (folder.partition("=") for folder in path.parent.parts):
        if equals and name == key and key not in cells:  # a partitioned table has it in its folders' names
            cells[name] = unquote(bag)
    cells = cells.set_axis(pandas.RangeIndex(1, len(cells) + 1))
    return _with_header(cells, [clean(str(name)) for name in cells])


def _read_text(
    path: Path, key: str | None, named: list[str]
) -> tuple[pandas.DataFrame, int | None, bool, str]:
    """The cells by a spreadsheet's row numbers, the header's row, whether it names them, and the decimal mark."""
    text, named = sheets.read_text(path), [key, *named] if key else named
    grid = text.grid(only_top=True)
    grid[min(grid)][0] = grid[min(grid)][0].removeprefix("# ")  # as numpy.savetxt writes a header
    top = sheets.find_header(grid, named)
    has_header = not _is_instance(grid[top], key, named)
    header = grid[top] if has_header else [str(number) for number in range(1, len(grid[top]) + 1)]
    if not (body := [number for number in grid if number >= top + has_header]):
        raise InputError("has no rows under its header")
    chosen = {find_column(header, given) for given in named}
    as_written = [index for index, name in enumerate(header) if name in chosen or sheets.describes_bag(name)]
    numbers = (cell for number in body for index, cell in enumerate(grid[number]) if index not in as_written)
    decimal = "," if any("," in cell and _DECIMAL_COMMA.fullmatch(cell) for cell in numbers) else "."
    with parsing():
        cells = pandas.read_csv(
            text.open(),
            skiprows=body[0] - 1,
            sep=text.separator,
            decimal=decimal,
            header=None,
            dtype=dict.fromkeys(as_written, object),
            na_values=[""],
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    cells = cells.set_axis(cells.index + body[0]).dropna(how="all")
    # A separator at the end of every line.
    width = max(index for index, cell in enumerate(grid[top], 1) if cell)
    if cells.iloc[:, width:].isna().all(axis=None):
        cells, header = cells.iloc[:, :width], header[:width]
    has_caption = len(header) == 2 < cells.shape[1] and header[1].startswith("[")  # over all the features
    if has_caption:
        header = [header[0], *(f"feature {number}" for number in range(1, cells.shape[1]))]
    if len(header) != cells.shape[1]:
        raise InputError(
            f"has {len(header)} cells in its header, {header[:4]}, and {cells.shape[1]} in row {body[0]}"
        )
    return _with_header(cells, header), top if has_header else None, has_header and not has_caption, decimal


def _is_instance(row: list[str], key: str | None, named: list[str]) -> bool:
    """A first row is no header if every column was given by number, its bag's cell is no name of a
    column, and its other cells are numbers, present or missing, that do not just count the columns."""
    if not row[0] or not all(name.isdecimal() for name in named):
        return False
    bag = next((cell for number, cell in enumerate(row, 1) if str(number) == key), "")
    rest = [cell for number, cell in enumerate(row, 1) if str(number) not in named]
    counts = [row, rest] if key else [row, ["0", *row]]
    if is_called(bag, sheets.ID) or sheets.describes_bag(bag):
        return False
    if any(cells[1:] and cells == [str(number) for number in range(len(cells))] for cells in counts):
        return False
    return all(_NUMBER.fullmatch(cell) or fold(cell).lstrip("-") in (*_MISSING, "inf") for cell in rest)


def _with_header(cells: pandas.DataFrame, header: list[str]) -> pandas.DataFrame:
    """A first column with no name is the index that pandas and R write, and is dropped."""
    if "" in header[1:]:
        raise InputError(f"needs a name for every column in its header, which is {header[:8]}")
    if twins := [name for name, count in Counter(map(plain, header)).items() if count > 1]:
        raise InputError(f"has more than one column named {twins[0]!r}")
    return cells.set_axis(header, axis=1).drop(columns=[""], errors="ignore")


def _texts(cells: "pandas.Series[Any]") -> "pandas.Series[str]":
    """So that 007 and NA stay what they are."""
    return cells.astype(object).where(cells.notna(), "").map(sheets.as_text)


def _as_features(cells: pandas.DataFrame, decimal: str) -> tuple[Floats, list[str], Indices | int]:
    """The instances, their features' names, and how many instances each row gave. A cell may hold a vector."""
    if all(dtype.kind in "biuf" for dtype in cells.dtypes):
        return cells.to_numpy(np.float32, na_value=np.nan), list(cells.columns), 1
    blocks, names = [], []
    repeats: Indices | int = 1
    for name in map(str, cells):
        column, first = cells[name], cells[name].dropna().iloc[:1].tolist()
        if any(isinstance(cell, np.ndarray) or _VECTOR.fullmatch(str(cell)) for cell in first):
            block, counts = _vectors(name, column)
            names += [f"{name} {number}" for number in range(1, block.shape[1] + 1)]
            repeats = repeats if len(block) == len(cells) else counts
        else:
            if column.dtype.kind not in "biuf":
                column = _numbers(name, _texts(column), decimal)
            block = column.to_numpy(np.float64, na_value=np.nan).astype(np.float32)[:, None]
            names.append(name)
        blocks.append(block)
    if not isinstance(repeats, int):  # repeating once would still copy
        blocks = [np.repeat(one, repeats, axis=0) if len(one) == len(cells) else one for one in blocks]
    if len(set(map(len, blocks))) > 1:
        raise InputError("has lists of instances of different lengths in one row")
    return np.concatenate(blocks, axis=1), names, repeats


def _numbers(name: str, texts: "pandas.Series[str]", decimal: str) -> "pandas.Series[Any]":
    """An empty cell becomes NaN, and so a fault of its bag. Any other text is a fault of the table."""
    words = {text: fold(text) for text in texts.unique()}
    if (ticks := set(words.values())) <= FLAGS.keys() and sum(FLAGS[word] for word in ticks - {"1"}) < 2:
        is_blank_a_no = all(FLAGS[word] for word in ticks - {""})
        return texts.map({text: float(FLAGS[word]) for text, word in words.items() if word or is_blank_a_no})
    other = "," if decimal == "." else "."
    bare = texts.map(words).str.replace("\u2212", "-")
    grouped = bare.str.fullmatch(_IN_THOUSANDS.format(other, decimal))
    bare = bare.mask(grouped, bare.str.replace(rf"[^-\d{decimal}]", "", regex=True))
    is_foreign = bare.str.contains(other, regex=False)
    numbers = pandas.to_numeric(bare.mask(is_foreign, "?").str.replace(",", "."), errors="coerce")
    if (wrong := numbers.isna() & ~texts.map(words).isin(_MISSING)).any():
        remedy = "mend it, or --exclude the column"
        if is_foreign[wrong].iloc[0]:
            remedy = "save the table with decimal points, and no thousands separators"
        raise InputError(
            f"row {wrong.idxmax()}, column {name!r}: {texts[wrong].iloc[0][:40]!r} is not a number like "
            f"-1234{decimal}5: {remedy}"
        )
    return numbers


def _split_vector(cell: str) -> list[str]:
    """Where semicolons or spaces part the numbers, a comma is a decimal one."""
    parted = cell.replace(",", "." if re.search(r";|\d\s+[-\d]", cell) else " ")
    return parted.replace(";", " ").strip("[] ").split()


def _vectors(name: str, cells: "pandas.Series[Any]") -> tuple[Floats, Indices]:
    """The instances of a column whose cells each hold one, or in Parquet a list of them."""
    bags: list[Floats] = []
    for number, cell in cells.items():
        try:
            values = _split_vector(cell) if isinstance(cell, str) else list(cell)
            bags.append(np.array(values, np.float32, ndmin=2))
        except (ValueError, TypeError):
            raise InputError(f"row {number}, column {name!r}: is not a list of numbers") from None
        if bags[-1].shape[1:] != bags[0].shape[-1:]:
            raise InputError(
                f"row {number}, column {name!r}: has shape {list(bags[-1].shape)}, unlike the first"
            )
    return np.concatenate(bags), np.array(list(map(len, bags)), np.int64)
