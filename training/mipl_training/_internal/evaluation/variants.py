"""A method as `mipl-eval` is given it: a name, then any settings of its own."""

from dataclasses import dataclass
from typing import Any

from mipl_runtime._internal.base import InputError
from mipl_training._internal.methods import ALL_SETTINGS, settings_type


@dataclass(frozen=True)
class Variant:
    name: str  # as given, such as "promipl:entropy-weight=0,epochs=50"
    method: str
    chosen: dict[str, Any]


def parse_variant(text: str) -> Variant:
    method, _, listed = text.partition(":")
    settings_type(method)
    chosen = {}
    for entry in filter(None, listed.split(",")):
        name, _, value = entry.strip().partition("=")
        name = name.replace("-", "_")
        try:
            chosen[name] = ALL_SETTINGS[name].parse(value)
        except (KeyError, ValueError):
            raise InputError(
                f"--method {text}: {entry!r} is not a setting and its value, like epochs=50"
            ) from None
    return Variant(text, method, chosen | {"method": method})
