"""Predictions as CSV, and as a short table for a terminal."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

import numpy as np

from mipl_runtime.arrays import Texts
from mipl_runtime.console import printable
from mipl_runtime.prediction import Prediction

_CSV_CHUNK = 1 << 14
_TABLE_ROWS = 10
_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")


def spreadsheet_text(text: str) -> str:
    """With an apostrophe in front if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def csv_chunks(ids: Texts, classes: Sequence[str], prediction: Prediction) -> Iterator[bytes]:
    """`id,label,confidence,p_<class>...` in UTF-8, with every digit that float32 holds."""
    names = _cells(classes)
    yield ",".join(_cells(["id", "label", "confidence", *(f"p_{name}" for name in classes)])).encode() + b"\n"
    line = "%s,%s" + ",%.9g" * (1 + len(classes)) + "\n"
    for start in range(0, len(ids), _CSV_CHUNK):
        chunk = slice(start, start + _CSV_CHUNK)
        probabilities = prediction.probabilities[chunk]
        numbers = np.column_stack([probabilities.max(axis=1), probabilities]).tolist()
        rows = zip(_cells(ids[chunk].tolist()), prediction.labels[chunk].tolist(), numbers, strict=True)
        yield "".join(line % (name, names[label], *row) for name, label, row in rows).encode(errors="replace")


def _cells(texts: Sequence[str]) -> list[str]:
    def quoted(text: str) -> str:
        buffer = io.StringIO()
        csv.writer(buffer).writerow([spreadsheet_text(text)])
        return buffer.getvalue().removesuffix("\r\n")

    return [text if text.isalnum() else quoted(text) for text in texts]


def table(ids: Texts, classes: Sequence[str], prediction: Prediction) -> str:
    rows = [("id", "label", "confidence")] + [
        (printable(name), printable(classes[label]), f"{probabilities[label]:.3f}")
        for name, label, probabilities in zip(
            ids[:_TABLE_ROWS], prediction.labels, prediction.probabilities, strict=False
        )
    ]
    id_width, label_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    lines = [f"{name:<{id_width}}  {label:<{label_width}}  {confidence}" for name, label, confidence in rows]
    if len(ids) > _TABLE_ROWS:
        lines.append(f"... and {len(ids) - _TABLE_ROWS:,} more; -o results.csv writes them all")
    return "\n".join(lines)
