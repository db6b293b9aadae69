"""The options that `mipl-train` and `mipl-eval` share."""

from typing import Annotated

import typer

from mipl_runtime._internal.backends import DeviceName
from mipl_runtime._internal.cli import with_options
from mipl_training._internal.methods import ALL_SETTINGS

Device = Annotated[DeviceName, typer.Option(help="auto takes a CUDA GPU if torch sees one.")]

with_settings = with_options(
    "chosen",
    {
        name: Annotated[setting.kind | None, typer.Option(help=setting.help, show_default=False)]
        for name, setting in ALL_SETTINGS.items()
    },
)
