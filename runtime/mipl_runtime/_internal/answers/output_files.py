"""Answers as CSV, JSON Lines, Parquet or .npz, and as a short table for a terminal."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mipl_runtime._internal.answers.answering import Columns
from mipl_runtime._internal.base import InputError, aligned, needing, replacing

Cells = dict[str, list[Any]]  # flat columns of plain values, with None for a skipped bag

_CHUNK = 1 << 14
_TABLE_ROWS = 10
_CLASS_PREFIXES = {"probabilities": "p_", "posterior": "q_"}
_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")


def _chunks(columns: Columns, classes: Sequence[str], size: int = _CHUNK) -> Iterator[Cells]:
    for start in range(0, len(columns["id"]), size):
        part = {name: column[start : start + size] for name, column in columns.items()}
        cells: Cells = {}
        for name, column in part.items():
            if name in _CLASS_PREFIXES:
                cells |= zip(
                    (_CLASS_PREFIXES[name] + label for label in classes), column.T.tolist(), strict=True
                )
            elif name == "label_set":
                cells[name] = [[classes[index] for index in np.flatnonzero(row).tolist()] for row in column]
            elif column.ndim == 2:
                cells[name] = [
                    row[real].tolist() for row, real in zip(column, part["top_instances"] >= 0, strict=True)
                ]
            else:
                cells[name] = column.tolist()
        for row, error in enumerate(cells.get("error", ())):
            for name in cells.keys() - {"id", "error", "source"} if error else ("error",):
                cells[name][row] = None
        yield cells


def _text(cell: Any) -> str:
    """Floats keep every digit that float32 holds."""
    if isinstance(cell, list):
        return ";".join(map(_text, cell))
    return f"{cell:.9g}" if isinstance(cell, float) else "" if cell is None else str(cell)


def _csv_cell(cell: Any) -> str:
    """With an apostrophe in front if a spreadsheet would run it as a formula."""
    text = _text(cell)
    if text.isalnum() or not text or isinstance(cell, float):
        return text
    buffer = io.StringIO()
    csv.writer(buffer).writerow([f"'{text}" if _FORMULA.match(text) else text])
    return buffer.getvalue().removesuffix("\r\n")


def _csv_column(cells: list[Any]) -> Iterator[str]:
    """Class names and flags repeat, so each is worked out once."""
    if any(isinstance(cell, list) for cell in cells):
        return map(_csv_cell, cells)
    return map({cell: _csv_cell(cell) for cell in set(cells)}.__getitem__, cells)


def write_csv(file: BinaryIO, columns: Columns, classes: Sequence[str]) -> None:
    for index, cells in enumerate(_chunks(columns, classes)):
        # One format for a whole row of numbers is several times faster than a call for each.
        numeric = [isinstance(column[0], float) and None not in column for column in cells.values()]
        line = ",".join("%.9g" if fast else "%s" for fast in numeric) + "\n"
        ready = [
            column if fast else _csv_column(column)
            for column, fast in zip(cells.values(), numeric, strict=True)
        ]
        header = "" if index else ",".join(map(_csv_cell, cells)) + "\n"
        file.write(
            (header + "".join(line % row for row in zip(*ready, strict=True))).encode(errors="replace")
        )


def _write_json_lines(file: BinaryIO, columns: Columns, classes: Sequence[str]) -> None:
    for cells in _chunks(columns, classes):
        rows = (dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True))
        file.write("".join(json.dumps(row) + "\n" for row in rows).encode())


def _write_parquet(file: BinaryIO, columns: Columns, classes: Sequence[str]) -> None:
    import pyarrow.parquet

    # A file's name need not be UTF-8, and Parquet's text must be.
    columns = {
        name: np.strings.decode(np.strings.encode(column, "utf-8", "replace"), "utf-8")
        if column.dtype.kind == "U"
        else column
        for name, column in columns.items()
    }
    tables = [pyarrow.table(cells) for cells in _chunks(columns, classes)]
    pyarrow.parquet.write_table(pyarrow.concat_tables(tables, promote_options="default"), file)


def _write_npz(file: BinaryIO, columns: Columns, classes: Sequence[str]) -> None:
    content: dict[str, Any] = columns | {"classes": np.array(classes, np.str_)}
    np.savez(file, **content)


_WRITERS: dict[str, Callable[[BinaryIO, Columns, Sequence[str]], None]] = {
    "": write_csv,
    ".csv": write_csv,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
    ".npz": _write_npz,
}


def check_output(path: Path, inputs: Sequence[Path | None]) -> None:
    """Before the work, which may take hours."""
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: results are written as .csv, .jsonl, .parquet or .npz")
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path}: cannot be written: name a file in a folder that exists")
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path}: is an input, and would be lost: give another -o")
    if path.is_symlink() and path.suffix.lower() == ".npz":
        raise InputError(f"{path}: is a link, and writing would replace {path.resolve()}: give another -o")
    if path.suffix.lower() == ".parquet":
        with needing("cohort"):
            import pyarrow  # noqa: F401


def write_results(path: Path, columns: Columns, classes: Sequence[str]) -> None:
    with replacing(path) as file:
        _WRITERS[path.suffix.lower()](file, columns, classes)


def terminal_table(columns: Columns, classes: Sequence[str]) -> str:
    cells = next(_chunks(columns, classes, _TABLE_ROWS))
    cells["confidence"] = [value and f"{value:.3f}" for value in cells["confidence"]]
    shown = ("id", "label", "confidence", "candidate", "label_set", "top_instances", "error", "source")
    texts = [[name, *map(_text, cells[name])] for name in shown if name in cells]
    lines = [aligned(list(zip(*texts, strict=True)))]
    if (more := len(columns["id"]) - _TABLE_ROWS) > 0:
        lines.append(f"... and {more:,} more; -o results.csv writes them all")
    return "\n".join(lines)
