"""Everything that a run can be told. `defaults.py` fills it in for each method."""

import math
from dataclasses import dataclass
from typing import Literal, get_args, get_origin, get_type_hints

from mipl_runtime._internal.base import InputError
from mipl_runtime._internal.model import Encoder, Heads

Preset = Literal["mnist", "fmnist", "birdsong", "sival", "crc", "crc-sift"]

_MAY_BE_ZERO = (
    "seed",
    "sample_instances",
    "withheld",
    "shift",
    "dropout",
    "instance_dropout",
    "weight_decay",
)


@dataclass(frozen=True)
class Settings:
    method: str
    preset: Preset  # the benchmark whose published settings apply
    epochs: int
    batch_size: int
    learning_rate: float
    seed: int = 0
    sample_instances: int = 0  # 0 takes every instance
    weight_decay: float = 1e-4
    encoder: Encoder = "features"
    layers: int = 1
    embedding_width: int = 128
    dropout: float = 0.5
    attention_width: int = 64
    heads: Heads = "shared"
    standardize: bool = True
    min_temperature: float = 0.5
    entropy_weight: float = 1.0
    reconstruction_weight: float = 1.0
    sparsity_weight: float = 1.0
    inhibition_weight: float = 1.0
    margin_weight: float = 1.0
    sharpening_weight: float = 0.0
    instance_dropout: float = 0.0
    withheld: float = 0.0
    shift: int = 0
    draws: int = 10
    inducing_points: int = 1000

    def __post_init__(self) -> None:
        for name, kind in get_type_hints(Settings).items():
            value = getattr(self, name)
            if get_origin(kind) is Literal:
                _require(value in get_args(kind), name, f"one of {', '.join(get_args(kind))}", value)
            elif kind in (int, float):
                number = type(value) in (int, kind)
                if name in _MAY_BE_ZERO or name.endswith("_weight"):
                    _require(number and 0 <= value < math.inf, name, "a number, 0 or more", value)
                else:
                    _require(number and 0 < value < math.inf, name, "a positive number", value)
            else:
                _require(isinstance(value, kind), name, f"a {kind.__name__}", value)
        _require(self.seed < 2**32, "seed", "under 2**32", self.seed)
        _require(self.layers <= 2, "layers", "1 or 2", self.layers)
        _require(self.withheld <= 0.5, "withheld", "at most 0.5", self.withheld)
        _require(self.shift <= 8, "shift", "at most 8", self.shift)
        _require(
            not self.shift or self.encoder == "image", "shift", "0 without the image encoder", self.shift
        )
        _require(self.dropout < 1, "dropout", "under 1", self.dropout)
        _require(self.instance_dropout < 1, "instance_dropout", "under 1", self.instance_dropout)
        _require(
            not (self.instance_dropout and self.standardize),
            "instance_dropout",
            "0 with --standardize",
            self.instance_dropout,
        )


def option_name(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def _require(holds: bool, name: str, rule: str, value: object) -> None:
    if not holds:
        raise InputError(f"{option_name(name)} must be {rule}, not {value!r}")
