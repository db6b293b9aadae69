"""Messages and tables for a terminal."""

import io
import sys
from collections.abc import Sequence

_ANY_WIDTH = 1 << 30


def printable(text: str) -> str:
    """Users' ids and file names must not steer the terminal or break a line."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table for a terminal or a log. No cell is cut, wrapped or read as markup."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(file=io.StringIO(), width=_ANY_WIDTH, color_system=None, force_jupyter=False)
    lines = console.render_lines(table, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)
