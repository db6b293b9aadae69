"""The runtime's commands, and the options and messages that every command shares."""

from mipl_runtime._internal.cli.reading_options import (
    DATA_HELP,
    READING,
    report_skipped,
    with_options,
    with_reading,
)
from mipl_runtime._internal.cli.running import Version, run_command, run_commands

__all__ = [
    "DATA_HELP",
    "READING",
    "Version",
    "report_skipped",
    "run_command",
    "run_commands",
    "with_options",
    "with_reading",
]
