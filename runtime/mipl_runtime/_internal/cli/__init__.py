"""The runtime's commands, and the options and messages that every command shares."""

from mipl_runtime._internal.cli.parameters import Argument, Option, OptionGroup
from mipl_runtime._internal.cli.read_options import DATA_HELP, CommandReadOptions, SlideMpp, report_skipped
from mipl_runtime._internal.cli.running import Version, run_command, run_commands

__all__ = [
    "DATA_HELP",
    "Argument",
    "CommandReadOptions",
    "Option",
    "OptionGroup",
    "SlideMpp",
    "Version",
    "report_skipped",
    "run_command",
    "run_commands",
]
