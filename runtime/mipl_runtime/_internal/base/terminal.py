"""Messages and tables for a terminal."""

import sys
from collections.abc import Sequence
from itertools import zip_longest
from typing import SupportsIndex


def printable(text: str) -> str:
    """Users' ids and file names must not steer the terminal or break a line."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def counted(count: SupportsIndex, noun: str) -> str:
    """Such as "1 bag", "1,200 test bags" or "3 classes"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table for a terminal or a log. No cell is cut, wrapped or read as markup."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(_width, column)) for column in zip_longest(*cells, fillvalue="")]
    padded = (
        [cell + " " * (widths[place] - _width(cell)) for place, cell in enumerate(row)] for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in padded)


def _width(text: str) -> int:
    """On a terminal, where some letters take two places and some none."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
