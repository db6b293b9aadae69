"""Messages and tables for a terminal."""

import sys
from collections.abc import Sequence


def printable(text: str) -> str:
    """Users' ids and file names must not steer the terminal or break a line."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table for a terminal."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
