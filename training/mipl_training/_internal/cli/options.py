"""The options that `mipl-train` and `mipl-eval` share."""

from dataclasses import asdict, make_dataclass
from typing import Annotated, Any

from mipl_runtime._internal.backends import DeviceName
from mipl_runtime._internal.cli import Option
from mipl_training._internal.methods import ALL_SETTINGS, PromiplSettings, settings_of

Device = Annotated[
    DeviceName,
    Option(
        help="Where to train. Default: auto, which takes a CUDA GPU if it passes a check, and else the CPU.",
        panel="Training",
    ),
]

_PANELS = {"ordinal": "Sheets", "readers": "Sheets"} | dict.fromkeys(
    (
        "encoder",
        "layers",
        "embedding_width",
        "attention_width",
        "heads",
        "standardize",
        "min_temperature",
        "annealing",
    ),
    "Model",
)
_OF_PROMIPL = settings_of(PromiplSettings)


def _option(name: str) -> Any:
    setting = ALL_SETTINGS[name]
    panel = _PANELS.get(name, "Training") if name in _OF_PROMIPL else "Other methods"
    return Annotated[setting.kind | None, Option(help=setting.help, panel=panel)]


# An option for each setting of any method, which is None unless it is given.
SettingsOptions: Any = make_dataclass(
    "SettingsOptions", [(name, _option(name), None) for name in ALL_SETTINGS]
)


def chosen_settings(options: SettingsOptions) -> dict[str, Any]:
    return {name: value for name, value in asdict(options).items() if value is not None}
