"""A click command from an annotated function, with options that arrive as one dataclass and help in panels.

Typer does much the same, but importing it and pydantic takes longer than classifying a thousand bags.
"""

import inspect
import re
import signal
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import click

from mipl_runtime._internal.base import InputError

_METAVARS = {int: "N", float: "NUMBER", str: "TEXT", Path: "PATH"}


@dataclass(frozen=True)
class Argument:
    """Marks a positional parameter, as in `Annotated[Path, Argument(help=...)]`."""

    help: str
    metavar: str | None = None


class Option:
    """Marks an option, which by default is named after its parameter.

    A `bool` is a switch, and a `bool | None` also gets --no-NAME. A switch with an `action` runs that in place of
    the command, as --help does. `help` is whole sentences. Unless they speak of the default, one is added that does.
    """

    def __init__(
        self,
        *names: str,
        help: str,
        panel: str = "Options",
        metavar: str | None = None,
        min: float | None = None,
        max: float | None = None,
        action: Callable[[], None] | None = None,
    ) -> None:
        self.names, self.help, self.panel, self.metavar = names, help, panel, metavar
        self.range, self.action = (min, max), action


@dataclass(frozen=True)
class OptionGroup:
    """Marks a parameter whose type is a dataclass: each of its fields, but those `without`, is an option."""

    without: Collection[str] = ()


class Command(click.Command):
    def __init__(self, function: Callable[..., None], name: str | None = None) -> None:
        self._marks: dict[str | None, Argument | Option] = {}
        self._parameters: list[click.Parameter] = []
        self._call = self._declare(function, ())
        text = inspect.getdoc(function) or ""
        first_sentence = re.split(r"(?<=\.)\s", text)[0]  # which click would cut short in a list of commands
        super().__init__(name, params=self._parameters, help=text, short_help=first_sentence)

    def _declare(self, function: Callable[..., Any], without: Collection[str]) -> Callable[[Any], Any]:
        """Add a function's or a dataclass's parameters, and return what calls it with their parsed values."""
        hints = get_type_hints(function, include_extras=True)
        getters: dict[str, Callable[[Any], Any]] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if name in without:
                continue
            kind, mark = get_args(hints[name])[:2]
            if isinstance(mark, OptionGroup):
                getters[name] = self._declare(kind, mark.without)
            else:
                self._marks[name] = mark
                self._parameters.append(_parameter(name, kind, mark, parameter.default))
                getters[name] = _getter(name, parameter.default)
        return lambda values: function(**{name: get(values) for name, get in getters.items()})

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, count in Counter(given).items():
            is_switch = getattr(option, "is_flag", False) and not option.secondary_opts
            if count > 1 and not option.multiple and not is_switch:
                names = " or ".join([*option.opts, *option.secondary_opts])
                raise InputError(f"{names} is given {count} times, but takes one value: give it once")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        try:
            self._call(ctx.params)
        except KeyboardInterrupt:  # click would exit with 1
            ctx.exit(128 + signal.SIGINT)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        panels: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            mark = self._marks.get(parameter.name)
            if isinstance(mark, Argument):
                panels["Arguments"].append((parameter.make_metavar(ctx), mark.help))
            elif record := parameter.get_help_record(ctx):
                panels.setdefault(mark.panel if mark else "Options", []).append(record)
        for title, records in panels.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def _parameter(name: str, kind: Any, mark: Argument | Option, default: Any) -> click.Parameter:
    if optional := get_origin(kind) in (Union, UnionType):
        (kind,) = (member for member in get_args(kind) if member is not NoneType)
    many = get_origin(kind) is list
    kind = get_args(kind)[0] if many else kind
    required = default is inspect.Parameter.empty
    common: dict[str, Any] = {"required": True} if required else {} if many else {"default": default}
    if isinstance(mark, Argument):
        metavar = mark.metavar and mark.metavar + "..." * many
        return click.Argument([name], type=_type(kind), nargs=-1 if many else 1, metavar=metavar, **common)

    flag, text = name.replace("_", "-"), mark.help
    names = mark.names or [f"--{flag}/--no-{flag}" if kind is bool and optional else f"--{flag}"]
    if default is not None and not (required or many or mark.action or re.search(r"\b[Dd]efaults?\b", text)):
        text += f" Default: {'off' if default is False else default}."
    if kind is bool:
        common["is_flag"] = True
    else:
        metavar = mark.metavar or _METAVARS.get(kind)
        common |= {"type": _type(kind, *mark.range), "multiple": many, "metavar": metavar}
    if action := mark.action:

        def act(ctx: click.Context, _: click.Parameter, asked: bool) -> bool:
            if asked:
                action()
                ctx.exit()
            return asked

        common |= {"callback": act, "is_eager": True}
    return click.Option([name, *names], help=text, **common)


def _type(kind: Any, low: Any = None, high: Any = None) -> Any:
    if get_origin(kind) is Literal:
        return click.Choice(get_args(kind))
    if kind is Path:
        return click.Path(readable=False, path_type=Path)  # whoever opens it gives a better message
    if low is None and high is None:
        return kind
    return (click.IntRange if kind is int else click.FloatRange)(low, high)


def _getter(name: str, default: Any) -> Callable[[Any], Any]:
    """Click gives a repeatable parameter as a tuple, which is empty if it was not given."""
    return lambda values: (list(value) or default) if isinstance(value := values[name], tuple) else value
