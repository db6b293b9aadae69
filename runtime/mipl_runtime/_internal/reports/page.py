"""What a report is made of, and the page and the files that those parts become."""

import base64
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.base import needing
from mipl_runtime._internal.predictions import Table, Words, write_csv
from mipl_runtime._internal.scores import Cell, Estimate, Rows, confusion_rows, formatted

with needing("cohort"):
    import jinja2
    import matplotlib
    from matplotlib.figure import Figure

# Class and file names are users' text, so a dollar sign in one is not the start of a formula.
_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 8,
    "svg.fonttype": "none",
    "svg.hashsalt": "promipl",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 3


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: Literal["", "note", "finding", "warning"] = ""


@dataclass(frozen=True)
class Tabular:
    name: str  # of its file
    caption: str
    rows: Rows
    shaded: bool = False  # for counts: by their share of the row

    def formatted(self) -> list[list[str]]:
        if not self.shaded:
            return formatted(self.rows)
        return [
            [cell if isinstance(cell, str) else f"{cell:,.1f}".removesuffix(".0") for cell in row]
            for row in self.rows
        ]


@dataclass(frozen=True)
class Picture:
    name: str  # of its file
    description: str
    caption: str
    svg: bytes


@dataclass(frozen=True)
class Tile:
    png: bytes
    caption: str


Part = Heading | Paragraph | Tabular | Picture | Tile


@contextmanager
def drawing() -> Iterator[None]:
    """Figures are made and turned into pictures inside this."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with fonts of its own
        yield


def picture(name: str, description: str, caption: str, figure: Figure) -> Picture:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None}, bbox_inches="tight")
    return Picture(name, description, caption, svg.getvalue())


def confusion_table(
    name: str, caption: str, corner: str, classes: Sequence[str], counts: NDArray[Any]
) -> Tabular:
    return Tabular(name, caption, confusion_rows(corner, classes, counts.tolist()), shaded=True)


def under(prefix: str, parts: Iterable[Part]) -> Iterator[Part]:
    """With `prefix`, if there is one, before the names of their files."""
    for part in parts:
        yield (
            replace(part, name=f"{prefix}-{part.name}")
            if prefix and isinstance(part, Tabular | Picture)
            else part
        )


def render_page(parts: Iterable[Part]) -> bytes:
    """One file that needs no other: each figure and table can be saved from it."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["address"] = lambda data, kind: (
        f"data:{kind};base64,{base64.b64encode(data).decode()}"
    )
    environment.filters["csv"] = csv_bytes
    return environment.get_template("page.html").render(parts=list(_named(parts))).encode(errors="replace")


def companion_files(parts: Iterable[Part]) -> dict[str, bytes]:
    """By their paths beside the page."""
    files = {}
    for part in _named(parts):
        if isinstance(part, Picture):
            files[f"figures/{part.name}.svg"] = part.svg
        elif isinstance(part, Tabular):
            files[f"tables/{part.name}.csv"] = csv_bytes(part.rows)
    return files


def csv_bytes(rows: Rows) -> bytes:
    """A column of estimates becomes three: the value, and the ends of its interval."""
    columns: list[Sequence[Cell]] = []
    for header, *cells in zip(*rows, strict=True):
        columns.append([header, *(cell.value if isinstance(cell, Estimate) else cell for cell in cells)])
        if any(isinstance(cell, Estimate) for cell in cells):
            intervals = [cell.interval if isinstance(cell, Estimate) else None for cell in cells]
            joint = " " if " " in "".join(map(str, rows[0])) else "_"
            for end, name in enumerate(("low", "high")):
                columns.append([f"{header}{joint}{name}", *(ends and ends[end] for ends in intervals)])
    texts = ([_for_csv(cell) for cell in column] for column in columns)
    table: Table = {str(place): Words(np.array(own, object)) for place, own in enumerate(texts)}
    file = io.BytesIO()
    write_csv(file, table, header=False)  # as a row, the header too is made safe for a spreadsheet
    return file.getvalue()


def _for_csv(cell: Cell) -> str:
    return "" if cell is None else f"{cell:.6f}" if isinstance(cell, float) else str(cell)


def _named(parts: Iterable[Part]) -> Iterator[Part]:
    """With names that are plain enough for any file system, and distinct."""
    taken = set()
    for part in parts:
        if not isinstance(part, Tabular | Picture):
            yield part
            continue
        stem = name = re.sub(r"[^a-z0-9]+", "-", part.name.lower()).strip("-")[-120:]
        number = 1
        while (type(part), name) in taken:
            number += 1
            name = f"{stem}-{number}"
        taken.add((type(part), name))
        yield replace(part, name=name)
