"""A table of results as CSV, JSON Lines, Parquet or .npz, a bounded number of rows at a time, or on a terminal."""

import csv
import json
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mipl_ext import _cpu
from mipl_runtime._internal.base import (
    InputError,
    aligned,
    check_replaceable,
    holds_arrays,
    map_ahead,
    replacing,
)
from mipl_runtime._internal.predictions.columns import (
    ByClass,
    Cells,
    Column,
    Flat,
    Gapped,
    PlainColumn,
    Table,
    Words,
)
from mipl_runtime._internal.predictions.formatting import as_text, csv_column, csv_texts
from mipl_runtime._internal.predictions.table import are_result_columns

_LONGEST_HEADER = 1 << 24
_CHUNK_CELLS = 1 << 21
_CHUNK_ROWS = 1 << 15
_CSV_THREADS = 4  # formatting numbers takes most of the time
_CHUNK_BYTES = 1 << 24
_PADDED_TEXT = 1 << 10  # bytes of a cell in .npz, beyond which a column is mostly padding, and is compressed
_SHOWN_ROWS = 10
_SHOWN_LETTERS = 120
_UNSHOWN = ("doubted", "top_weights")


def check_output(path: Path, inputs: Sequence[Path]) -> None:
    """Before the work, which may take hours."""
    if (suffix := path.suffix.lower()) not in _WRITERS:
        raise InputError(f"{path}: results are written as .csv, .jsonl, .parquet or .npz")
    if path.is_symlink() and path.suffix.lower() == ".npz":
        raise InputError(f"{path}: is a link, and writing would replace {path.resolve()}: give another -o")
    check_replaceable(path, "a table of results", partial(_holds_results, suffix), inputs=inputs)


def _holds_results(suffix: str, file: BinaryIO) -> bool:
    """As they were written. A column that someone has added, such as a second reading, makes the file theirs."""
    if suffix == ".npz":
        return holds_arrays("label", "confidence", "probabilities")(file)
    try:
        if suffix == ".parquet":
            from pyarrow import parquet

            names = parquet.read_schema(file).names
        else:
            line = file.readline(_LONGEST_HEADER).decode()
            names = list(json.loads(line)) if suffix == ".jsonl" else next(csv.reader([line]))
    except (ValueError, TypeError, OSError, RecursionError, csv.Error):
        return False
    return are_result_columns(names)


def write_results(path: Path, table: Table) -> None:
    """In the format that the path's suffix names."""
    with replacing(path) as file:
        _WRITERS[path.suffix.lower()](file, table)


def write_csv(file: BinaryIO, *tables: Table, header: bool = True) -> None:
    """Several tables follow one another under the union of their columns."""
    if header:
        file.write(csv_header(*tables))
    chunks = (flat for table in tables for flat in _chunks(table))
    format_rows = partial(_csv_rows, _names(tables))
    if sum(map(_length, tables)) <= _CHUNK_ROWS:
        file.writelines(map(format_rows, chunks))
    else:
        file.writelines(map_ahead(format_rows, chunks, min(_CSV_THREADS, _cpu.available_threads())))


def csv_header(*tables: Table) -> bytes:
    return (",".join(csv_texts(_names(tables))) + "\n").encode()


def terminal_table(table: Table) -> str:
    """The first rows, without the columns for each class."""
    shown = {
        name: column
        for name, column in table.items()
        if name not in _UNSHOWN and not isinstance(_ungapped(column), ByClass)
    }
    cells = _cells(shown, slice(0, _SHOWN_ROWS))
    texts = [[name, *map(_shortened, own.tolist())] for name, own in cells.items()]
    lines = [aligned(list(zip(*texts, strict=True)))]
    if (more := _length(table) - _SHOWN_ROWS) > 0:
        lines.append(f"... and {more:,} more; -o results.csv writes them all")
    return "\n".join(lines)


def _shortened(cell: object) -> str:
    if cell is None:
        return ""
    cell = as_text(cell) if isinstance(cell, list) else cell
    text = f"{cell:.3f}" if isinstance(cell, float) else str(cell)
    return text if len(text) <= _SHOWN_LETTERS else text[:_SHOWN_LETTERS] + "..."


def _ungapped(column: Column) -> PlainColumn:
    return column.column if isinstance(column, Gapped) else column


def _length(table: Table) -> int:
    return len(next(iter(table.values())))


def _names(tables: Sequence[Table]) -> list[str]:
    return list(dict.fromkeys(name for table in tables for name in _cells(table, slice(0, 0))))


def _cells(table: Table, rows: slice) -> Flat:
    cells: Flat = {}
    for name, column in table.items():
        cells |= column.cells(name, rows)
    return cells


def _chunks(table: Table) -> Iterator[Flat]:
    width = sum(math.prod(_ungapped(column).values.shape[1:]) for column in table.values())
    step = min(_CHUNK_ROWS, max(1, _CHUNK_CELLS // width))
    for start in range(0, _length(table), step):
        yield _cells(table, slice(start, start + step))


def _csv_rows(names: Sequence[str], flat: Flat) -> bytes:
    count = len(next(iter(flat.values())).values)
    empty = Cells(np.full(count, np.nan))
    return _cpu.csv_rows([csv_column(flat.get(name, empty)) for name in names], count)


def _write_json_lines(file: BinaryIO, table: Table) -> None:
    for flat in _chunks(table):
        rows = zip(*(cells.tolist() for cells in flat.values()), strict=True)
        file.writelines(json.dumps(dict(zip(flat, row, strict=True))).encode() + b"\n" for row in rows)


def _write_parquet(file: BinaryIO, table: Table) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    def arrow_type(dtype: np.dtype[Any]) -> pa.DataType:
        return {"O": pa.string(), "f": pa.float64()}.get(dtype.kind) or pa.from_numpy_dtype(dtype)

    def convert(cells: Cells) -> pa.Array:
        if cells.choices is None:
            return pa.array(cells.values, mask=cells.empty()).cast(arrow_type(cells.values.dtype))
        return pa.array(
            cells.tolist(), pa.string() if cells.members is None else pa.list_(arrow_type(cells.members))
        )

    def convert_all(flat: Flat) -> pa.Table:
        return pa.table({name: convert(cells) for name, cells in flat.items()})

    with parquet.ParquetWriter(file, convert_all(_cells(table, slice(0, 0))).schema) as writer:
        for flat in _chunks(table):
            writer.write_table(convert_all(flat))


def _write_npz(file: BinaryIO, table: Table) -> None:
    """As `numpy.savez` would, which needs each array whole: with one long id, that is gigabytes of padding."""
    by_class = _ungapped(table["probabilities"])
    assert isinstance(by_class, ByClass)
    with zipfile.ZipFile(file, "w") as archive:
        for name, column in (table | {"classes": Words(np.array(list(by_class.classes), object))}).items():
            row = column.array(slice(0, 1))
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.compress_type = zipfile.ZIP_DEFLATED if row.itemsize > _PADDED_TEXT else zipfile.ZIP_STORED
            header = np.lib.format.header_data_from_array_1_0(row) | {"shape": (len(column), *row.shape[1:])}
            step = max(1, _CHUNK_BYTES // row.nbytes)
            with archive.open(entry, "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                for start in range(0, len(column), step):
                    member.write(column.array(slice(start, start + step)).tobytes())


_WRITERS: dict[str, Callable[[BinaryIO, Table], None]] = {
    "": write_csv,
    ".csv": write_csv,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
    ".npz": _write_npz,
}
