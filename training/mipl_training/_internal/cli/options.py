"""The options that `mipl-train` and `mipl-eval` share."""

from dataclasses import asdict, make_dataclass
from typing import Annotated, Any

import typer

from mipl_runtime._internal.backends import DeviceName
from mipl_training._internal.methods import ALL_SETTINGS

Device = Annotated[
    DeviceName, typer.Option(help="auto takes a CUDA GPU if it passes a check, and else the CPU.")
]

# An option for each setting of any method, which is None unless it is given.
SettingsOptions: Any = make_dataclass(
    "SettingsOptions",
    [
        (name, Annotated[setting.kind | None, typer.Option(help=setting.help, show_default=False)], None)
        for name, setting in ALL_SETTINGS.items()
    ],
)


def chosen_settings(options: SettingsOptions) -> dict[str, Any]:
    return {name: value for name, value in asdict(options).items() if value is not None}
