"""What every command shares: `--version`, one line for a failure, and exit codes."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import click

from mipl_runtime._internal.base import InputError, is_out_of_memory, missing_extra, say
from mipl_runtime._internal.cli.parameters import Command, Option
from mipl_runtime._internal.cli.stopping import stopping_cleanly

_TRAIN_EXTRA = {"torch", "sklearn", "pooch", "tqdm", "gpytorch", "joblib", "matplotlib", "jinja2"}


def _show_version() -> None:
    from importlib.metadata import version

    print(f"promipl {version('promipl')}")


Version = Annotated[bool, Option(action=_show_version, help="Show the version and exit.")]


def run_command(command: Callable[..., None]) -> None:
    """Parse the command line for `command` and run it. Bad input exits with 2."""
    _run(Command(command))


def run_commands(summary: str, commands: dict[str, Callable[..., None]]) -> None:
    """As `run_command`, for a program whose first argument names one of `commands`."""
    named = [Command(command, name) for name, command in commands.items()]
    _run(click.Group(commands=named, help=summary, params=Command(_program).params))


def _program(version: Version = False) -> None:
    pass


def _run(app: click.Command) -> None:
    atexit.register(gc.freeze)  # spares a last collection of objects that the process is about to lose anyway
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a letter of a user's text
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            with stopping_cleanly():
                app()
        finally:
            sys.stdout.flush()
    except InputError as error:
        failure = str(error)
    except ModuleNotFoundError as error:
        if error.name not in _TRAIN_EXTRA:
            raise
        failure = missing_extra(error.name, "train")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        failure = "there is not enough memory for these bags"
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python tries again at exit, and complains
        if isinstance(error, BrokenPipeError):
            sys.exit(128 + signal.SIGPIPE)
        failure = f"{error.filename or 'standard output'}: {error.strerror}"
    say(f"error: {failure}")
    sys.exit(2)
