"""Options that several commands share, and the means of adding a group of them to a command."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from mipl_runtime._internal.bags import Skipped
from mipl_runtime._internal.base import say

Command = Callable[..., None]

DATA_HELP = "A bag file, a folder of .h5, .npy or .pt files, or a table of instances."

_NAMED_BAGS = 10


def with_options(group: str, options: dict[str, Any]) -> Callable[[Command], Command]:
    """Add these annotated options to a command. Those that the user gave arrive as one dictionary, `group`."""

    def decorate(command: Command) -> Command:
        own = [
            parameter
            for parameter in inspect.signature(command).parameters.values()
            if parameter.name != group
        ]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in options.items()
        ]

        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            given = {name: value for name in options if (value := arguments.pop(name)) is not None}
            command(**arguments, **{group: given})

        wrapper.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
        return wrapper

    return decorate


READING = {
    "labels": Annotated[Path | None, typer.Option(help="A CSV sheet with each bag's id and candidates.")],
    "bag_column": Annotated[
        str | None, typer.Option(help="For a table: the column of bag ids, by name or from 1.")
    ],
    "label_column": Annotated[str | None, typer.Option(help="For a table: the column of the bags' labels.")],
    "exclude": Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="For a table: a column that is no feature. Repeatable."),
    ],
}
_SKIP_BAD = Annotated[bool | None, typer.Option("--skip-bad", help="Go on without empty or damaged bags.")]

with_reading = with_options("reading", READING | {"skip_bad": _SKIP_BAD})  # the keywords of `read_bags`


def report_skipped(skipped: Sequence[Skipped]) -> None:
    for entry in skipped[:_NAMED_BAGS]:
        say(f"skipped bag {entry.id!r}: {entry.reason}")
    if skipped[_NAMED_BAGS:]:
        say(f"skipped {len(skipped):,} bags in all; mipl-data inspect lists them")
